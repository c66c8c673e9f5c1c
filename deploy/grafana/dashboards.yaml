apiVersion: 1
providers:
  - name: provider-drift
    type: file
    options:
      path: /etc/dashboards
