# Mount monitoring/grafana at /etc/grafana/provisioning.
apiVersion: 1
providers:
  - name: dohwatch
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
