# For `promtool test rules`. Each alert has a case in which it fires, and one in which it must not.
rule_files: [../../helm/dropweights/files/gateway-alerts.yaml]
tests:
  - name: a gateway that vanishes
    interval: 1m
    input_series:
      - {series: 'up{job="dropweights-gateway"}', values: 1x10 stale}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 12m}
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DropweightsGatewayDown"}', value: 1}]

  - name: no gateway at all
    interval: 1m
    promql_expr_test:
      - {expr: *firing, eval_time: 1h}

  - name: a healthy gateway that is sent its own results
    interval: 1m
    input_series:
      - {series: 'up{job="dropweights-gateway"}', values: 1x60}
      - {series: 'dropweights_gateway_overdue_seconds{job="dropweights-gateway"}', values: 30x60}
      - {series: 'dropweights_gateway_failed_series{job="dropweights-gateway"}', values: 0x60}
      - {series: 'dropweights_gateway_room_bytes{job="dropweights-gateway"}', values: 10000-1x60}
      - {series: 'dropweights_gateway_objects_total{job="dropweights-gateway",outcome="own_result"}', values: 0+9x60}
      - {series: 'dropweights_gateway_rejections_total{job="dropweights-gateway",reason="tls"}', values: 0x50 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 1h}

  - name: everything goes wrong
    interval: 1m
    input_series:
      - {series: 'up{job="dropweights-gateway"}', values: 1x60}
      - {series: 'dropweights_gateway_overdue_seconds{job="dropweights-gateway"}', values: 0+60x60}
      - {series: 'dropweights_gateway_failed_series{job="dropweights-gateway"}', values: 1x60}
      - {series: 'dropweights_gateway_room_bytes{job="dropweights-gateway"}', values: 10000-100x60}
      - {series: 'dropweights_gateway_objects_total{job="dropweights-gateway",outcome="no_room"}', values: 0x50 1x10}
      - {series: 'dropweights_gateway_rejections_total{job="dropweights-gateway",reason="tls"}', values: 0+1x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="DropweightsGatewayBehind"}', value: 1}
          - {labels: '{alertname="DropweightsGatewayFailures"}', value: 1}
          - {labels: '{alertname="DropweightsGatewayFilling"}', value: 1}
          - {labels: '{alertname="DropweightsGatewayRefusing"}', value: 1}
          - {labels: '{alertname="DropweightsGatewayRejecting"}', value: 1}
