{{- /* Takes (list $ COMPONENT). */}}
{{- define "dropweights.policy" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "dropweights.name" (first .) }}-{{ last . }}
  labels: {{- include "dropweights.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "dropweights.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
{{- end }}

{{- define "dropweights.peer" -}}
{"podSelector": {"matchLabels": {{ include "dropweights.selector" . | fromYaml | toJson }}}}
{{- end }}

{{- /* To any address, since a node's own DNS cache is no pod that a selector could name. */}}
{{- $dns := "{ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]}" }}
{{- $policy := .Values.networkPolicy }}

{{- /* Kubernetes reads an empty `from` as everybody, so no rule below may have one. */}}
{{- if $policy.enabled }}
{{ include "dropweights.policy" (list . "frontend") }}
  ingress:
    - ports: [{port: 50051}{{ if .Values.service.httpPort }}, {port: 8443}{{ end }}]
      from:
        - {{ include "dropweights.peer" (list . "test") }}
        {{- if .Values.gateway.enabled }}
        - {{ include "dropweights.peer" (list . "gateway") }}
        {{- end }}
        {{- range $policy.clients }}
        - {{ toJson . }}
        {{- end }}
    {{- with $policy.scrapers }}
    - ports: [{port: 9464}]
      from: {{ toJson . }}
    {{- end }}
  {{- if or .Values.triton.enabled $policy.extraEgress }}
  egress:
    - {{ $dns }}
    {{- if .Values.triton.enabled }}
    - ports: [{port: 8001}]
      to: [{{ include "dropweights.peer" (list . "triton") }}]
    {{- end }}
    {{- range $policy.extraEgress }}
    - {{ toJson . }}
    {{- end }}
  {{- end }}
---
{{ include "dropweights.policy" (list . "test") }}
  egress:
    - {{ $dns }}
    - ports: [{port: 50051}]
      to: [{{ include "dropweights.peer" (list . "frontend") }}]
{{- if .Values.gateway.enabled }}
---
{{ include "dropweights.policy" (list . "gateway") }}
  ingress:
    - ports: [{port: 11112}]
      from: {{ toJson .Values.gateway.peers }}
    {{- with $policy.scrapers }}
    - ports: [{port: 9464}]
      from: {{ toJson . }}
    {{- end }}
  egress:
    - {{ $dns }}
    - ports: [{port: 50051}]
      to: [{{ include "dropweights.peer" (list . "frontend") }}]
    - to: {{ toJson .Values.gateway.peers }}
{{- end }}
{{- if .Values.triton.enabled }}
---
{{ include "dropweights.policy" (list . "triton") }}
  ingress:
    - ports: [{port: 8001}]
      from: [{{ include "dropweights.peer" (list . "frontend") }}]
    {{- with $policy.scrapers }}
    - ports: [{port: 8002}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
