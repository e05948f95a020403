images:
  - kind: Deployment
    path: spec/template/spec/containers[]/env[]/value
