# The front end, Triton, Prometheus and Grafana on one machine. See docs/operating.md.
name: dropweights

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-models: &models
  type: bind
  source: ${MODELS:-./model_repository}
  target: /models
  read_only: true
  bind: {create_host_path: false}

services:
  # Makes a certificate, a token, the audit key and Grafana's password once, and exits.
  credentials:
    <<: *confined
    restart: "no"
    build: .
    user: root
    network_mode: none
    entrypoint: [sh, -euc]
    command:
      - |
        [ -s /password/admin ] || openssl rand -hex 16 > /password/admin
        [ -s /credentials/token ] || openssl rand -hex 32 > /credentials/token
        [ -s /credentials/audit.key ] || openssl rand -hex 32 > /credentials/audit.key
        [ -s /credentials/ca.crt ] || openssl req -x509 -noenc -days 3650 -subj /CN=dropweights \
          -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
          -addext subjectAltName=DNS:localhost,DNS:dropweights,IP:127.0.0.1 \
          -keyout /credentials/tls.key -out /credentials/ca.crt
        chmod 644 /password/admin /credentials/*
    volumes: ["credentials:/credentials", "password:/password"]

  dropweights:
    <<: *confined
    build: .
    depends_on:
      credentials: {condition: service_completed_successfully}
      triton: {condition: service_started}
    environment:
      DROPWEIGHTS_TRITON: triton:8001
      DROPWEIGHTS_PIN: ${PINS:-}
      DROPWEIGHTS_HTTP_PORT: "8443"
      DROPWEIGHTS_TLS_CERT: /credentials/ca.crt
      DROPWEIGHTS_TLS_KEY: /credentials/tls.key
      DROPWEIGHTS_TOKEN_FILE: /credentials/token
      DROPWEIGHTS_AUDIT_KEY: /credentials/audit.key
      DROPWEIGHTS_STATE_DIR: /var/tmp/state
    volumes: [*models, "credentials:/credentials:ro", "state:/var/tmp"]
    networks: [default, inference]
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8443:8443"]
    stop_grace_period: 30s

  # A DICOM node, with `--profile gateway`. docs/gateway.md says what gateway.env must hold.
  gateway:
    <<: *confined
    profiles: [gateway]
    build: .
    depends_on:
      dropweights: {condition: service_started}
    command: [gateway]
    env_file: [{path: gateway.env, required: false}]
    environment:
      DROPWEIGHTS_SPOOL: /var/tmp/spool
      DROPWEIGHTS_METRICS_PORT: "9464"
      DROPWEIGHTS_SERVER: dropweights:50051
      DROPWEIGHTS_CA: /credentials/ca.crt
      DROPWEIGHTS_TOKEN_FILE: /credentials/token
    volumes: ["spool:/var/tmp", "credentials:/credentials:ro"]
    ports: ["${GATEWAY_ADDRESS:-127.0.0.1}:11112:11112"]
    stop_grace_period: 20s

  # Gives Triton a verified copy of the releases, and exits. Any user may write to /var/tmp.
  stage:
    <<: *confined
    restart: "no"
    build: .
    network_mode: none
    environment:
      RUNTIME: ${TRITON_RUNTIME:-runc}
      PINS: ${PINS:-}
    entrypoint: [sh, -euc]
    command:
      - |
        if [ "$$RUNTIME" = runc ]; then gpu=; else gpu=--gpu; fi
        exec dropweights stage-triton --to /var/tmp/models --pin "$$PINS" $$gpu
    volumes: [*models, "staged:/var/tmp"]

  triton:
    <<: *confined
    depends_on:
      stage: {condition: service_completed_successfully}
    image: nvcr.io/nvidia/tritonserver:26.07-py3
    runtime: ${TRITON_RUNTIME:-runc}
    user: "10001:10001"
    environment: {HOME: /tmp, ORT_DISABLE_TELEMETRY: "1"}
    command:
      - tritonserver
      - --model-repository=/staged/models
      - --disable-auto-complete-config
      - --allow-http=false
      - --allow-metrics=false
    volumes: ["staged:/staged:ro"]
    networks: [inference]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    volumes:
      - ./monitoring/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./helm/dropweights/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - ./helm/dropweights/files/gateway-alerts.yaml:/etc/prometheus/gateway-alerts.yaml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    depends_on:
      credentials: {condition: service_completed_successfully}
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /password/admin
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/dropweights.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - ./monitoring/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/main.yaml:ro
      - ./monitoring/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/main.yaml:ro
      - ./helm/dropweights/files/dashboard.json:/dashboards/dropweights.json:ro
      - password:/password:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

networks:
  inference: {internal: true}

volumes:
  credentials:
  password:
  staged:
  state:
  spool:
  prometheus:
  grafana:
