apiVersion: v1
kind: Service
metadata: {{- include "narthex.metadata" . | nindent 2 }}
spec:
  selector: {{- include "narthex.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 8080, targetPort: metrics}
    {{- if .Values.tenants.enabled }}
    - {name: kubelet-proxy, port: 10250, targetPort: kubelet-proxy}
    {{- end }}
