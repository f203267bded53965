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
