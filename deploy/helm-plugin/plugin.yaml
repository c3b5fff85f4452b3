# Lets Helm 4 use the narthex on PATH as a post-renderer.
apiVersion: v1
type: postrenderer/v1
name: narthex
version: 0.1.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: ${HELM_PLUGIN_DIR}/render.sh
