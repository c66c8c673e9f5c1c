# A model is one (job, server_address, server_port, gen_ai_request_model).
# A rule returns no sample when its value is unknown. docs/monitoring.md describes each one.
groups:
  # One group, so that the rules are evaluated in order and can use earlier results.
  - name: provider-drift
    rules:
      # Processes whose totals at the start of the window are unknown: those that are older than the
      # window but were never scraped before it, and all of them if scrapes were failing at its start.
      # The additional five minutes allow for export and scrape delays. For span metrics, the process is
      # the Collector.
      - record: instance:provider_drift_without_baseline:15m
        expr: |
          group by (job, instance, service_instance_id, collector_instance_id) (
            (
              min_over_time(provider_drift_start_time_seconds[15m]) < time() - 20 * 60
              or min_over_time(provider_drift_upstream_last_seen_seconds[15m]) < time() - 20 * 60
            )
            unless on (job, instance, service_instance_id, collector_instance_id)
            last_over_time({__name__=~"provider_drift_(span_)?calls_total"}[1h] offset 15m)
            or (
              group by (job, instance, service_instance_id, collector_instance_id) (
                last_over_time({__name__=~"provider_drift_(span_)?calls_total"}[1h] offset 15m)
              )
              and on () (
                group(up{job="collector"}) unless group(max_over_time(up{job="collector"}[5m] offset 15m) == 1)
              )
            )
          )

      # Each counter's increase in the window, over all workers: counter="calls", "cost" and so on.
      # increase() would omit the first sample of a series, often the only call that an upstream
      # served. Here a series that is new, or was reset, counts in full. A process without a
      # baseline counts from its first sample in the window.
      - record: upstream:provider_drift_gain:15m
        expr: |
          sum without (instance, service_instance_id, collector_instance_id) (
            (
              (
                label_replace(
                  last_over_time({__name__=~"provider_drift_.+_(total|sum|count)"}[15m]),
                  "counter", "$1", "__name__", "provider_drift_(.+?)(_total)?"
                )
                - label_replace(
                  last_over_time({__name__=~"provider_drift_.+_(total|sum|count)"}[1h] offset 15m),
                  "counter", "$1", "__name__", "provider_drift_(.+?)(_total)?"
                )
              ) >= 0
              or label_replace(
                last_over_time({__name__=~"provider_drift_.+_(total|sum|count)"}[15m]),
                "counter", "$1", "__name__", "provider_drift_(.+?)(_total)?"
              )
            )
            unless on (job, instance, service_instance_id, collector_instance_id) instance:provider_drift_without_baseline:15m
            or (
              label_replace(
                last_over_time({__name__=~"provider_drift_.+_(total|sum|count)"}[15m]),
                "counter", "$1", "__name__", "provider_drift_(.+?)(_total)?"
              )
              - min_over_time(
                label_replace(
                  {__name__=~"provider_drift_.+_(total|sum|count)"},
                  "counter", "$1", "__name__", "provider_drift_(.+?)(_total)?"
                )[15m:1m]
              )
              and on (job, instance, service_instance_id, collector_instance_id) instance:provider_drift_without_baseline:15m
            )
          ) > 0

      # Drift. _OTHER aggregates an unknown number of upstreams, so it is excluded.
      # A worker's own clock is used only while it has no baseline.
      - record: model:provider_drift_upstreams:15m
        expr: |
          count by (job, server_address, server_port, gen_ai_request_model) (
            group by (job, server_address, server_port, gen_ai_request_model, provider_drift_upstream) (
              upstream:provider_drift_gain:15m{counter="calls", provider_drift_upstream!~"|_OTHER", error_type=""}
              or (
                max_over_time(provider_drift_upstream_last_seen_seconds{provider_drift_upstream!~"|_OTHER"}[15m])
                > time() - 15 * 60
                and on (job, instance, service_instance_id, collector_instance_id) instance:provider_drift_without_baseline:15m
              )
            )
          )

      # The cache. "Measured" calls are the hits and the misses.
      # `or 0 *` yields 0 when the denominator exists and no series matches the numerator.
      - record: model:provider_drift_measured_calls:15m
        expr: |
          sum by (job, server_address, server_port, gen_ai_request_model) (
            upstream:provider_drift_gain:15m{counter="calls", provider_drift_cache_outcome=~"hit|miss"}
          )

      - record: model:provider_drift_measured_input_tokens:15m
        expr: |
          sum by (job, server_address, server_port, gen_ai_request_model) (
            upstream:provider_drift_gain:15m{counter="input_tokens", provider_drift_cache_outcome=~"hit|miss"}
          )

      - record: model:provider_drift_hits:15m
        expr: |
          sum by (job, server_address, server_port, gen_ai_request_model) (
            upstream:provider_drift_gain:15m{counter="calls", provider_drift_cache_outcome="hit"}
          )
          or 0 * model:provider_drift_measured_calls:15m

      - record: model:provider_drift_hit_rate:15m
        expr: model:provider_drift_hits:15m / model:provider_drift_measured_calls:15m

      # Baseline: the 24 hours that ended an hour ago, weighted by calls, if any window had 20 calls.
      - record: model:provider_drift_usual_hit_rate:1d
        expr: |
          sum_over_time(model:provider_drift_hits:15m[1d] offset 1h)
          / sum_over_time(model:provider_drift_measured_calls:15m[1d] offset 1h)
          and max_over_time(model:provider_drift_measured_calls:15m[1d] offset 1h) >= 20

      - record: model:provider_drift_cached_share:15m
        expr: |
          (
            sum by (job, server_address, server_port, gen_ai_request_model) (
              upstream:provider_drift_gain:15m{counter="cache_read_tokens", provider_drift_cache_outcome="hit"}
            )
            or 0 * model:provider_drift_measured_input_tokens:15m
          )
          / model:provider_drift_measured_input_tokens:15m

      - record: model:provider_drift_cacheable_calls:15m
        expr: |
          sum by (job, server_address, server_port, gen_ai_request_model) (
            upstream:provider_drift_gain:15m{counter="calls", gen_ai_operation_name!="embeddings"}
          )

      - record: model:provider_drift_coverage:15m
        expr: |
          (model:provider_drift_measured_calls:15m or 0 * model:provider_drift_cacheable_calls:15m)
          / model:provider_drift_cacheable_calls:15m

      - record: model:provider_drift_unmeasured_answers:15m
        expr: |
          sum by (job, server_address, server_port, gen_ai_request_model) (
            upstream:provider_drift_gain:15m{counter="calls", provider_drift_cache_outcome=~"unreported|no_usage"}
          )

      # Cost, in USD. A cost without usage has no token count, so it is excluded.
      - record: model:provider_drift_priced_tokens:15m
        expr: |
          sum by (job, server_address, server_port, gen_ai_request_model) (
            upstream:provider_drift_gain:15m{counter=~"input_tokens|output_tokens", provider_drift_cost_source!=""}
          )

      - record: model:provider_drift_cost_per_million_tokens:15m
        expr: |
          1e6 * (
            sum by (job, server_address, server_port, gen_ai_request_model) (
              upstream:provider_drift_gain:15m{counter="cost", provider_drift_cache_outcome!~"no_usage|replayed"}
            )
            or 0 * model:provider_drift_priced_tokens:15m
          )
          / model:provider_drift_priced_tokens:15m

      # Waste, by its inferred cause. It covers only the missed tokens that had a price.
      - record: model_cause:provider_drift_missed_tokens:15m
        expr: |
          sum by (job, server_address, server_port, gen_ai_request_model, provider_drift_miss_cause) (
            upstream:provider_drift_gain:15m{counter="missed_tokens"}
          )

      - record: model_cause:provider_drift_priced_missed_tokens:15m
        expr: |
          sum by (job, server_address, server_port, gen_ai_request_model, provider_drift_miss_cause) (
            upstream:provider_drift_gain:15m{counter="missed_tokens", provider_drift_cost_source!=""}
          )
          or 0 * model_cause:provider_drift_missed_tokens:15m

      - record: model_cause:provider_drift_waste:15m
        expr: |
          sum by (job, server_address, server_port, gen_ai_request_model, provider_drift_miss_cause) (
            upstream:provider_drift_gain:15m{counter="waste"}
          )
          or 0 * (model_cause:provider_drift_priced_missed_tokens:15m > 0)

      - record: model_cause:provider_drift_waste_priced_share:15m
        expr: model_cause:provider_drift_priced_missed_tokens:15m / model_cause:provider_drift_missed_tokens:15m

      # A worker that shares no history reports drift as `unattributed`, which can also be expiry.
      - record: model:provider_drift_lost_to_drift:15m
        expr: |
          (
            sum without (provider_drift_miss_cause) (
              model_cause:provider_drift_missed_tokens:15m{provider_drift_miss_cause=~"upstream_changed|unexplained|unattributed"}
            )
            or 0 * model:provider_drift_measured_input_tokens:15m
          )
          / model:provider_drift_measured_input_tokens:15m

      # From spans, for apps that send only traces. Exact only if sampling drops no trace.
      - record: model:provider_drift_span_upstreams:15m
        expr: |
          count by (job, server_address, server_port, gen_ai_request_model) (
            group by (job, server_address, server_port, gen_ai_request_model, provider_drift_upstream) (
              upstream:provider_drift_gain:15m{counter="span_calls", provider_drift_upstream!="", error_type=""}
            )
          )

      - record: model:provider_drift_span_measured_calls:15m
        expr: |
          sum by (job, server_address, server_port, gen_ai_request_model) (
            upstream:provider_drift_gain:15m{counter="span_calls", provider_drift_cache_outcome=~"hit|miss"}
          )

      - record: model:provider_drift_span_hit_rate:15m
        expr: |
          (
            sum by (job, server_address, server_port, gen_ai_request_model) (
              upstream:provider_drift_gain:15m{counter="span_calls", provider_drift_cache_outcome="hit"}
            )
            or 0 * model:provider_drift_span_measured_calls:15m
          )
          / model:provider_drift_span_measured_calls:15m

      # Alerts. Those about the cache need 20 calls in the window, so that one miss is never over 5%.
      # Each must hold for two windows, which is longer than a failover and its failback last.
      - alert: ProviderDrift
        expr: |
          model:provider_drift_lost_to_drift:15m > 0.05
          and model:provider_drift_upstreams:15m > 1
          and model:provider_drift_measured_calls:15m >= 20
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A model is spread over several upstreams, and seems to be missing its prompt cache.
          description: >-
            {{ $labels.gen_ai_request_model }} at {{ $labels.server_address }} ({{ $labels.job }}):
            an estimated {{ $value | humanizePercentage }} of input tokens missed the cache although
            they seem to have been sent before. Drift is the likely cause.
            {{ with printf "sum(model_cause:provider_drift_waste:15m{job=%q, server_address=%q, server_port=%q, gen_ai_request_model=%q, provider_drift_miss_cause=~'upstream_changed|unexplained|unattributed'})" $labels.job $labels.server_address $labels.server_port $labels.gen_ai_request_model | query -}}
            Those with a price wasted about ${{ . | first | value | printf "%.4f" }} in 15 minutes.
            {{- else -}} They have no price. {{- end }}
          runbook_url: docs/runbook.md#providerdrift

      - alert: CacheHitRateDropped
        expr: |
          model:provider_drift_hit_rate:15m < model:provider_drift_usual_hit_rate:1d - 0.25
          and model:provider_drift_measured_calls:15m >= 20
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A model's cache hit rate is far below its usual level.
          description: >-
            {{ $labels.gen_ai_request_model }} at {{ $labels.server_address }} ({{ $labels.job }}):
            the hit rate is {{ $value | humanizePercentage }}, over 25 points below that of the past day.
          runbook_url: docs/runbook.md#cachehitratedropped

      - alert: PromptPrefixUnstable
        expr: |
          sum without (provider_drift_miss_cause) (
            model_cause:provider_drift_missed_tokens:15m{provider_drift_miss_cause=~"prefix_changed|settings_changed"}
          )
          / model:provider_drift_measured_input_tokens:15m > 0.05
          and model:provider_drift_measured_calls:15m >= 20
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: An app seems to keep changing the start of its prompts.
          description: >-
            {{ $labels.gen_ai_request_model }} at {{ $labels.server_address }} ({{ $labels.job }}):
            an estimated {{ $value | humanizePercentage }} of input tokens missed the cache behind
            a part of the prompt, or a setting, that changed.
            {{ with printf "sum(model_cause:provider_drift_waste:15m{job=%q, server_address=%q, server_port=%q, gen_ai_request_model=%q, provider_drift_miss_cause=~'prefix_changed|settings_changed'})" $labels.job $labels.server_address $labels.server_port $labels.gen_ai_request_model | query -}}
            Those with a price wasted about ${{ . | first | value | printf "%.4f" }} in 15 minutes.
            {{- else -}} They have no price. {{- end }}
          runbook_url: docs/runbook.md#promptprefixunstable

      - alert: CacheMarkerWaste
        expr: |
          sum without (provider_drift_miss_cause) (
            model_cause:provider_drift_missed_tokens:15m{provider_drift_miss_cause=~"marker_missing|marker_misplaced"}
          )
          / model:provider_drift_measured_input_tokens:15m > 0.05
          and model:provider_drift_measured_calls:15m >= 20
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: An app seems to repeat input that no cache marker covers.
          description: >-
            {{ $labels.gen_ai_request_model }} at {{ $labels.server_address }} ({{ $labels.job }}):
            an estimated {{ $value | humanizePercentage }} of input tokens missed the cache because
            a marker seems to be missing, misplaced or dropped by the gateway.
            {{ with printf "sum(model_cause:provider_drift_waste:15m{job=%q, server_address=%q, server_port=%q, gen_ai_request_model=%q, provider_drift_miss_cause=~'marker_missing|marker_misplaced'})" $labels.job $labels.server_address $labels.server_port $labels.gen_ai_request_model | query -}}
            Those with a price wasted about ${{ . | first | value | printf "%.4f" }} in 15 minutes.
            {{- else -}} They have no price. {{- end }}
          runbook_url: docs/runbook.md#cachemarkerwaste

      # The counter exists only once a call was overcharged. A single one leaves the window before this fires.
      - alert: GatewayOvercharge
        expr: |
          sum by (job, server_address, server_port, gen_ai_request_model) (
            upstream:provider_drift_gain:15m{counter="overcharge"}
          )
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A gateway reports costs above those that its token counts and the known prices give.
          description: >-
            {{ $labels.gen_ai_request_model }} at {{ $labels.server_address }} ({{ $labels.job }}):
            reported costs were ${{ $value | printf "%.4f" }} above the expected costs in 15 minutes.
          runbook_url: docs/runbook.md#gatewayovercharge

      # Counts only responses: an outage is not missing data.
      - alert: CacheDataMissing
        expr: |
          model:provider_drift_unmeasured_answers:15m >= 20
          unless model:provider_drift_measured_calls:15m >= model:provider_drift_unmeasured_answers:15m
        for: 30m
        labels:
          severity: info
        annotations:
          summary: Most of a model's answers do not say what was cached.
          description: >-
            {{ $labels.gen_ai_request_model }} at {{ $labels.server_address }} ({{ $labels.job }}):
            {{ $value | humanize }} answers in 15 minutes had no cache count. The hit rate and the
            other alerts leave those calls out.
          runbook_url: docs/runbook.md#cachedatamissing
