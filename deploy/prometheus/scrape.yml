rule_files: [rules.yml]

scrape_configs:
  # Every node, for its own devices. This queries no other node.
  - job_name: devd
    static_configs:
      - targets: ["gpu01:8080", "gpu02:8080"]
  # One node, for the whole cluster. Each scrape is a fan-out.
  - job_name: devd-cluster
    params: { cluster: ["1"] }
    static_configs:
      - targets: ["gpu01:8080"]
