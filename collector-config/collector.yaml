# The default pipeline: every trace to Jaeger and Tempo, every metric to Prometheus, and
# logs to the Collector's own output.
# Each address and path can be set from the environment; the defaults fit docker-compose.yml.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC_ADDRESS:-0.0.0.0:4317}
        max_recv_msg_size_mib: 20 # as much as the HTTP receiver takes
      http:
        endpoint: ${env:OTLP_HTTP_ADDRESS:-0.0.0.0:4318}

processors:
  # Past the limit senders are told to retry, so nothing is lost.
  memory_limiter:
    check_interval: 1s
    limit_mib: 1024
    spike_limit_mib: 256
  # Jaeger refuses a span with a value that it cannot index. wakeline cuts its own to this many
  # bytes, and keeps their JSON valid; this is for the spans that other exporters send.
  transform/truncate:
    error_mode: ignore
    trace_statements:
      - context: resource
        statements: ["truncate_all(resource.attributes, 60000)"]
      - context: span
        statements: ["truncate_all(span.attributes, 60000)"]
      - context: spanevent
        statements: ["truncate_all(spanevent.attributes, 60000)"]

# Batches are made from the queue on disk, and not by the batch processor, which would hold
# acknowledged spans in memory. Each back end has its own queue, so one can be down alone.
exporters:
  otlp_grpc/jaeger:
    endpoint: ${env:JAEGER_ADDRESS:-jaeger:4317}
    tls: {insecure: true}
    retry_on_failure: &until_delivered
      initial_interval: 1s
      max_interval: 10s
      max_elapsed_time: 0
    sending_queue: &trace_queue
      storage: file_storage
      sizer: bytes
      queue_size: 1073741824 # 1 GiB
      batch:
        sizer: bytes
        flush_timeout: 200ms
        min_size: 1048576
        max_size: 16777216 # both back ends are set to take 20 MiB
  otlp_grpc/tempo:
    endpoint: ${env:TEMPO_ADDRESS:-tempo:4317}
    tls: {insecure: true}
    retry_on_failure: *until_delivered
    sending_queue: *trace_queue
  # In order and not batched: Prometheus refuses a whole request for one sample that it cannot take.
  otlp_http/prometheus:
    endpoint: http://${env:PROMETHEUS_ADDRESS:-prometheus:9090}/api/v1/otlp
    retry_on_failure: *until_delivered
    sending_queue:
      storage: file_storage
      sizer: bytes
      queue_size: 268435456 # 256 MiB
      num_consumers: 1
  debug/logs:
    verbosity: normal

extensions:
  file_storage:
    directory: ${env:QUEUE_DIRECTORY:-/var/lib/otelcol}
    compaction:
      directory: ${env:QUEUE_DIRECTORY:-/var/lib/otelcol}
      on_rebound: true
  health_check:
    endpoint: ${env:HEALTH_ADDRESS:-0.0.0.0:13133}

service:
  extensions: [file_storage, health_check]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, transform/truncate]
      exporters: [otlp_grpc/jaeger, otlp_grpc/tempo]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/prometheus]
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [debug/logs]
  telemetry:
    # Prometheus scrapes these to see what the Collector itself loses.
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:OWN_METRICS_HOST:-0.0.0.0}
                port: ${env:OWN_METRICS_PORT:-8888}
                without_type_suffix: true
                without_units: true
