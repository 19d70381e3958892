# promtool test rules alerts.test.yaml
#
# Each rule is shown firing and staying quiet. A value stands for a minute, and `_` for a minute
# with no sample, so a short script is a single value.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: cost counts one-shot scripts, and only the last hour of a long process
    input_series:
      - {series: 'wakeline_cost_total{service_name="shop", instance="script-1"}', values: _x70 6}
      - {series: 'wakeline_cost_total{service_name="shop", instance="script-2"}', values: _x80 5.5}
      - {series: 'wakeline_cost_total{service_name="steady", instance="server"}', values: 0+0.1x200}
    alert_rule_test:
      - {alertname: WakelineCostBurn, eval_time: 75m}
      - alertname: WakelineCostBurn
        eval_time: 120m
        exp_alerts:
          - exp_labels: {severity: critical, service_name: shop}
            exp_annotations: {summary: shop spent $11.50 in the last hour.}
      - {alertname: WakelineCostBurn, eval_time: 135m}

  - name: a process that slept for hours is not charged again
    input_series:
      - {series: 'wakeline_cost_total{service_name="laptop", instance="a"}', values: 50 _x300 51}
    alert_rule_test:
      - {alertname: WakelineCostBurn, eval_time: 305m}

  - name: the error rate needs several failures, and leaves blocked runs out
    input_series:
      - series: 'wakeline_runs_total{service_name="shop", gen_ai_agent_name="support", wakeline_status="failed"}'
        values: 0 1 2 2 2 2 3x30
      - series: 'wakeline_runs_total{service_name="shop", gen_ai_agent_name="support", wakeline_status="completed"}'
        values: 3x36
      - series: 'wakeline_runs_total{service_name="shop", gen_ai_agent_name="support", wakeline_status="blocked"}'
        values: 100x36
      - series: 'wakeline_runs_total{service_name="shop", gen_ai_agent_name="busy", wakeline_status="failed"}'
        values: 0+1x36
      - series: 'wakeline_runs_total{service_name="shop", gen_ai_agent_name="busy", wakeline_status="completed"}'
        values: 0+20x36
    alert_rule_test:
      - {alertname: WakelineErrorRate, eval_time: 5m}
      - alertname: WakelineErrorRate
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, service_name: shop, gen_ai_agent_name: support}
            exp_annotations: {summary: support in shop failed 50% of its runs in the last 15 minutes.}
      - {alertname: WakelineErrorRate, eval_time: 30m}

  - name: trust is that of the newest run, though an idle process still reports an older one
    input_series:
      - {series: 'wakeline_trust{service_name="shop", gen_ai_agent_name="support", instance="idle"}', values: 0.9x60}
      - {series: 'wakeline_trust_timestamp_seconds{service_name="shop", gen_ai_agent_name="support", instance="idle"}', values: 0x60}
      - {series: 'wakeline_trust{service_name="shop", gen_ai_agent_name="support", instance="b"}', values: _x10 0.6}
      - {series: 'wakeline_trust_timestamp_seconds{service_name="shop", gen_ai_agent_name="support", instance="b"}', values: _x10 600}
      - {series: 'wakeline_trust{service_name="shop", gen_ai_agent_name="support", instance="c"}', values: _x40 0.8}
      - {series: 'wakeline_trust_timestamp_seconds{service_name="shop", gen_ai_agent_name="support", instance="c"}', values: _x40 2400}
    alert_rule_test:
      - {alertname: WakelineTrustFalling, eval_time: 5m}
      - alertname: WakelineTrustFalling
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, service_name: shop, gen_ai_agent_name: support}
            exp_annotations: {summary: Trust in support in shop is 0.30 below its best of the last day.}
      - {alertname: WakelineTrustFalling, eval_time: 45m}

  - name: an approval outlives the script that asked, until a later one finds it decided
    input_series:
      - series: 'wakeline_approvals_oldest_timestamp_seconds{service_name="shop", gen_ai_agent_name="support", instance="asked"}'
        values: _ 60
      - {series: 'wakeline_approvals_read_timestamp_seconds{service_name="shop", instance="asked"}', values: _ 60}
      - {series: 'wakeline_approvals_read_timestamp_seconds{service_name="shop", instance="later"}', values: _x50 3000}
      # A server that saw its request decided reports 0.
      - series: 'wakeline_approvals_oldest_timestamp_seconds{service_name="api", gen_ai_agent_name="support", instance="server"}'
        values: _ 60x5 0x60
      - {series: 'wakeline_approvals_read_timestamp_seconds{service_name="api", instance="server"}', values: 0+60x60}
    alert_rule_test:
      - {alertname: WakelineApprovalWaiting, eval_time: 20m}
      - alertname: WakelineApprovalWaiting
        eval_time: 41m
        exp_alerts:
          - exp_labels: {severity: warning, service_name: shop, gen_ai_agent_name: support}
            exp_annotations: {summary: support in shop has waited 40m 0s for an approval.}
      - {alertname: WakelineApprovalWaiting, eval_time: 51m}

  - name: wakeline's drops
    input_series:
      - {series: 'wakeline_dropped_total{service_name="shop", wakeline_signal="spans"}', values: _x5 7x40}
    alert_rule_test:
      - alertname: WakelineTelemetryDropped
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, service_name: shop, wakeline_signal: spans}
            exp_annotations: {summary: shop dropped 7 spans in the last 15 minutes.}
      - {alertname: WakelineTelemetryDropped, eval_time: 25m}

  - name: the Collector's queue fills, overflows, and then the Collector dies
    input_series:
      - {series: 'otelcol_exporter_queue_size{exporter="otlp_grpc/tempo"}', values: 0+10x10 100x30}
      - {series: 'otelcol_exporter_queue_capacity{exporter="otlp_grpc/tempo"}', values: 100x41}
      - {series: 'otelcol_exporter_enqueue_failed_spans{exporter="otlp_grpc/tempo"}', values: _x11 40x30}
      - {series: 'otelcol_exporter_send_failed_spans{exporter="otlp_grpc/tempo"}', values: 0x41}
      - {series: 'up{job="collector"}', values: 1x41 0x5}
    alert_rule_test:
      - {alertname: WakelineCollectorQueueFilling, eval_time: 5m}
      - alertname: WakelineCollectorQueueFilling
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, exporter: otlp_grpc/tempo}
            exp_annotations: {summary: The queue for otlp_grpc/tempo is 90% full.}
      - {alertname: WakelineCollectorLosingData, eval_time: 9m}
      - alertname: WakelineCollectorLosingData
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, exporter: otlp_grpc/tempo}
            exp_annotations:
              summary: The Collector refused or dropped 40 items in the last 15 minutes at otlp_grpc/tempo.
      - {alertname: WakelineCollectorLosingData, eval_time: 30m}
      - {alertname: WakelineCollectorDown, eval_time: 43m}
      - alertname: WakelineCollectorDown
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical, job: collector}
            exp_annotations: {summary: The Collector does not answer.}
