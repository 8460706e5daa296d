global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml, gateway-alerts.yaml]
scrape_configs:
  - job_name: dropweights
    static_configs:
      - targets: ["dropweights:9464"]
  # Found by name, so that there is no target, and no alert, where there is no gateway.
  - job_name: dropweights-gateway
    dns_sd_configs:
      - {names: [gateway.], type: A, port: 9464}
