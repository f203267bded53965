# The thresholds are starting points. docs/deployment.md says what to do about each alert.
groups:
  - name: clickrate-service
    rules:
      - alert: ClickrateDown
        expr: up{job="clickrate"} == 0 or absent(up{job="clickrate"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A server cannot be scraped, or none is found.

      - alert: ClickrateNoModel
        expr: clickrate_workers unless on (job, instance) clickrate_model_info{role="live"}
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has no version to serve."

      - alert: ClickrateSlow
        expr: histogram_quantile(0.99, sum by (job, route, le) (rate(clickrate_request_duration_seconds_bucket[5m]))) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The p99 latency of {{ $labels.route }} is above 50 ms.

      - alert: ClickrateErrors
        expr: |
          sum by (job) (rate(clickrate_requests_total{status="500"}[5m]))
            / sum by (job) (rate(clickrate_requests_total[5m])) > 0.001
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail with 500."

      # 499 is a caller that hung up, not a refusal.
      - alert: ClickrateRefusals
        expr: |
          sum by (job) (rate(clickrate_requests_total{status=~"4..", status!="499"}[5m]))
            / sum by (job) (rate(clickrate_requests_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are refused with 4xx."

      - alert: ClickrateShedding
        expr: |
          sum by (job) (rate(clickrate_shed_requests_total[5m]))
            / sum by (job) (rate(clickrate_requests_total[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are shed with 503."

  - name: clickrate-model
    rules:
      # Not the count of failures: this holds for as long as the fault does, and ends with it.
      - alert: ClickrateReloadFailing
        expr: max_over_time(clickrate_model_out_of_date[1m]) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot load a version that should be serving."

      - alert: ClickrateModelStale
        expr: max by (job, version) (clickrate_model_age_seconds{role="live"}) > 3 * 86400
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The live version, {{ $labels.version }}, is over 3 days old.

      - record: clickrate:field_values:increase30m
        expr: sum by (job, version, field, state) (increase(clickrate_field_values_total[30m]))

      # Against the version's own validation rows, since some fields are always full of new ids.
      - record: clickrate:field_ratio:excess30m
        expr: |
          clickrate:field_values:increase30m
            / ignoring (state) group_left () (sum without (state) (clickrate:field_values:increase30m) >= 1000)
          - max by (job, version, field, state) (clickrate_validation_field_ratio)

      - alert: ClickrateUnseenValues
        expr: clickrate:field_ratio:excess30m{state="unseen"} > 0.2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Unseen values of {{ $labels.field }} are over 20 points more common than in validation.

      - alert: ClickrateMissingValues
        expr: clickrate:field_ratio:excess30m{state="missing"} > 0.2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Missing values of {{ $labels.field }} are over 20 points more common than in validation.

      - alert: ClickrateUnknownKeys
        expr: |
          sum by (job, table) (increase(clickrate_table_keys_total{state="unknown"}[30m]))
            / (sum by (job, table) (increase(clickrate_table_keys_total{state!="missing"}[30m])) >= 1000) > 0.2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the keys that requests bring are not in the table of {{ $labels.table }}."

      - record: clickrate:score:relative_mean30m
        expr: |
          sum by (job, version) (increase(clickrate_score_sum[30m]))
            / (sum by (job, version) (increase(clickrate_score_count[30m])) >= 1000)
            / max by (job, version) (clickrate_validation_mean_score)

      - alert: ClickrateScoreDrift
        expr: clickrate:score:relative_mean30m > 1.5 or clickrate:score:relative_mean30m < 1 / 1.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The mean score of {{ $labels.version }} is {{ $value | printf "%.2f" }} times its validation mean.

  # These stay silent without --log-dir, and the last three without a learner.
  - name: clickrate-loop
    rules:
      - alert: ClickrateLogDropping
        expr: sum by (job, instance, reason) (increase(clickrate_log_dropped_requests_total[5m])) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} scores requests that it cannot log ({{ $labels.reason }})."

      # What the last 15 minutes' requests would bring, at the last day's feedback a request.
      - record: clickrate:feedback_rows:expected15m
        expr: |
          sum by (job, kind) (increase(clickrate_feedback_rows_total[1d]))
            / on (job) group_left () sum by (job) (increase(clickrate_log_requests_total[1d]))
            * on (job) group_left () sum by (job) (increase(clickrate_log_requests_total[15m]))

      - alert: ClickrateFeedbackStalled
        expr: |
          sum by (job, kind) (increase(clickrate_feedback_rows_total[15m]))
            < (clickrate:feedback_rows:expected15m >= 50) / 4
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Feedback on what was {{ $labels.kind }} has fallen to under a quarter of the usual.

      - alert: ClickrateStreamStalled
        expr: max by (job) (clickrate_learner_stream_stalled) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The learner passes over rows, as their feedback is missing or broken.

      - alert: ClickrateLearnerStalled
        expr: |
          min by (job) (clickrate_learner_turn_age_seconds)
            > 3 * (max by (job) (clickrate_learner_every_seconds) > 0) + 600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The learner has missed its last three turns.

      - alert: ClickrateLearnerRefused
        expr: max by (job) (clickrate_learner_refused) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The gate has refused the learner's models for an hour.
