apiVersion: 1
providers:
  - name: clickrate
    type: file
    options: { path: /etc/grafana/dashboards }
