{{- /*
What the chart makes, it reads back from the cluster at each upgrade, so callers keep working.
Takes the root, an authority's Secret name, and its leaves: Secret name to {names, addresses}.
A leaf is signed again only when it is missing, or its names or its authority changed.
*/}}
{{- define "dropweights.certificates" }}
{{- $root := .root }}
{{- $kept := (lookup "v1" "Secret" $root.Release.Namespace .authority).data }}
{{- $ca := dict }}
{{- if $kept }}
  {{- $ca = buildCustomCert (get $kept "tls.crt") (get $kept "tls.key") }}
{{- else }}
  {{- $ca = genCAWithKey .authority 3650 (genPrivateKey "ecdsa") }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .authority }}
  labels: {{- include "dropweights.labels" (list $root "credentials") | nindent 4 }}
type: kubernetes.io/tls
data:
  tls.crt: {{ b64enc $ca.Cert }}
  tls.key: {{ b64enc $ca.Key }}
{{- range $secret, $leaf := .leaves }}
{{- $inputs := list $leaf $ca.Cert | toJson | sha256sum }}
{{- $found := lookup "v1" "Secret" $root.Release.Namespace $secret }}
{{- $data := $found.data }}
{{- if ne $inputs (dig "metadata" "annotations" "checksum/inputs" "" $found) }}
  {{- $new := genSignedCertWithKey $secret $leaf.addresses $leaf.names 3650 $ca (genPrivateKey "ecdsa") }}
  {{- $data = dict "tls.crt" (b64enc $new.Cert) "tls.key" (b64enc $new.Key) "ca.crt" (b64enc $ca.Cert) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  labels: {{- include "dropweights.labels" (list $root "credentials") | nindent 4 }}
  annotations:
    checksum/inputs: {{ quote $inputs }}
type: kubernetes.io/tls
data: {{ toJson $data }}
{{- end }}
{{- end }}

{{- $name := include "dropweights.name" . }}
{{- $domain := printf "%s.svc.%s" .Release.Namespace .Values.clusterDomain }}

{{- /* The loopback names are for `kubectl port-forward`. */}}
{{- if not .Values.tls.existingSecret }}
  {{- $names := prepend .Values.tls.extraNames "localhost" }}
  {{- range $service := list $name (printf "%s-pods" $name) }}
    {{- $short := printf "%s.%s" $service $.Release.Namespace }}
    {{- $names = concat $names (list $service $short (printf "%s.svc" $short) (printf "%s.%s" $service $domain)) }}
  {{- end }}
  {{- $leaf := dict "names" $names "addresses" (prepend .Values.tls.extraAddresses "127.0.0.1") }}
  {{- include "dropweights.certificates" (dict "root" . "authority" (printf "%s-ca" $name) "leaves" (dict (include "dropweights.tlsSecret" .) $leaf)) }}
{{- end }}

{{- if and .Values.triton.enabled (not .Values.triton.existingSecrets) }}
  {{- $server := dict "names" (list (printf "%s-triton.%s" $name $domain)) "addresses" (list "127.0.0.1") }}
  {{- $leaves := dict (include "dropweights.tritonSecret" (list . "server")) $server }}
  {{- $_ := set $leaves (include "dropweights.tritonSecret" (list . "client")) (dict "names" (list $name) "addresses" list) }}
  {{- include "dropweights.certificates" (dict "root" . "authority" (printf "%s-triton-ca" $name) "leaves" $leaves) }}
{{- end }}

{{- if not .Values.auth.existingSecret }}
{{- $secret := include "dropweights.tokenSecret" . }}
{{- $token := randAlphaNum 43 }}
{{- $new := dict "token" (b64enc $token) "tokens" (printf "default:%s\n" $token | b64enc) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  labels: {{- include "dropweights.labels" (list . "credentials") | nindent 4 }}
data: {{ (lookup "v1" "Secret" .Release.Namespace $secret).data | default $new | toJson }}
{{- end }}

{{- if not (or .Values.audit.existingSecret .Values.auth.existingSecret) }}
{{- $secret := include "dropweights.auditSecret" . }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  labels: {{- include "dropweights.labels" (list . "credentials") | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep # The audit logs outlast the release, and need it.
data: {{ (lookup "v1" "Secret" .Release.Namespace $secret).data | default (dict "key" (randAlphaNum 43 | b64enc)) | toJson }}
{{- end }}
