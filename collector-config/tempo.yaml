# Tempo 3 in one process, keeping its default 14 days of traces on disk.

stream_over_http_enabled: true

server:
  http_listen_port: 3200

distributor:
  max_attribute_bytes: 0 # the default, 2048, would cut captured messages in the middle of their JSON
  receivers:
    otlp:
      protocols:
        grpc:
          endpoint: 0.0.0.0:4317
          max_recv_msg_size_mib: 20

storage:
  trace:
    backend: local
    wal:
      path: /var/tempo/wal
    local:
      path: /var/tempo/blocks

overrides:
  defaults:
    global:
      max_bytes_per_trace: 50000000 # a long run with content passes the default, 5 MB

usage_report:
  reporting_enabled: false
