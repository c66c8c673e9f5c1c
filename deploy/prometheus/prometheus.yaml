global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yaml

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager:9093]

scrape_configs:
  # rules.yaml detects interrupted scrapes by this job name.
  - job_name: collector
    # Keep each app's `job` and `instance` labels instead of the scrape target's.
    honor_labels: true
    static_configs:
      - targets: [collector:8889]
