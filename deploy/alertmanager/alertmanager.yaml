route:
  receiver: webhook
  # One notification for each alert and model.
  group_by: [alertname, job, gen_ai_request_model]
  group_wait: 30s
  repeat_interval: 12h

receivers:
  - name: webhook
    webhook_configs:
      # examples/web_app_webhook.py, which prints each notification. Replace it with your own endpoint.
      - url: http://webhook:8080/
