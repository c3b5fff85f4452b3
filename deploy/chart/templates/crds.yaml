{{- /* Helm never upgrades a crds/ folder, so these are templates. They are kept on
uninstall, because deleting a CRD deletes every policy. */ -}}
{{- range $path, $_ := .Files.Glob "generated/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $_ := set $crd.metadata.annotations "helm.sh/resource-policy" "keep" }}
---
{{ toYaml $crd }}
{{- end }}
