{{/* Short enough for the longest suffix to fit in 63 characters. */}}
{{- define "dropweights.name" -}}
{{- $name := ternary .Release.Name (printf "%s-dropweights" .Release.Name) (contains "dropweights" .Release.Name) | replace "." "-" -}}
{{- if gt (len $name) 48 -}}
{{ trunc 39 $name }}-{{ sha256sum $name | trunc 8 }}
{{- else -}}
{{ $name }}
{{- end -}}
{{- end }}

{{/* Both take (list $ COMPONENT). */}}
{{- define "dropweights.selector" -}}
app.kubernetes.io/name: dropweights
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "dropweights.labels" -}}
{{ include "dropweights.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "dropweights.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "dropweights.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "dropweights.name" .)) }}
{{- end }}

{{- /* Those who bring their own tokens may render without a cluster, where no key would last. */}}
{{- define "dropweights.auditSecret" -}}
{{ .Values.audit.existingSecret | default (ternary "" (printf "%s-audit" (include "dropweights.name" .)) (ne .Values.auth.existingSecret "")) }}
{{- end }}

{{- define "dropweights.tokenSecret" -}}
{{ .Values.auth.existingSecret | default (printf "%s-tokens" (include "dropweights.name" .)) }}
{{- end }}

{{/* Takes (list $ "server") or (list $ "client"). */}}
{{- define "dropweights.tritonSecret" -}}
{{- $root := first . -}}
{{ get $root.Values.triton.existingSecrets (last .) | default (printf "%s-triton-%s" (include "dropweights.name" $root) (last .)) }}
{{- end }}

{{/* Prometheus's job label, which tells releases apart. */}}
{{- define "dropweights.job" -}}
{{ .Release.Namespace }}/{{ include "dropweights.name" . }}
{{- end }}

{{/* The image keeps the bundled releases in a folder of its own. */}}
{{- define "dropweights.repository" -}}
{{- if .Values.demo -}}
/opt/dropweights/demo
{{- else -}}
{{ ternary "/models" (printf "/models/%s" .Values.models.folder | clean) (empty .Values.models.volume) }}
{{- end -}}
{{- end }}
