# kustomize build --enable-alpha-plugins --enable-exec .
resources: [job.yaml]
transformers: [policy.yaml]
