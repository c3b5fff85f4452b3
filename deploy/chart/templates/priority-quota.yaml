{{- /* Outside kube-system, GKE admits a pod with a critical priority class only if a quota covers that class. */ -}}
{{- if and (ne (include "narthex.namespace" .) (quote "kube-system")) (or (hasPrefix "system-" .Values.priorityClassName) .Values.agent.enabled) }}
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "narthex.metadata" . | nindent 2 }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}
{{- end }}
