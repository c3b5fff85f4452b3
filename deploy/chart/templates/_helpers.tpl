{{/* A cluster has one Narthex, so names are fixed and the commands can find them. */}}

{{- define "narthex.namespace" -}}
{{- .Values.namespace | default (ternary "kube-system" .Release.Namespace (eq .Release.Namespace "default")) | quote -}}
{{- end -}}

{{- define "narthex.selector" -}}
app.kubernetes.io/name: narthex
{{- end -}}

{{- define "narthex.labels" -}}
{{ include "narthex.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The metadata of an object called narthex that lives beside the pods. */}}
{{- define "narthex.metadata" -}}
name: narthex
namespace: {{ include "narthex.namespace" . }}
labels: {{- include "narthex.labels" . | nindent 2 }}
{{- end -}}

{{- define "narthex.image" -}}
{{- with .Values.image -}}
{{- /* Helm reads a tag of digits as a number, and would print a large one as 2.026e+07. */ -}}
{{- $tag := .tag | default $.Chart.AppVersion -}}
{{- if or (kindIs "int64" .tag) (kindIs "float64" .tag) }}{{ $tag = int64 .tag }}{{ end -}}
{{- if .digest }}{{ .repository }}@{{ .digest }}{{ else }}{{ .repository }}:{{ $tag }}{{ end -}}
{{- end -}}
{{- end -}}

{{- define "narthex.pullSecrets" -}}
{{- with .Values.image.pullSecrets -}}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end -}}
{{- end -}}
