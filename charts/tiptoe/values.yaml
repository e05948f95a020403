# One image holds the operator and the sidecar. Build it from the Dockerfile.
image:
  repository: tiptoe
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# Such as [{name: registry}]. Each must exist in the release's namespace and in every policy's.
imagePullSecrets: []

# Every host path that a backup mounts must lie under one of these.
allowedHostPaths:
  - /dat
  - /data
  - /mnt

# Namespaces whose policies may name a host path outright, with nodeSelector and hostPath.
hostPathNamespaces: []

# Lets a policy with no credentials of its own use the node's IAM role.
allowNodeRole: false

# The ways back for the whole fleet. They outrank every policy.
tuning:
  # false: buffered reads and one reader.
  enabled: true
  # buffered: read through the page cache, with half the vCPUs.
  ioMode: auto

# false leaves the CustomResourceDefinitions to you. They are kept on uninstall either way.
installCRDs: true

# The rest concerns the operator's own pod.
logLevel: info
resources:
  requests:
    cpu: 10m
    memory: 32Mi
  limits:
    memory: 256Mi
nodeSelector: {}
tolerations: []
