{{- $name := include "dropweights.name" . }}
{{- $settings := deepCopy .Values.settings }}
{{- $_ := merge $settings (dict "host" "0.0.0.0" "port" 50051 "probePort" 50052 "metricsPort" 9464 "auditLog" "-") }}
{{- $_ = merge $settings (dict "tlsCert" "/secrets/tls/tls.crt" "tlsKey" "/secrets/tls/tls.key" "tokenFile" "/secrets/tokens/tokens") }}
{{- $_ = set $settings "repository" (include "dropweights.repository" .) }}
{{- $secrets := dict "tls" (include "dropweights.tlsSecret" .) "tokens" (include "dropweights.tokenSecret" .) }}
{{- $_ = set $settings "stateDir" "/state" }}
{{- with include "dropweights.auditSecret" . }}
  {{- $_ = set $settings "auditKey" "/secrets/audit/key" }}
  {{- $_ = set $secrets "audit" . }}
{{- end }}
{{- if .Values.service.httpPort }}{{ $_ = set $settings "httpPort" 8443 }}{{ end }}
{{- with .Values.models.pins }}
  {{- $pins := list }}
  {{- range $model, $version := . }}{{ $pins = append $pins (printf "%s=%d" $model (int $version)) }}{{ end }}
  {{- $_ = set $settings "pin" (join "," $pins) }}
{{- end }}
{{- with .Values.tls.clientCASecret }}
  {{- $_ = set $settings "tlsClientCa" "/secrets/clients/ca.crt" }}
  {{- $_ = set $secrets "clients" . }}
{{- end }}
{{- if .Values.triton.enabled }}
  {{- $_ = set $settings "triton" (printf "%s-triton.%s.svc.%s:8001" $name .Release.Namespace .Values.clusterDomain) }}
  {{- $_ = merge $settings (dict "tritonCa" "/secrets/triton/ca.crt" "tritonCert" "/secrets/triton/tls.crt" "tritonKey" "/secrets/triton/tls.key") }}
  {{- $_ = set $secrets "triton" (include "dropweights.tritonSecret" (list . "client")) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-frontend
  labels: {{- include "dropweights.labels" (list . "frontend") | nindent 4 }}
spec:
  {{- include "dropweights.deployment" (list . "frontend") | nindent 2 }}
      terminationGracePeriodSeconds: {{ add $settings.drainDelay $settings.grace 10 }}
      containers:
        - name: dropweights
          {{- include "dropweights.ownContainer" . | nindent 10 }}
          command: [dropweights, serve]
          env:
            {{- range $key, $value := $settings }}
            - name: DROPWEIGHTS_{{ snakecase $key | upper }}
              value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: api, containerPort: 50051}
            {{- if .Values.service.httpPort }}
            - {name: https, containerPort: 8443}
            {{- end }}
            - {name: probes, containerPort: 50052}
            - {name: metrics, containerPort: 9464}
          startupProbe:
            grpc: {port: 50052, service: liveness}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            grpc: {port: 50052}
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            grpc: {port: 50052, service: liveness}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.frontend.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: state, mountPath: /state}
            - {name: models, mountPath: /models, readOnly: true}
            {{- range $folder, $_ := $secrets }}
            - {name: {{ $folder }}, mountPath: /secrets/{{ $folder }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 256Mi}}
        - {{ merge (dict "name" "state") (.Values.state.volume | default (dict "emptyDir" dict)) | toJson }}
        - {{ include "dropweights.modelVolume" . }}
        {{- range $folder, $secret := $secrets }}
        - name: {{ $folder }}
          secret:
            secretName: {{ quote $secret }}
            defaultMode: 288 # 0440
            {{- if eq $folder "clients" }}
            items: [{key: ca.crt, path: ca.crt}]
            {{- end }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "dropweights.labels" (list . "api") | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "dropweights.selector" (list . "frontend") | nindent 4 }}
  ports:
    - {name: api, port: {{ .Values.service.port }}, targetPort: api}
    {{- with .Values.service.httpPort }}
    - {name: https, port: {{ . }}, targetPort: https}
    {{- end }}
---
# One address per ready pod, so that a client can spread its calls over them.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-pods
  labels: {{- include "dropweights.labels" (list . "frontend") | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "dropweights.selector" (list . "frontend") | nindent 4 }}
  ports:
    - {name: api, port: 50051, targetPort: api}
    - {name: metrics, port: 9464, targetPort: metrics}
