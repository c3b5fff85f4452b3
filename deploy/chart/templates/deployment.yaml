{{- $selector := include "narthex.selector" . | fromYaml }}
{{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" $selector) }}
{{- $mounted := dict }}
{{- with .Values.webhook.clientCAConfigMap }}{{ $_ := set $mounted "client-ca" (dict "configMap" (dict "name" .)) }}{{ end }}
{{- if .Values.lockout.enabled }}{{ $_ := set $mounted "lockout" (dict "configMap" (dict "name" "narthex")) }}{{ end }}
{{- with .Values.tenants.proxyCertSecret }}{{ $_ := set $mounted "proxy-cert" (dict "secret" (dict "secretName" .)) }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "narthex.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if and (eq .Values.antiAffinity "required") (gt (int .Values.replicas) 1) }}
    # There may be no spare node for an extra pod.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (dict) $selector (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: narthex
      priorityClassName: {{ .Values.priorityClassName | quote }}
      terminationGracePeriodSeconds: {{ add .Values.webhook.drainSeconds .Values.webhook.timeoutSeconds 15 }}
      {{- include "narthex.pullSecrets" . | nindent 6 }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        podAntiAffinity:
          {{- if eq .Values.antiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution: {{- list $apart | toYaml | nindent 12 }}
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution: {{- list (dict "weight" 100 "podAffinityTerm" $apart) | toYaml | nindent 12 }}
          {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: narthex
          image: {{ include "narthex.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --namespace={{ include "narthex.namespace" . | trimAll "\"" }}
            - --secret-namespace={{ .Values.secretNamespace }}
            - --webhook-address=:{{ .Values.webhook.port }}
            {{- /* The default, but the leader reads it here to know that every new pod understands tokens. */}}
            - --webhook-token
            - --webhook-timeout={{ .Values.webhook.timeoutSeconds }}s
            - --step-timeout={{ .Values.webhook.stepTimeout }}
            - --drain-delay={{ .Values.webhook.drainSeconds }}s
            - --certificate-lifetime={{ .Values.certificate.lifetime }}
            - --certificate-overlap={{ .Values.certificate.overlap }}
            - --compile={{ .Values.compile.enabled }}
            - --compile-settle={{ .Values.compile.settle }}
            - --peer-pods={{ .Values.peerPods.enabled }}
            - --cloud-rate={{ .Values.peerPods.cloudRate }}
            - --cloud-timeout={{ .Values.peerPods.cloudTimeout }}
            - --sweep-interval={{ .Values.peerPods.sweepInterval }}
            - --tenants={{ .Values.tenants.enabled }}
            {{- with .Values.tenants.proxyAddress }}
            - --proxy-advertise-address={{ . }}
            {{- end }}
            {{- if .Values.tenants.proxyCertSecret }}
            - --proxy-cert-dir=/proxy-cert
            {{- end }}
            - --log-level={{ .Values.logLevel }}
            {{- if .Values.lockout.enabled }}
            - --check-interval={{ .Values.lockout.interval }}
            - --assume=/lockout/assumptions.json
            {{- else }}
            - --check-interval=0
            {{- end }}
            {{- if .Values.webhook.clientCAConfigMap }}
            - --client-ca-file=/client-ca/ca.crt
            {{- end }}
          {{- with .Values.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: webhook, containerPort: {{ .Values.webhook.port }}}
            - {name: metrics, containerPort: 8080}
            - {name: kubelet-proxy, containerPort: 10250}
            - {name: health, containerPort: 8081}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- with .Values.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with $mounted }}
          volumeMounts:
            {{- range $name, $_ := . }}
            - {name: {{ $name }}, mountPath: /{{ $name }}, readOnly: true}
            {{- end }}
      volumes:
            {{- range $name, $source := . }}
        - {{ merge (dict "name" $name) $source | toJson }}
            {{- end }}
          {{- end }}
