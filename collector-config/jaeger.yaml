# Jaeger in one process, keeping 14 days of traces on disk.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC_ADDRESS:-0.0.0.0:4317}
        max_recv_msg_size_mib: 20

exporters:
  jaeger_storage_exporter:
    trace_storage: disk

extensions:
  jaeger_storage:
    backends:
      disk:
        badger:
          ephemeral: false
          directories:
            keys: ${env:DATA_DIRECTORY:-/var/lib/jaeger}/keys
            values: ${env:DATA_DIRECTORY:-/var/lib/jaeger}/values
          ttl:
            spans: 336h
  jaeger_query:
    storage:
      traces: disk
    http:
      endpoint: ${env:QUERY_HTTP_ADDRESS:-0.0.0.0:16686}
    grpc:
      endpoint: ${env:QUERY_GRPC_ADDRESS:-127.0.0.1:16685}

service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    # With no batching here, Jaeger acknowledges a span only once it is stored.
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics:
      level: none
