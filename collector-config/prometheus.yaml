# wakeline's metrics are pushed here by the Collector. Only the Collector's own are scraped.

global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: collector
    static_configs:
      - targets: ["collector:8888"]

otlp:
  promote_resource_attributes: [service.name] # the dashboards' service_name label
  promote_scope_metadata: true # tells wakeline's gen_ai metrics from a framework's

storage:
  tsdb:
    # Lets in what waited in the Collector's queue while Prometheus was down.
    out_of_order_time_window: 12h
