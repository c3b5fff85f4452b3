{{- if .Values.peerPods.enabled }}
{{- $args := list
  (print "--cloud-rate=" .Values.peerPods.cloudRate)
  (print "--cloud-timeout=" .Values.peerPods.cloudTimeout)
  (print "--sweep-interval=" .Values.peerPods.sweepInterval) }}
{{ include "narthex.guards" (dict "root" . "file" "files/peer-pod-guards.yaml") }}
{{ include "narthex.role" (dict "root" . "role" "peer-pods" "replicas" .Values.replicas "args" $args
  "accountAnnotations" .Values.serviceAccountAnnotations) }}
{{- end }}
