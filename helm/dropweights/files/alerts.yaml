# Shared by the chart, which puts its own job in each selector, and by compose.yaml.
# docs/operating.md says what to do about each alert.
groups:
  - name: dropweights
    rules:
      - alert: DropweightsDown
        expr: max by (job) (dropweights_ready{job="dropweights"}) == 0 or absent(dropweights_ready{job="dropweights"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica is ready, or none can be scraped.

      - alert: DropweightsCannotAnswer
        expr: dropweights_cannot_answer{job="dropweights"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot answer; its log says why."

      - alert: DropweightsReplicaDown
        expr: dropweights_ready{job="dropweights"} == 0 or up{job="dropweights"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready."

      - alert: DropweightsSlow
        expr: |
          histogram_quantile(0.99, sum by (job, model, le) (rate(
            dropweights_request_duration_seconds_bucket{job="dropweights", method=~"Predict|HttpPredict", status=~"OK|DEADLINE_EXCEEDED"}[5m]
          ))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The p99 of single calls to {{ $labels.model }} is above 2.5 s.

      - alert: DropweightsErrors
        # By exclusion, so that a new status counts as the server's fault.
        expr: |
          sum by (job) (rate(dropweights_request_duration_seconds_count{job="dropweights", status!~"OK|CANCELLED|INVALID_ARGUMENT|NOT_FOUND|UNAUTHENTICATED|RESOURCE_EXHAUSTED"}[5m]))
            / sum by (job) (rate(dropweights_request_duration_seconds_count{job="dropweights"}[5m]))
            > 0.01
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail in the server."

      - alert: DropweightsOverloaded
        expr: |
          sum by (job) (rate(dropweights_request_duration_seconds_count{job="dropweights", status="RESOURCE_EXHAUSTED"}[5m]))
            / sum by (job) (rate(dropweights_request_duration_seconds_count{job="dropweights"}[5m]))
            > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are refused for lack of room."

      - alert: DropweightsBadRequests
        expr: |
          sum by (job) (rate(dropweights_request_duration_seconds_count{job="dropweights", status=~"INVALID_ARGUMENT|NOT_FOUND|UNAUTHENTICATED"}[15m]))
            / sum by (job) (rate(dropweights_request_duration_seconds_count{job="dropweights"}[15m]))
            > 0.2
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are refused as unusable."

      - alert: DropweightsScannerSuspended
        expr: |
          max by (job, model, version, scanner) (dropweights_shift_suspended{job="dropweights"}) == 1
            and on (job, model, version) dropweights_model_info{job="dropweights"}
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} refers every answer for the scanner {{ $labels.scanner }}, whose population has shifted."

      - alert: DropweightsPopulationShift
        expr: |
          max by (job, model, version, scanner) (dropweights_shift_alarm{job="dropweights"}) == 1
            and on (job, model, version) dropweights_model_info{job="dropweights"}
            unless on (job, model, version, scanner) dropweights_shift_suspended{job="dropweights"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} still accepts answers for the scanner {{ $labels.scanner }}, whose population may have shifted."

      - alert: DropweightsShiftStateUnsaved
        expr: dropweights_shift_state_unsaved{job="dropweights"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use its state folder, so a restart could lift a suspension."

      - alert: DropweightsReferralDrift
        # Only for a live release without reference scores, which has no test for shift.
        # With 200 answers, 15 points are at least four binomial standard errors.
        expr: |
          abs(
            sum by (job, model, version) (increase(dropweights_decisions_total{job="dropweights", decision="refer"}[1d]))
              / (sum by (job, model, version) (increase(dropweights_decisions_total{job="dropweights"}[1d])) >= 200)
            - avg by (job, model, version) (avg_over_time(dropweights_expected_referral_ratio{job="dropweights"}[1d]))
          ) > 0.15
          and on (job, model, version) dropweights_shift_tested{job="dropweights"} == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The referral rate of {{ $labels.model }} is {{ $value | humanizePercentage }} off its calibration's.

      - alert: DropweightsUnfamiliarImages
        expr: |
          sum by (job, model, version) (increase(dropweights_referral_reasons_total{job="dropweights", reason="unfamiliar_image"}[1h]))
            / (sum by (job, model, version) (increase(dropweights_decisions_total{job="dropweights"}[1h])) >= 20)
            > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the images for {{ $labels.model }} are unfamiliar."

      - alert: DropweightsReloadFailed
        expr: increase(dropweights_reloads_total{job="dropweights", outcome="failed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused a reload, and serves what it had."

      - alert: DropweightsMixedVersions
        expr: |
          count by (job, model) (count by (job, model, version) (dropweights_model_info{job="dropweights"})) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Replicas answer with different versions of {{ $labels.model }}.
