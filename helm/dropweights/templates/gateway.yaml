{{- if .Values.gateway.enabled }}
{{- $gateway := .Values.gateway }}
{{- $release := include "dropweights.name" . }}
{{- $name := printf "%s-gateway" $release }}
{{- $domain := printf "%s.svc.%s" .Release.Namespace .Values.clusterDomain }}
{{- $own := list . "gateway" }}
{{- $encrypted := or $gateway.sendSecrets.ca (hasPrefix "https://" $gateway.send) }}
{{- if not (or $gateway.insecure (and $gateway.tls.enabled $encrypted)) }}
{{- fail "the gateway would receive or send without TLS; keep gateway.tls.enabled and give gateway.sendSecrets.ca or an https URL, or set gateway.insecure" }}
{{- end }}
{{- if and .Values.networkPolicy.enabled (not $gateway.peers) }}
{{- fail "gateway.peers must admit the PACS, such as [{ipBlock: {cidr: 10.20.0.5/32}}]" }}
{{- end }}
{{- if and .Values.tls.clientCASecret (not $gateway.clientSecret) }}
{{- fail "the front end requires client certificates, so give gateway.clientSecret" }}
{{- end }}

{{- $settings := deepCopy $gateway.settings }}
{{- $_ := merge $settings (dict "host" "0.0.0.0" "port" 11112 "metricsPort" 9464 "spool" "/spool/gateway") }}
{{- $_ = merge $settings (dict "model" $gateway.model "send" $gateway.send "callingAe" (join "," $gateway.callingAEs)) }}
{{- $_ = set $settings "insecure" $gateway.insecure }}
{{- $_ = set $settings "server" ($gateway.server | default (printf "%s-pods.%s:50051" $release $domain)) }}

{{- /* Each file's setting, with its Secret and its key there. */}}
{{- $files := dict "ca" (list (include "dropweights.tlsSecret" .) "ca.crt") "tokenFile" (list (include "dropweights.tokenSecret" .) "token") }}
{{- $tls := $gateway.tls.existingSecret | default (printf "%s-tls" $name) }}
{{- if $gateway.tls.enabled }}
  {{- $_ = merge $files (dict "tlsCert" (list $tls "tls.crt") "tlsKey" (list $tls "tls.key")) }}
{{- end }}
{{- with $gateway.tls.clientCASecret }}{{ $_ = set $files "tlsClientCa" (list . "ca.crt") }}{{ end }}
{{- with $gateway.clientSecret }}{{ $_ = merge $files (dict "cert" (list . "tls.crt") "key" (list . "tls.key")) }}{{ end }}
{{- with $gateway.sendSecrets.ca }}{{ $_ = set $files "sendCa" (list . "ca.crt") }}{{ end }}
{{- with $gateway.sendSecrets.client }}{{ $_ = merge $files (dict "sendCert" (list . "tls.crt") "sendKey" (list . "tls.key")) }}{{ end }}
{{- with $gateway.sendSecrets.token }}{{ $_ = set $files "sendTokenFile" (list . "token") }}{{ end }}
{{- range $key, $file := $files }}{{ $_ = set $settings $key (printf "/secrets/%s" $key) }}{{ end }}

{{- if and $gateway.tls.enabled (not $gateway.tls.existingSecret) }}
  {{- $names := concat (list $name (printf "%s.%s" $name $domain)) $gateway.tls.extraNames }}
  {{- $leaf := dict "names" $names "addresses" (prepend $gateway.tls.extraAddresses "127.0.0.1") }}
  {{- include "dropweights.certificates" (dict "root" . "authority" (printf "%s-ca" $name) "leaves" (dict $tls $leaf)) }}
{{- end }}

{{- if not $gateway.spool.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  labels: {{- include "dropweights.labels" $own | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $gateway.spool.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $gateway.spool.size }}}
{{- end }}
---
# One pod at a time, since all of a series must reach one spool.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "dropweights.labels" $own | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "dropweights.selector" $own | nindent 6 }}
  template:
    metadata:
      labels: {{- include "dropweights.labels" $own | nindent 8 }}
      annotations: {{ toJson $gateway.podAnnotations }}
    spec:
      {{- include "dropweights.pod" . | nindent 6 }}
      nodeSelector: {{ toJson $gateway.nodeSelector }}
      tolerations: {{ toJson $gateway.tolerations }}
      affinity: {{ toJson $gateway.affinity }}
      containers:
        - name: gateway
          {{- include "dropweights.ownContainer" . | nindent 10 }}
          command: [dropweights, gateway]
          env:
            {{- range $key, $value := $settings }}
            - name: DROPWEIGHTS_{{ snakecase $key | upper }}
              value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
            {{- end }}
          ports:
            - {name: dicom, containerPort: 11112}
            - {name: metrics, containerPort: 9464}
          # It stays ready while the front end or the PACS is away, since it can still spool.
          startupProbe:
            httpGet: {port: metrics, path: /metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {port: metrics, path: /metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson $gateway.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: spool, mountPath: /spool}
            - {name: secrets, mountPath: /secrets, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 256Mi}}
        - name: spool
          persistentVolumeClaim: {claimName: {{ $gateway.spool.existingClaim | default $name | quote }}}
        - name: secrets
          projected:
            defaultMode: 288 # 0440
            sources:
              {{- range $key, $file := $files }}
              - secret: {name: {{ first $file | quote }}, items: [{key: {{ last $file }}, path: {{ $key }}}]}
              {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "dropweights.labels" (list . "dicom") | nindent 4 }}
  annotations: {{ toJson $gateway.service.annotations }}
spec:
  type: {{ $gateway.service.type }}
  {{- if ne $gateway.service.type "ClusterIP" }}
  # Keeps the sender's address, which the network policy goes by.
  externalTrafficPolicy: Local
  {{- end }}
  selector: {{- include "dropweights.selector" $own | nindent 4 }}
  ports:
    - {name: dicom, port: {{ $gateway.service.port }}, targetPort: dicom}
---
# Apart from the DICOM port, so that a load balancer never exposes the metrics.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-pod
  labels: {{- include "dropweights.labels" $own | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "dropweights.selector" $own | nindent 4 }}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
{{- end }}
