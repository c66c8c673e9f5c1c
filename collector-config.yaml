# Receives OTLP, exports traces to Jaeger and exposes metrics to Prometheus. For otelcol-contrib 0.165.
#
#   COLLECTOR_HOST    the address to listen on. Loopback by default; 0.0.0.0 in a container.
#   JAEGER_ENDPOINT   Jaeger's OTLP gRPC address. Not port 4317 of this host: that is the Collector.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:4317
      http:
        endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 512
  batch:
  # Drops the app's other spans before span_metrics. Jaeger still receives all spans.
  filter/model_calls:
    trace_conditions:
      - span.attributes["provider_drift.cache.outcome"] == nil and span.attributes["provider_drift.upstream"] == nil
  # Adds the gauge provider_drift_start_time_seconds: when each process, or span_metrics, first counted a call.
  # Without it, the earlier totals of a process that is first scraped late would count as recent.
  transform/start_time:
    metric_statements:
      - statements:
          - copy_metric(name="provider_drift.start_time", description="Unix time at which the counters began.", unit="s") where IsMatch(metric.name, "^provider_drift[.](span[.])?calls$")
      - conditions:
          - metric.name == "provider_drift.start_time"
        statements:
          - convert_sum_to_gauge() where metric.type == METRIC_DATA_TYPE_SUM
      - conditions:
          - metric.name == "provider_drift.start_time"
        statements:
          - set(datapoint.value_int, datapoint.start_time_unix_nano / 1000000000)
          - set(datapoint.start_time_unix_nano, 0)
      - conditions:
          - metric.name == "provider_drift.start_time"
        statements:
          - aggregate_on_attributes("min", ["service.instance.id", "collector.instance.id"])

connectors:
  # Counts spans as provider_drift_span_calls_total, for apps that send only traces.
  span_metrics:
    namespace: provider_drift.span
    dimensions:
      - name: gen_ai.request.model
      - name: server.address
      - name: server.port
      - name: provider_drift.upstream
      - name: provider_drift.cache.outcome
      - name: error.type
    histogram:
      disable: true
    metrics_flush_interval: 15s
    # One set of series per service version, regardless of worker restarts. They never expire:
    # a series recreated with its previous value would show no increase.
    resource_metrics_key_attributes: [service.namespace, service.name, service.version]
    aggregation_cardinality_limit: 10000
    # Prometheus takes `job` from the resource.
    add_resource_attributes: true

exporters:
  otlp_grpc/jaeger:
    endpoint: ${env:JAEGER_ENDPOINT:-127.0.0.1:14317}
    tls:
      insecure: true
  prometheus:
    endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:8889
    # The metric name format that the rules and the dashboard use.
    translation_strategy: UnderscoreEscapingWithSuffixes
    without_scope_info: true
    # The label service_version, by which the dashboard and `provider-drift report` compare deploys.
    resource_constant_labels:
      included: [service.version]

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlp_grpc/jaeger]
    traces/span_metrics:
      receivers: [otlp]
      processors: [memory_limiter, filter/model_calls]
      exporters: [span_metrics]
    metrics:
      receivers: [otlp, span_metrics]
      processors: [memory_limiter, transform/start_time, batch]
      exporters: [prometheus]
