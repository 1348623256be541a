# Each rule must fire for the instance `ill`, and none for `well`, which stays just short of it.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - { series: 'dohwatch_findings{instance="ill",severity="high"}', values: 0x20 1x9 }
      - { series: 'dohwatch_findings{instance="new",severity="high"}', values: _x25 1x5 }
      - { series: 'dohwatch_findings{instance="well",severity="high"}', values: 2x30 }
      - { series: 'dohwatch_findings{instance="well",severity="low"}', values: 9x30 }
      - { series: 'dohwatch_capture_state{instance="ill",state="silent"}', values: 1x30 }
      - { series: 'dohwatch_capture_state{instance="well",state="silent"}', values: 0 1 1 1 0x27 }
      - { series: 'dohwatch_capture_state{instance="well",state="up"}', values: 1x30 }
      - { series: 'dohwatch_capture_packets_total{instance="ill"}', values: 0+10000x30 }
      - { series: 'dohwatch_capture_packets_total{instance="well"}', values: 0+10000x30 }
      - { series: 'dohwatch_capture_dropped_packets_total{instance="ill"}', values: 0+20x30 }
      - { series: 'dohwatch_capture_dropped_packets_total{instance="well"}', values: 0+5x30 }
      - { series: 'dohwatch_live_connections_total{instance="ill"}', values: 0+100x30 }
      - { series: 'dohwatch_live_connections_total{instance="well"}', values: 0+100x30 }
      - { series: 'dohwatch_live_flawed_connections_total{instance="ill",flaw="gaps"}', values: 0+20x30 }
      - { series: 'dohwatch_live_flawed_connections_total{instance="well",flaw="gaps"}', values: 0+5x30 }
      - { series: 'dohwatch_live_skipped_slices_total{instance="ill"}', values: 0+1x30 }
      - { series: 'dohwatch_live_skipped_slices_total{instance="well"}', values: 7x30 }
      - { series: 'dohwatch_alerts_dropped_total{instance="ill"}', values: 0x20 1x9 }
      - { series: 'dohwatch_alerts_dropped_total{instance="well"}', values: 3x30 }
      - { series: 'dohwatch_list_broken{instance="ill"}', values: 1x30 }
      - { series: 'dohwatch_list_broken{instance="well"}', values: 0x27 1x2 }
      - { series: 'dohwatch_state_save_failures_total{instance="ill"}', values: 0x25 1x4 }
      - { series: 'dohwatch_state_save_failures_total{instance="well"}', values: 0x5 1x24 }
      - { series: 'up{instance="ill",job="dohwatch-edge"}', values: 1x25 0x4 }
      - { series: 'up{instance="well",job="dohwatch-edge"}', values: 1x29 0 }
      - { series: 'up{instance="well",job="another"}', values: 0x30 }
      - { series: 'dohwatch_requests_total{instance="ill",status="200"}', values: 0+100x30 }
      - { series: 'dohwatch_requests_total{instance="well",status="200"}', values: 0+100x30 }
      - { series: 'dohwatch_requests_total{instance="ill",status="429"}', values: 0+10x30 }
      - { series: 'dohwatch_requests_total{instance="well",status="429"}', values: 0+2x30 }
      - { series: 'dohwatch_requests_total{instance="ill",status="500"}', values: 0x25 1x4 }
      - { series: 'dohwatch_requests_total{instance="well",status="500"}', values: 0x30 }
      - { series: 'dohwatch_usable_edges{instance="ill"}', values: 2x20 0x9 }
      - { series: 'dohwatch_usable_edges{instance="well"}', values: 2x20 1x9 }
      - { series: 'dohwatch_tail_replies_total{instance="ill",status="ok"}', values: 0+100x30 }
      - { series: 'dohwatch_tail_replies_total{instance="well",status="ok"}', values: 0+100x30 }
      - { series: 'dohwatch_tail_replies_total{instance="ill",status="full"}', values: 0+10x30 }
      - { series: 'dohwatch_tail_replies_total{instance="well",status="full"}', values: 0+2x30 }
      - { series: 'dohwatch_redis_up{instance="ill"}', values: 0x30 }
      - { series: 'dohwatch_redis_up{instance="well"}', values: 1x27 0x2 }
      - { series: 'dohwatch_certificate_expiry_timestamp_seconds{instance="ill"}', values: 2500000x30 }
      - { series: 'dohwatch_certificate_expiry_timestamp_seconds{instance="well"}', values: 2700000x30 }
      - { series: 'dohwatch_http_refused_total{instance="ill",reason="key"}', values: 0+10x30 }
      - { series: 'dohwatch_http_refused_total{instance="well",reason="key"}', values: 0+1x30 }
      - { series: 'dohwatch_release{instance="ill"}', values: 1x30 }
      - { series: 'dohwatch_release{instance="well"}', values: 2x30 }
      - { series: 'dohwatch_releases_refused_total{instance="ill"}', values: 0x10 1x19 }
      - { series: 'dohwatch_releases_refused_total{instance="well"}', values: 0x30 }
      # It takes no releases, so it lags behind none.
      - { series: 'dohwatch_release{instance="fixed"}', values: 0x30 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="DohwatchTunnelFound",instance="ill"}', value: 1 }
          - { labels: '{alertname="DohwatchTunnelFound",instance="new"}', value: 1 }
          - { labels: '{alertname="DohwatchInterfaceNotWatched",instance="ill"}', value: 1 }
          - { labels: '{alertname="DohwatchPacketsDropped",instance="ill"}', value: 1 }
          - { labels: '{alertname="DohwatchMirrorLosesPackets",instance="ill"}', value: 1 }
          - { labels: '{alertname="DohwatchTrafficSkipped",instance="ill"}', value: 1 }
          - { labels: '{alertname="DohwatchAlertsDropped",instance="ill"}', value: 1 }
          - { labels: '{alertname="DohwatchListBroken",instance="ill"}', value: 1 }
          - { labels: '{alertname="DohwatchStateNotSaved",instance="ill"}', value: 1 }
          - { labels: '{alertname="DohwatchServiceDown",instance="ill"}', value: 1 }
          - { labels: '{alertname="DohwatchRequestsFail",instance="ill"}', value: 1 }
          - { labels: '{alertname="DohwatchAgentOverloaded",instance="ill"}', value: 1 }
          - { labels: '{alertname="DohwatchNoUsableEdge",instance="ill"}', value: 1 }
          - { labels: '{alertname="DohwatchEdgeFull",instance="ill"}', value: 1 }
          - { labels: '{alertname="DohwatchRedisUnreachable",instance="ill"}', value: 1 }
          - { labels: '{alertname="DohwatchCertificateExpires",instance="ill"}', value: 1 }
          - { labels: '{alertname="DohwatchWrongKeys",instance="ill"}', value: 1 }
          - { labels: '{alertname="DohwatchReleaseLags",instance="ill"}', value: 1 }
          - { labels: '{alertname="DohwatchReleaseRefused",instance="ill"}', value: 1 }
