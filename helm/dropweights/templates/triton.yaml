{{- if .Values.triton.enabled }}
{{- $name := include "dropweights.name" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-triton
  labels: {{- include "dropweights.labels" (list . "triton") | nindent 4 }}
spec:
  {{- include "dropweights.deployment" (list . "triton") | nindent 2 }}
      terminationGracePeriodSeconds: 100
      {{- with .Values.triton.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      initContainers:
        # Triton gets a verified copy, so no stray folder or damaged version on the volume stops it.
        - name: stage
          {{- include "dropweights.ownContainer" . | nindent 10 }}
          command:
            - dropweights
            - stage-triton
            - {{ printf "--repository=%s" (include "dropweights.repository" .) | quote }}
            - --to=/staged/models
            {{- range $model, $version := .Values.models.pins }}
            - {{ printf "--pin=%s=%d" $model (int $version) | quote }}
            {{- end }}
            {{- range $resource, $amount := (.Values.triton.resources.limits | default dict) }}
            {{- if and (hasPrefix "nvidia.com/" $resource) (gt (int $amount) 0) }}
            - --gpu
            {{- end }}
            {{- end }}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: 1, memory: 4Gi}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: staged, mountPath: /staged}
      containers:
        - name: triton
          image: {{ quote .Values.triton.image }}
          {{- include "dropweights.container" . | nindent 10 }}
          # As arguments, so that the image's entry point still sets CUDA up.
          args:
            - tritonserver
            - --model-repository=/staged/models
            - --disable-auto-complete-config
            # HTTP would answer anybody, without a certificate.
            - --allow-http=false
            - --grpc-port=8001
            - --metrics-port=8002
            - --grpc-use-ssl=true
            - --grpc-use-ssl-mutual=true
            - --grpc-server-cert=/secrets/triton/tls.crt
            - --grpc-server-key=/secrets/triton/tls.key
            - --grpc-root-cert=/secrets/triton/ca.crt
          env:
            - {name: HOME, value: /tmp}
            - {name: ORT_DISABLE_TELEMETRY, value: "1"}
          ports:
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          # Triton opens its ports once every model has loaded, and exits if one does not.
          startupProbe:
            httpGet: {port: metrics, path: /metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {port: metrics, path: /metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {port: metrics, path: /metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          # Triton refuses calls as soon as it is told to stop, so the front ends get time to
          # outwait the DNS cache and move to the other pods.
          lifecycle:
            preStop:
              exec: {command: [sleep, "60"]}
          resources: {{ toJson .Values.triton.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: staged, mountPath: /staged, readOnly: true}
            - {name: triton, mountPath: /secrets/triton, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 2Gi}}
        - {name: staged, emptyDir: {}}
        - {{ include "dropweights.modelVolume" . }}
        - name: triton
          secret:
            secretName: {{ include "dropweights.tritonSecret" (list . "server") | quote }}
            defaultMode: 288 # 0440
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-triton
  labels: {{- include "dropweights.labels" (list . "triton") | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "dropweights.selector" (list . "triton") | nindent 4 }}
  ports:
    - {name: grpc, port: 8001, targetPort: grpc}
    - {name: metrics, port: 8002, targetPort: metrics}
{{- end }}
