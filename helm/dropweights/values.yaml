# docs/operating.md explains the choices here.

# No image is published: build the Dockerfile, and push it to your own registry. This name can
# never resolve to somebody else's image.
image:
  repository: registry.invalid/dropweights
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Serve the bundled releases. They are demonstrations, and say nothing about your patients.
demo: false

models:
  # A volume that every pod can read at once, such as {persistentVolumeClaim: {claimName: models}}.
  volume: {}
  # The repository's folder on it.
  folder: model_repository
  # The version of each model, such as {brain-mri: 3}. A volume needs these or promotions, since
  # a new pod would otherwise serve whichever folder is newest.
  pins: {}
  # In place of pins, follow `dropweights promote`. Promote a version of every model first.
  followPromotions: false

tls:
  # A Secret with tls.crt, tls.key and ca.crt. Without one, the chart makes it and keeps it.
  existingSecret: ""
  # More DNS names and addresses for the certificate that the chart makes.
  extraNames: []
  extraAddresses: []
  # A Secret with ca.crt. If given, callers also need a certificate from that authority.
  clientCASecret: ""

auth:
  # A Secret with `tokens`, one NAME:TOKEN a line, and `token`, one of them for `helm test`.
  # Without one, the chart makes it and keeps it.
  existingSecret: ""

audit:
  # A Secret with `key`, under which the audit log hashes patient ids and UIDs. Without one, the
  # chart makes it and keeps it, unless auth.existingSecret is set.
  existingSecret: ""

state:
  # A volume that every pod can write at once, such as {persistentVolumeClaim: {claimName: state}}.
  # Without one, each pod tests for shift on its own, and a new pod knows of no suspension.
  volume: {}

test:
  # The HOST:PORT that `helm test` calls, if your own certificate does not name the -pods Service.
  address: ""
  # With tls.clientCASecret: a Secret with the tls.crt and tls.key that `helm test` presents.
  clientSecret: ""

# Limits of `dropweights serve`, such as {maxBatch: 32}. docs/server.md has their meanings.
settings:
  drainDelay: 10
  grace: 30
  maxConnectionAge: 300
# More variables for the front end, such as OTEL_EXPORTER_OTLP_ENDPOINT.
extraEnv: []

service:
  type: ClusterIP
  port: 50051
  # Also serve HTTP and JSON on this port, with the same TLS and tokens. 0 leaves it off.
  httpPort: 0
  annotations: {}
clusterDomain: cluster.local

podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001

frontend:
  replicas: 2 # without autoscaling
  autoscaling:
    enabled: true
    minReplicas: 2
    maxReplicas: 8
    metrics:
      - type: Resource
        resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}
  rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  # The number of threads follows limits.cpu.
  resources:
    requests: {cpu: 2, memory: 4Gi}
    limits: {cpu: 2, memory: 4Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

triton:
  # Run the models on Triton and GPUs. The front end still decodes and decides.
  enabled: false
  image: nvcr.io/nvidia/tritonserver:26.07-py3
  runtimeClassName: ""
  # Secrets with tls.crt, tls.key and ca.crt for the two ends of the link, from an authority that
  # signs nothing else. Without them, the chart makes both and keeps them.
  existingSecrets: {} # {server: NAME, client: NAME}
  replicas: 2 # without autoscaling
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 4
    metrics: [] # required; the CPU says little about a GPU's load
  # A pod leaves before its successor comes, so that an upgrade needs no spare GPU.
  rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  # A pod with a limit on a GPU refuses to start unless the GPU works. Set it to null for the CPU.
  resources:
    requests: {cpu: 2, memory: 8Gi}
    limits: {memory: 8Gi, nvidia.com/gpu: 1}
  podAnnotations: {}
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  affinity: {}

# A DICOM node in front of the front end. docs/gateway.md describes it.
gateway:
  enabled: false
  model: ""
  # Where results go: AE@HOST:PORT, or a DICOMweb URL.
  send: ""
  # The AE titles that may send images.
  callingAEs: []
  # Allow receiving or sending without TLS.
  insecure: false
  # More settings, such as {settle: 30, keepHours: 24, aeTitle: AI, allowDemonstration: true}.
  settings: {}
  # The claim outlasts `helm uninstall`, since it may hold results that were never sent.
  spool:
    size: 100Gi
    storageClassName: ""
    existingClaim: ""
  # For the DICOM port, with the same meanings as under `tls` above.
  tls:
    enabled: true
    existingSecret: ""
    extraNames: []
    extraAddresses: []
    clientCASecret: ""
  # Secrets for the destination: `ca` has ca.crt, `client` tls.crt and tls.key, and `token` token.
  sendSecrets: {} # {ca: NAME, client: NAME, token: NAME}
  # The front end's HOST:PORT, if your own certificate does not name the -pods Service.
  server: ""
  # With tls.clientCASecret: a Secret with the tls.crt and tls.key to present to the front end.
  clientSecret: ""
  service:
    type: ClusterIP
    port: 11112
    annotations: {}
  # The network policy's peers that may send images, and that may be sent results.
  peers: []
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 4Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

networkPolicy:
  enabled: true
  # The peers that may reach the API, and the metrics. An empty list admits nobody.
  clients:
    - podSelector: {}
  scrapers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # More egress rules for the front end, such as one for a trace collector.
  extraEgress: []

monitoring:
  # The monitor and the rules are made where the Prometheus Operator is installed.
  serviceMonitor: true
  rules: true
  # Alerts to leave out, by name.
  withoutAlerts: []
  # Labels that your Prometheus selects both by, such as {release: kube-prometheus-stack}.
  labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: true
