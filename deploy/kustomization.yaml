# The operator without Helm: kubectl apply --server-side -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../charts/tiptoe/definitions
  - namespace.yaml
  - operator.yaml
# So that an `images:` override also reaches the image that the operator starts the sidecar from.
configurations: [image-fields.yaml]
