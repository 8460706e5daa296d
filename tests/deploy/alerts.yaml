# For `promtool test rules`. Each check lists every alert that fires, so the rest must be silent.
rule_files: [../../helm/dropweights/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: nothing is scraped
    interval: 1m
    promql_expr_test:
      - expr: &firing count by (alertname, model, instance) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="DropweightsDown"}', value: 1}

  - name: one replica fails, then the other
    interval: 1m
    input_series:
      - series: dropweights_ready{job="dropweights", instance="a"}
        values: 1x20 0x10
      - series: up{job="dropweights", instance="b"}
        values: 0x30
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="DropweightsReplicaDown", instance="b"}', value: 1}
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="DropweightsDown"}', value: 1}
          - {labels: '{alertname="DropweightsReplicaDown", instance="b"}', value: 1}

  - name: one replica cannot answer, while another can
    interval: 1m
    input_series:
      - series: dropweights_ready{job="dropweights", instance="a"}
        values: 1x20
      - series: dropweights_cannot_answer{job="dropweights", instance="b"}
        values: 0 1 0 0 1x10
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="DropweightsCannotAnswer", instance="b"}', value: 1}

  - name: slow single calls, beside quick ones and a stream
    interval: 1m
    input_series:
      - series: dropweights_ready{job="dropweights", instance="a"}
        values: 1x120
      - series: dropweights_request_duration_seconds_bucket{job="dropweights", model="slow", method="Predict", status="OK", le="2.5"}
        values: 0+950x30
      - series: dropweights_request_duration_seconds_bucket{job="dropweights", model="slow", method="Predict", status="OK", le="5.0"}
        values: 0+1000x30
      - series: dropweights_request_duration_seconds_bucket{job="dropweights", model="slow", method="Predict", status="OK", le="+Inf"}
        values: 0+1000x30
      - series: dropweights_request_duration_seconds_bucket{job="dropweights", model="quick", method="Predict", status="OK", le="2.5"}
        values: 0+995x30
      - series: dropweights_request_duration_seconds_bucket{job="dropweights", model="quick", method="Predict", status="OK", le="5.0"}
        values: 0+1000x30
      - series: dropweights_request_duration_seconds_bucket{job="dropweights", model="quick", method="Predict", status="OK", le="+Inf"}
        values: 0+1000x30
      - series: dropweights_request_duration_seconds_bucket{job="dropweights", model="quick", method="PredictStream", status="OK", le="2.5"}
        values: 0+0x30
      - series: dropweights_request_duration_seconds_bucket{job="dropweights", model="quick", method="PredictStream", status="OK", le="5.0"}
        values: 0+1000x30
      - series: dropweights_request_duration_seconds_bucket{job="dropweights", model="quick", method="PredictStream", status="OK", le="+Inf"}
        values: 0+1000x30
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="DropweightsSlow", model="slow"}', value: 1}

  - name: faults of the server begin
    interval: 1m
    input_series:
      - series: dropweights_ready{job="dropweights", instance="a"}
        values: 1x120
      - series: dropweights_request_duration_seconds_count{job="dropweights", status="OK"}
        values: 0+950x60
      - series: dropweights_request_duration_seconds_count{job="dropweights", status="INVALID_ARGUMENT"}
        values: 0+50x60
      - series: dropweights_request_duration_seconds_count{job="dropweights", status="UNAVAILABLE"}
        values: 0+5x20 100+30x40
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="DropweightsErrors"}', value: 1}

  - name: a burst of overload, then a lasting one
    interval: 1m
    input_series:
      - series: dropweights_ready{job="dropweights", instance="a"}
        values: 1x120
      - series: dropweights_request_duration_seconds_count{job="dropweights", status="OK"}
        values: 0+100x60
      - series: dropweights_request_duration_seconds_count{job="dropweights", status="RESOURCE_EXHAUSTED"}
        values: 0x5 900x24 900+5x30
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: []
      - expr: *firing
        eval_time: 18m
        exp_samples: []
      - expr: *firing
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="DropweightsOverloaded"}', value: 1}

  - name: a caller sends unreadable files
    interval: 1m
    input_series:
      - series: dropweights_ready{job="dropweights", instance="a"}
        values: 1x120
      - series: dropweights_request_duration_seconds_count{job="dropweights", status="OK"}
        values: 0+7x60
      - series: dropweights_request_duration_seconds_count{job="dropweights", status="INVALID_ARGUMENT"}
        values: 0+3x60
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="DropweightsBadRequests"}', value: 1}

  - name: scanners shift, and one model moves on to a new version
    interval: 1m
    input_series:
      - series: dropweights_ready{job="dropweights", instance="a"}
        values: 1x30
      - series: dropweights_shift_alarm{job="dropweights", model="suspended", version="1", scanner="a1", unit="patients"}
        values: 0x4 1x25
      - series: dropweights_shift_suspended{job="dropweights", model="suspended", version="1", scanner="a1"}
        values: 0x4 1x25
      - series: dropweights_model_info{job="dropweights", model="suspended", version="1"}
        values: 1x9 stale
      - series: dropweights_shift_alarm{job="dropweights", model="alerted", version="1", scanner="a1", unit="patients"}
        values: 0x4 1x25
      - series: dropweights_shift_suspended{job="dropweights", model="alerted", version="1", scanner="a1"}
        values: 0x30
      - series: dropweights_model_info{job="dropweights", model="alerted", version="1"}
        values: 1x30
      - series: dropweights_shift_state_unsaved{job="dropweights", instance="a"}
        values: 0x9 1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="DropweightsScannerSuspended", model="suspended"}', value: 1}
          - {labels: '{alertname="DropweightsPopulationShift", model="alerted"}', value: 1}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DropweightsPopulationShift", model="alerted"}', value: 1}
          - {labels: '{alertname="DropweightsShiftStateUnsaved", instance="a"}', value: 1}

  - name: referrals drift either way, but few answers prove nothing
    interval: 1m
    input_series:
      - series: dropweights_ready{job="dropweights", instance="a"}
        values: 1x120
      - series: dropweights_decisions_total{job="dropweights", model="steady", version="1", decision="accept"}
        values: 0+7x120
      - series: dropweights_decisions_total{job="dropweights", model="steady", version="1", decision="refer"}
        values: 0+3x120
      - series: dropweights_expected_referral_ratio{job="dropweights", model="steady", version="1"}
        values: 0.25x120
      - series: dropweights_decisions_total{job="dropweights", model="more", version="1", decision="accept"}
        values: 0+5x120
      - series: dropweights_decisions_total{job="dropweights", model="more", version="1", decision="refer"}
        values: 0+5x120
      - series: dropweights_expected_referral_ratio{job="dropweights", model="more", version="1"}
        values: 0.25x120
      - series: dropweights_decisions_total{job="dropweights", model="fewer", version="1", decision="accept"}
        values: 0+10x120
      - series: dropweights_decisions_total{job="dropweights", model="fewer", version="1", decision="refer"}
        values: 0x120
      - series: dropweights_expected_referral_ratio{job="dropweights", model="fewer", version="1"}
        values: 0.25x120
      - series: dropweights_decisions_total{job="dropweights", model="quiet", version="1", decision="accept"}
        values: 0x120
      - series: dropweights_decisions_total{job="dropweights", model="quiet", version="1", decision="refer"}
        values: 0+1x120
      - series: dropweights_expected_referral_ratio{job="dropweights", model="quiet", version="1"}
        values: 0.25x120
      - series: dropweights_shift_tested{job="dropweights", model="steady", version="1"}
        values: 0x120
      - series: dropweights_shift_tested{job="dropweights", model="more", version="1"}
        values: 0x120
      - series: dropweights_shift_tested{job="dropweights", model="fewer", version="1"}
        values: 0x120
      - series: dropweights_shift_tested{job="dropweights", model="quiet", version="1"}
        values: 0x120
      # A version that is only on trial, and a release that has the test for shift.
      - series: dropweights_decisions_total{job="dropweights", model="steady", version="2", decision="refer"}
        values: 0+20x120
      - series: dropweights_decisions_total{job="dropweights", model="tested", version="1", decision="refer"}
        values: 0+20x120
      - series: dropweights_expected_referral_ratio{job="dropweights", model="tested", version="1"}
        values: 0.25x120
      - series: dropweights_shift_tested{job="dropweights", model="tested", version="1"}
        values: 1x120
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: []
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="DropweightsReferralDrift", model="more"}', value: 1}
          - {labels: '{alertname="DropweightsReferralDrift", model="fewer"}', value: 1}

  - name: a new scanner
    interval: 1m
    input_series:
      - series: dropweights_ready{job="dropweights", instance="a"}
        values: 1x120
      - series: dropweights_decisions_total{job="dropweights", model="new", decision="accept"}
        values: 0+1x60
      - series: dropweights_decisions_total{job="dropweights", model="new", decision="refer"}
        values: 0+1x60
      - series: dropweights_expected_referral_ratio{job="dropweights", model="new"}
        values: 0.5x120
      - series: dropweights_decisions_total{job="dropweights", model="old", decision="accept"}
        values: 0+1x60
      - series: dropweights_decisions_total{job="dropweights", model="old", decision="refer"}
        values: 0+1x60
      - series: dropweights_expected_referral_ratio{job="dropweights", model="old"}
        values: 0.5x120
      - series: dropweights_referral_reasons_total{job="dropweights", model="new", reason="unfamiliar_image"}
        values: 0+1x60
      - series: dropweights_referral_reasons_total{job="dropweights", model="old", reason="uncertain"}
        values: 0+1x60
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="DropweightsUnfamiliarImages", model="new"}', value: 1}

  - name: a good reload, then a bad one
    interval: 1m
    input_series:
      - series: dropweights_ready{job="dropweights", instance="a"}
        values: 1x120
      - series: dropweights_reloads_total{job="dropweights", instance="a", outcome="ok"}
        values: 0 1x40
      - series: dropweights_reloads_total{job="dropweights", instance="a", outcome="failed"}
        values: 0x10 1x30
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="DropweightsReloadFailed", instance="a"}', value: 1}
      - expr: *firing
        eval_time: 30m
        exp_samples: []

  - name: a rollout sticks
    interval: 1m
    input_series:
      - series: dropweights_ready{job="dropweights", instance="a"}
        values: 1x120
      - series: dropweights_model_info{job="dropweights", instance="a", model="stuck", version="1"}
        values: 1x60
      - series: dropweights_model_info{job="dropweights", instance="b", model="stuck", version="2"}
        values: 1x60
      - series: dropweights_model_info{job="dropweights", instance="a", model="fine", version="1"}
        values: 1x60
      - series: dropweights_model_info{job="dropweights", instance="b", model="fine", version="1"}
        values: 1x60
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="DropweightsMixedVersions", model="stuck"}', value: 1}
