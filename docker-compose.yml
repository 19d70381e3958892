# Collector, Jaeger, Tempo, Prometheus and Grafana, reachable from this machine only.
#
#   docker compose up -d                                   Grafana: http://localhost:3000
#   docker compose --profile demo up -d                    the same, with demo traffic
#   COLLECTOR_CONFIG=production docker compose up -d       strips content and samples traces
#
# Then set OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 for your agents. See docs/stack.md.
name: wakeline

x-probe: &probe
  interval: 5s
  timeout: 3s
  retries: 24

services:
  # New volumes belong to root, and these two images run as user 10001.
  volumes:
    image: busybox:1.37.0
    command: [chown, "10001:10001", /collector, /jaeger]
    network_mode: none
    volumes:
      - collector:/collector
      - jaeger:/jaeger

  # The image holds the Collector alone, so nothing in it could run a health check.
  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    restart: unless-stopped
    command:
      - --config=/etc/wakeline/collector.yaml
      - --config=/etc/wakeline/${COLLECTOR_CONFIG:-collector}.yaml
    logging:
      driver: local # rotates, which matters as the agents' logs are printed here
    environment:
      SAMPLE_PERCENT: ${SAMPLE_PERCENT:-10}
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
      - 127.0.0.1:13133:13133
    volumes:
      - ./collector-config:/etc/wakeline:ro
      - collector:/var/lib/otelcol
    depends_on:
      volumes: {condition: service_completed_successfully}

  jaeger:
    image: jaegertracing/jaeger:2.20.0
    restart: unless-stopped
    command: [--config=/etc/wakeline/jaeger.yaml]
    environment:
      OTEL_TRACES_SAMPLER: always_off # or Jaeger traces its own queries
    ports:
      - 127.0.0.1:16686:16686
    volumes:
      - ./collector-config:/etc/wakeline:ro
      - jaeger:/var/lib/jaeger
    depends_on:
      volumes: {condition: service_completed_successfully}
    healthcheck:
      <<: *probe
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:16686/api/v3/services"]

  tempo:
    image: grafana/tempo:3.0.3
    restart: unless-stopped
    command: [-target=all, -config.file=/etc/wakeline/tempo.yaml]
    ports:
      - 127.0.0.1:3200:3200
    volumes:
      - ./collector-config:/etc/wakeline:ro
      - tempo:/var/tempo
    healthcheck:
      <<: *probe
      test: [CMD, /tempo, -health]

  prometheus:
    image: prom/prometheus:v3.14.0
    restart: unless-stopped
    command:
      - --config.file=/etc/wakeline/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --web.enable-otlp-receiver
      - --enable-feature=exemplar-storage
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./collector-config:/etc/wakeline:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *probe
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:13.2.0
    restart: unless-stopped
    environment:
      # No login. Editor is the least role that opens Explore, where the links to traces lead.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/wakeline/dashboards/overview.json
      GF_PLUGINS_PREINSTALL_AUTO_UPDATE: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./collector-config/grafana/datasources.yaml:/etc/grafana/provisioning/datasources/wakeline.yaml:ro
      - ./collector-config/grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/wakeline.yaml:ro
      - ./grafana-dashboards:/etc/wakeline/dashboards:ro
      - grafana:/var/lib/grafana
    healthcheck:
      <<: *probe
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:3000/api/health"]

  demo:
    image: python:3.13-slim
    profiles: [demo]
    init: true
    working_dir: /tmp
    command:
      - sh
      - -c
      - pip install --quiet --root-user-action=ignore "/wakeline[demo]" && exec python /wakeline/examples/traffic.py
    environment:
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
      OTEL_METRIC_EXPORT_INTERVAL: "15000"
    volumes:
      - ./pyproject.toml:/wakeline/pyproject.toml:ro
      - ./README.md:/wakeline/README.md:ro
      - ./src:/wakeline/src:ro
      - ./examples:/wakeline/examples:ro
    depends_on: [collector]

volumes:
  collector:
  jaeger:
  tempo:
  prometheus:
  grafana:
