apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "narthex.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "narthex.selector" . | nindent 6 }}
