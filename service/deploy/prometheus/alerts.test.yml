# promtool test rules alerts.test.yml
# Each case has a series that should fire and, as another job or label, one that should not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a server that stays away is down, and one that restarts is not
    interval: 1m
    input_series:
      - { series: 'up{job="clickrate", instance="a"}', values: 1 0 0 0 0 }
      - { series: 'up{job="clickrate", instance="b"}', values: 1 1 1 0 0 }
    alert_rule_test:
      - alertname: ClickrateDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, job: clickrate, instance: a }
            exp_annotations: { summary: "A server cannot be scraped, or none is found." }

  - name: no server at all is down
    interval: 1m
    alert_rule_test:
      - alertname: ClickrateDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, job: clickrate }
            exp_annotations: { summary: "A server cannot be scraped, or none is found." }

  - name: a server without a live version has no model
    interval: 1m
    input_series:
      - { series: 'clickrate_workers{instance="a"}', values: 1+0x10 }
      - { series: 'clickrate_workers{instance="b"}', values: 1+0x10 }
      - { series: 'clickrate_model_info{instance="b", role="live"}', values: 1+0x10 }
    alert_rule_test:
      - alertname: ClickrateNoModel
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: a has no version to serve. }

  - name: 2% of requests above 50 ms is slow, and 0.5% is not
    interval: 1m
    input_series:
      - { series: 'clickrate_request_duration_seconds_bucket{route="predict", le="0.05"}', values: 0+980x10 }
      - { series: 'clickrate_request_duration_seconds_bucket{route="predict", le="0.1"}', values: 0+1000x10 }
      - { series: 'clickrate_request_duration_seconds_bucket{route="predict", le="+Inf"}', values: 0+1000x10 }
      - { series: 'clickrate_request_duration_seconds_bucket{route="infer", le="0.05"}', values: 0+995x10 }
      - { series: 'clickrate_request_duration_seconds_bucket{route="infer", le="0.1"}', values: 0+1000x10 }
      - { series: 'clickrate_request_duration_seconds_bucket{route="infer", le="+Inf"}', values: 0+1000x10 }
    alert_rule_test:
      - alertname: ClickrateSlow
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, route: predict }
            exp_annotations: { summary: The p99 latency of predict is above 50 ms. }

  - name: errors, refusals and shedding are told apart
    interval: 1m
    input_series:
      - { series: 'clickrate_requests_total{job="broken", status="200"}', values: 0+980x15 }
      - { series: 'clickrate_requests_total{job="broken", status="500"}', values: 0+20x15 }
      - { series: 'clickrate_requests_total{job="misused", status="200"}', values: 0+900x15 }
      - { series: 'clickrate_requests_total{job="misused", status="422"}', values: 0+100x15 }
      - { series: 'clickrate_requests_total{job="busy", status="200"}', values: 0+850x15 }
      - { series: 'clickrate_requests_total{job="busy", status="499"}', values: 0+100x15 }
      - { series: 'clickrate_requests_total{job="busy", status="503"}', values: 0+50x15 }
      - { series: 'clickrate_shed_requests_total{job="busy", reason="deadline"}', values: 0+50x15 }
      - { series: 'clickrate_requests_total{job="idle", status="500"}', values: 7+0x15 }
      - { series: 'clickrate_shed_requests_total{job="idle", reason="full"}', values: 7+0x15 }
    alert_rule_test:
      - alertname: ClickrateErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, job: broken }
            exp_annotations: { summary: 2% of requests fail with 500. }
      - alertname: ClickrateRefusals
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: misused }
            exp_annotations: { summary: 10% of requests are refused with 4xx. }
      - alertname: ClickrateShedding
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, job: busy }
            exp_annotations: { summary: 5% of requests are shed with 503. }

  - name: a reload that goes on failing fires, and a copy that finishes does not
    interval: 1m
    input_series:
      - { series: 'clickrate_model_out_of_date{instance="a"}', values: 0 1+0x10 }
      - { series: 'clickrate_model_out_of_date{instance="b"}', values: 0 1 1 0+0x8 }
    alert_rule_test:
      - alertname: ClickrateReloadFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: a cannot load a version that should be serving. }

  - name: a live version is stale after three days, and a canary never
    interval: 1m
    input_series:
      - { series: 'clickrate_model_age_seconds{version="old", role="live"}', values: 260000+60x20 }
      - { series: 'clickrate_model_age_seconds{version="new", role="live"}', values: 250000+60x20 }
      - { series: 'clickrate_model_age_seconds{version="trial", role="canary"}', values: 900000+60x20 }
    alert_rule_test:
      - alertname: ClickrateModelStale
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, version: old }
            exp_annotations: { summary: "The live version, old, is over 3 days old." }

  - name: values drift against validation, given enough of them
    interval: 1m
    input_series:
      - { series: 'clickrate_field_values_total{field="ad", state="known"}', values: 0+500x30 }
      - { series: 'clickrate_field_values_total{field="ad", state="unseen"}', values: 0+500x30 }
      - { series: 'clickrate_validation_field_ratio{field="ad", state="unseen"}', values: 0.05+0x30 }
      - { series: 'clickrate_field_values_total{field="user", state="known"}', values: 0+500x30 }
      - { series: 'clickrate_field_values_total{field="user", state="unseen"}', values: 0+500x30 }
      - { series: 'clickrate_validation_field_ratio{field="user", state="unseen"}', values: 0.45+0x30 }
      - { series: 'clickrate_field_values_total{field="quiet", state="unseen"}', values: 0+5x30 }
      - { series: 'clickrate_validation_field_ratio{field="quiet", state="unseen"}', values: 0+0x30 }
      - { series: 'clickrate_field_values_total{field="price", state="missing"}', values: 0+1000x30 }
      - { series: 'clickrate_validation_field_ratio{field="price", state="missing"}', values: 0.03+0x30 }
    alert_rule_test:
      - alertname: ClickrateUnseenValues
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, field: ad, state: unseen }
            exp_annotations: { summary: Unseen values of ad are over 20 points more common than in validation. }
      - alertname: ClickrateMissingValues
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, field: price, state: missing }
            exp_annotations: { summary: Missing values of price are over 20 points more common than in validation. }

  - name: scores drift in either direction
    interval: 1m
    input_series:
      - { series: 'clickrate_score_count{version="high"}', values: 0+1000x30 }
      - { series: 'clickrate_score_sum{version="high"}', values: 0+200x30 }
      - { series: 'clickrate_validation_mean_score{version="high"}', values: 0.1+0x30 }
      - { series: 'clickrate_score_count{version="low"}', values: 0+1000x30 }
      - { series: 'clickrate_score_sum{version="low"}', values: 0+50x30 }
      - { series: 'clickrate_validation_mean_score{version="low"}', values: 0.1+0x30 }
      - { series: 'clickrate_score_count{version="steady"}', values: 0+1000x30 }
      - { series: 'clickrate_score_sum{version="steady"}', values: 0+120x30 }
      - { series: 'clickrate_validation_mean_score{version="steady"}', values: 0.1+0x30 }
    alert_rule_test:
      - alertname: ClickrateScoreDrift
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, version: high }
            exp_annotations: { summary: The mean score of high is 2.00 times its validation mean. }
          - exp_labels: { severity: warning, version: low }
            exp_annotations: { summary: The mean score of low is 0.50 times its validation mean. }

  - name: any dropped request is told
    interval: 1m
    input_series:
      - { series: 'clickrate_log_dropped_requests_total{instance="a", reason="disk"}', values: 0x5 1+1x5 }
      - { series: 'clickrate_log_dropped_requests_total{instance="b", reason="disk"}', values: 7x11 }
    alert_rule_test:
      - alertname: ClickrateLogDropping
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, reason: disk }
            exp_annotations: { summary: a scores requests that it cannot log (disk). }

  - name: clicks that stop while requests go on have stalled, and those that stop with the requests have not
    interval: 1m
    input_series:
      - { series: 'clickrate_log_requests_total{job="a"}', values: 0+100x90 }
      - { series: 'clickrate_feedback_rows_total{job="a", kind="shown"}', values: 0+500x90 }
      - { series: 'clickrate_feedback_rows_total{job="a", kind="clicked"}', values: 0+20x60 1200x29 }
      - { series: 'clickrate_log_requests_total{job="b"}', values: 0+100x60 6000x29 }
      - { series: 'clickrate_feedback_rows_total{job="b", kind="clicked"}', values: 0+20x60 1200x29 }
    alert_rule_test:
      - alertname: ClickrateFeedbackStalled
        eval_time: 85m
        exp_alerts:
          - exp_labels: { severity: critical, job: a, kind: clicked }
            exp_annotations: { summary: Feedback on what was clicked has fallen to under a quarter of the usual. }

  - name: a learner that skips rows or is refused for long is told, and one that recovers is not
    interval: 1m
    input_series:
      - { series: 'clickrate_learner_stream_stalled{job="a"}', values: 1x70 }
      - { series: 'clickrate_learner_stream_stalled{job="b"}', values: 1x60 0x9 }
      - { series: 'clickrate_learner_refused{job="a"}', values: 1x70 }
      - { series: 'clickrate_learner_refused{job="b"}', values: 0x30 1x39 }
    alert_rule_test:
      - alertname: ClickrateStreamStalled
        eval_time: 65m
        exp_alerts:
          - exp_labels: { severity: warning, job: a }
            exp_annotations: { summary: "The learner passes over rows, as their feedback is missing or broken." }
      - alertname: ClickrateLearnerRefused
        eval_time: 65m
        exp_alerts:
          - exp_labels: { severity: warning, job: a }
            exp_annotations: { summary: The gate has refused the learner's models for an hour. }

  - name: a learner that takes no turns has stalled, unless they are rare or it ran once
    interval: 1m
    input_series:
      - { series: 'clickrate_learner_turn_age_seconds{job="a"}', values: 0+60x40 }
      - { series: 'clickrate_learner_every_seconds{job="a"}', values: 300x40 }
      - { series: 'clickrate_learner_turn_age_seconds{job="b"}', values: 0+60x40 }
      - { series: 'clickrate_learner_every_seconds{job="b"}', values: 3600x40 }
      - { series: 'clickrate_learner_turn_age_seconds{job="c"}', values: 0+60x40 }
      - { series: 'clickrate_learner_every_seconds{job="c"}', values: 0x40 }
    alert_rule_test:
      - alertname: ClickrateLearnerStalled
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, job: a }
            exp_annotations: { summary: The learner has missed its last three turns. }

  - name: a table that lacks many keys is told, and one that lacks a few is not
    interval: 1m
    input_series:
      - { series: 'clickrate_table_keys_total{table="ad_id", state="known"}', values: 0+60x60 }
      - { series: 'clickrate_table_keys_total{table="ad_id", state="unknown"}', values: 0+40x60 }
      - { series: 'clickrate_table_keys_total{table="user_id", state="known"}', values: 0+95x60 }
      - { series: 'clickrate_table_keys_total{table="user_id", state="unknown"}', values: 0+5x60 }
    alert_rule_test:
      - alertname: ClickrateUnknownKeys
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: warning, table: ad_id }
            exp_annotations: { summary: 40% of the keys that requests bring are not in the table of ad_id. }
