# Checked by `promtool test rules rules_test.yml`.
groups:
  - name: dohwatch-detection
    rules:
      - alert: DohwatchTunnelFound
        # The second half is for a tunnel that was there by the first scrape.
        expr: >-
          dohwatch_findings{severity="high"} > min_over_time(dohwatch_findings{severity="high"}[1h])
          or (dohwatch_findings{severity="high"} > 0 unless dohwatch_findings{severity="high"} offset 10m)
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has found a new DNS tunnel. Its page names the hosts."
      - alert: DohwatchInterfaceNotWatched
        expr: dohwatch_capture_state{state!="up"} == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.interface }} on {{ $labels.instance }} is {{ $labels.state }}."
      - alert: DohwatchPacketsDropped
        expr: >-
          rate(dohwatch_capture_dropped_packets_total[5m])
          > 0.001 * rate(dohwatch_capture_packets_total[5m])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The kernel drops packets of {{ $labels.interface }}. Raise --buffer-mib or --capture-workers."
      - alert: DohwatchMirrorLosesPackets
        expr: >-
          rate(dohwatch_live_flawed_connections_total[15m])
          > ignoring (flaw) group_left 0.1 * rate(dohwatch_live_connections_total[15m])
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Over a tenth of the connections at {{ $labels.instance }} are not seen whole ({{ $labels.flaw }})."
      - alert: DohwatchTrafficSkipped
        expr: rate(dohwatch_live_skipped_slices_total[5m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot judge all that it sees. Add an edge or cores."
      - alert: DohwatchAlertsDropped
        expr: increase(dohwatch_alerts_dropped_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "Alerts for {{ $labels.sink }} were lost at {{ $labels.instance }}."
      - alert: DohwatchListBroken
        expr: dohwatch_list_broken == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot read its {{ $labels.list }} list, and uses an older one."
      - alert: DohwatchStateNotSaved
        expr: increase(dohwatch_state_save_failures_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot write to its --state. A restart would lose findings."

  - name: dohwatch-serving
    rules:
      - alert: DohwatchServiceDown
        expr: up{job=~"dohwatch.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
      - alert: DohwatchRequestsFail
        expr: increase(dohwatch_requests_total{status="500"}[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} answers with 500. Its log says why."
      - alert: DohwatchAgentOverloaded
        expr: >-
          rate(dohwatch_requests_total{status="429"}[5m])
          > ignoring (status) 0.05 * sum without (status) (rate(dohwatch_requests_total[5m]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses over 5% of requests. Add an edge or cores."
      - alert: DohwatchNoUsableEdge
        expr: dohwatch_usable_edges == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} can use none of its edges, and does all the work itself."
      - alert: DohwatchEdgeFull
        expr: >-
          rate(dohwatch_tail_replies_total{status="full"}[5m])
          > ignoring (status) 0.05 * sum without (status) (rate(dohwatch_tail_replies_total[5m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses over 5% of tasks. Add an edge."
      - alert: DohwatchRedisUnreachable
        expr: dohwatch_redis_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot use Redis, so new edges are not found."

  - name: dohwatch-security
    rules:
      - alert: DohwatchCertificateExpires
        expr: dohwatch_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: { severity: warning }
        annotations:
          summary: "Run `dohwatch credentials` again and restart {{ $labels.instance }} within 30 days."
      - alert: DohwatchWrongKeys
        expr: increase(dohwatch_http_refused_total[10m]) > 50
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} turned away many requests ({{ $labels.reason }})."

  - name: dohwatch-training
    rules:
      - alert: DohwatchReleaseLags
        expr: 0 < dohwatch_release < scalar(max(dohwatch_release))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs an older release than other services."
      - alert: DohwatchReleaseRefused
        expr: increase(dohwatch_releases_refused_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused a release. Its log says why."
