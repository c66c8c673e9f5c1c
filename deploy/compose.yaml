# The monitoring stack and an example app, on one host. See docs/monitoring.md.
# No service requires authentication, so every port is published on loopback only.
name: provider-drift

x-example: &example
  profiles: [example]
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true

services:
  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config=/etc/collector-config.yaml]
    environment:
      COLLECTOR_HOST: 0.0.0.0
      JAEGER_ENDPOINT: jaeger:4317
    volumes:
      - ../collector-config.yaml:/etc/collector-config.yaml:ro
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    depends_on: [jaeger]

  jaeger:
    image: jaegertracing/jaeger:2.12.0
    ports: ["127.0.0.1:16686:16686"]

  prometheus:
    image: prom/prometheus:v3.16.0
    command: [--config.file=/etc/provider-drift/prometheus.yaml, --storage.tsdb.path=/prometheus]
    volumes:
      - ./prometheus:/etc/provider-drift:ro
    ports: ["127.0.0.1:9090:9090"]

  alertmanager:
    image: prom/alertmanager:v0.35.1
    command:
      - --config.file=/etc/provider-drift/alertmanager.yaml
      - --storage.path=/alertmanager
      - --cluster.listen-address= # one instance, so no gossip listener
    volumes:
      - ./alertmanager:/etc/provider-drift:ro
    ports: ["127.0.0.1:9093:9093"]

  # The history that all workers share. It is a cache: losing it costs only the causes of the next calls.
  valkey:
    image: valkey/valkey:9.1.0
    command: [valkey-server, --maxmemory, 256mb, --maxmemory-policy, allkeys-lru, --save, "", --appendonly, "no"]
    # Not 6379, which a local Redis may use.
    ports: ["127.0.0.1:16379:6379"]

  grafana:
    image: grafana/grafana:12.3.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/provider-drift.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/provider-drift.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/provider-drift.yaml:ro
      - ./grafana/dashboard.json:/etc/dashboards/provider-drift.json:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

  gateway:
    <<: *example
    command: [python, -m, provider_drift.simulator, --host=0.0.0.0, --port=8400, --time-scale=1]

  app:
    <<: *example
    command: [gunicorn, "--bind=0.0.0.0:8000", --workers=2, "web_app:app"]
    environment:
      GATEWAY_URL: http://gateway:8400/api/v1
      PIN: ${PIN:-}
      PROVIDER_DRIFT_HISTORY_STORE: redis://valkey:6379
      OTEL_RESOURCE_ATTRIBUTES: service.version=${VERSION:-1}
      OTEL_SERVICE_NAME: simulated-support-bot
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
      OTEL_METRIC_EXPORT_INTERVAL: "15000"
    depends_on: [collector, gateway, valkey]

  traffic:
    <<: *example
    command: [python, web_app_traffic.py, "--url=http://app:8000/chat"]
    # It exits on the first failed call, for example while the app is starting.
    restart: on-failure
    depends_on: [app]

  webhook:
    <<: *example
    command: [python, web_app_webhook.py, --host=0.0.0.0, --port=8080]
