# For a Prometheus in the cluster. It scrapes each pod: through the Service it would get another pod's counters each time.
global:
  scrape_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: clickrate
    kubernetes_sd_configs:
      - role: pod
        namespaces: { names: [clickrate] }
        selectors:
          - { role: pod, label: "app.kubernetes.io/name=clickrate,app.kubernetes.io/component=server" }
    relabel_configs:
      - { source_labels: [__meta_kubernetes_pod_container_port_name], regex: http, action: keep }
      - { source_labels: [__meta_kubernetes_pod_name], target_label: instance }
