# Tempo 3 in one process, keeping its default 14 days of traces on disk.

stream_over_http_enabled: true

server:
  http_listen_port: 3200
  # Tempo's parts pass batches and whole traces to each other. The default is 16 MiB.
  grpc_server_max_recv_msg_size: 67108864
  grpc_server_max_send_msg_size: 67108864

distributor:
  max_attribute_bytes: 0 # the default, 2048, would cut captured messages in the middle of their JSON
  receivers:
    otlp:
      protocols:
        grpc:
          endpoint: 0.0.0.0:4317
          max_recv_msg_size_mib: 20

querier:
  frontend_worker:
    grpc_client_config:
      max_send_msg_size: 67108864

# By default, a search misses spans that are over 2 minutes old when they arrive. Those from an
# outbox or the Collector's queue can be days old, and a long run's own span began long ago.
live_store:
  wal:
    ingestion_time_range_slack: 336h

storage:
  trace:
    backend: local
    wal:
      path: /var/tempo/wal
      ingestion_time_range_slack: 336h
    local:
      path: /var/tempo/blocks

overrides:
  defaults:
    ingestion:
      burst_size_bytes: 67108864 # a batch that is larger would never be taken
    global:
      max_bytes_per_trace: 50000000 # a long run with content passes the default, 5 MB

usage_report:
  reporting_enabled: false
