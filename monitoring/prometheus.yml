# Scrapes the services of docker-compose.yml. For others, change the targets.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: dohwatch-agent
    scheme: https
    authorization: { credentials_file: /credentials/monitor/metrics-key }
    tls_config: { ca_file: /credentials/monitor/ca.crt, server_name: agent.dohwatch.internal }
    static_configs: [{ targets: ["agent:8000", "watch:8001"] }]

  - job_name: dohwatch-edge
    scheme: https
    authorization: { credentials_file: /credentials/monitor/metrics-key }
    tls_config: { ca_file: /credentials/monitor/ca.crt, server_name: edge.dohwatch.internal }
    static_configs: [{ targets: ["edge-1:9100", "edge-2:9100"] }]

  - job_name: dohwatch-cloud
    scheme: https
    authorization: { credentials_file: /credentials/monitor/metrics-key }
    tls_config: { ca_file: /credentials/monitor/ca.crt, server_name: cloud.dohwatch.internal }
    static_configs: [{ targets: ["cloud:9100"] }]
