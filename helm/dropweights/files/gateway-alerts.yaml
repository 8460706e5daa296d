# Shared by the chart, which puts its own job in each selector, and by compose.yaml.
# docs/gateway.md says what to do about each alert.
groups:
  - name: dropweights-gateway
    rules:
      - alert: DropweightsGatewayDown
        expr: |
          max by (job) (present_over_time(up{job="dropweights-gateway"}[1d]))
          unless max by (job) (up{job="dropweights-gateway"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The gateway cannot be scraped, so the PACS probably cannot reach it either.

      - alert: DropweightsGatewayBehind
        expr: dropweights_gateway_overdue_seconds{job="dropweights-gateway"} > 900
        labels: {severity: critical}
        annotations:
          summary: A series has waited for more than 15 minutes to be answered or delivered.

      - alert: DropweightsGatewayFailures
        expr: dropweights_gateway_failed_series{job="dropweights-gateway"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} series failed, and are kept until somebody retries or discards them."

      - alert: DropweightsGatewayFilling
        expr: predict_linear(dropweights_gateway_room_bytes{job="dropweights-gateway"}[6h], 6 * 3600) <= 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The spool is full, or will be within six hours.

      - alert: DropweightsGatewayRefusing
        expr: increase(dropweights_gateway_objects_total{job="dropweights-gateway", outcome=~"no_room|unreadable"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The gateway refuses images ({{ $labels.outcome }}).

      - alert: DropweightsGatewayRejecting
        expr: increase(dropweights_gateway_rejections_total{job="dropweights-gateway"}[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: The gateway rejects associations ({{ $labels.reason }}).
