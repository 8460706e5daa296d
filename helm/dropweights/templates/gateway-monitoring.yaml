{{- if and .Values.gateway.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1") }}
{{- $name := printf "%s-gateway" (include "dropweights.name" .) }}
{{- $job := printf "%s-gateway" (include "dropweights.job" .) }}
{{- $monitoring := .Values.monitoring }}
{{- $labels := merge (include "dropweights.labels" (list . "monitoring") | fromYaml) $monitoring.labels }}

{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "dropweights.selector" (list . "gateway") | nindent 6 }}
  endpoints:
    - port: metrics
      interval: 15s
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ quote $job }}}
{{- end }}

{{- if $monitoring.rules }}
{{- $text := .Files.Get "files/gateway-alerts.yaml" | replace `job="dropweights-gateway"` (printf "job=%q" $job) }}
{{- $group := first (fromYaml $text).groups }}
{{- $rules := list }}
{{- range $group.rules }}
  {{- if not (has .alert $monitoring.withoutAlerts) }}{{ $rules = append $rules . }}{{ end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  groups: {{- list (set $group "rules" $rules) | toYaml | nindent 4 }}
{{- end }}
{{- end }}
