# docs/runbook.md gives the response to each alert.
groups:
  - name: debate-proxy
    rules:
      - alert: DebateProxyAbsent
        expr: absent(up{job="debate-proxy"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica answers."

      - alert: DebateReplicaDown
        expr: up{job="debate-proxy"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: DebateRequestsFailing
        expr: |
          sum by (endpoint) (rate(debate_requests_total{status=~"5.."}[5m]))
            / sum by (endpoint) (rate(debate_requests_total[5m])) > 0.02
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 2% of requests to {{ $labels.endpoint }} fail."

      - alert: DebateRequestsLimited
        expr: |
          sum by (endpoint) (rate(debate_requests_total{status="429"}[5m]))
            / sum by (endpoint) (rate(debate_requests_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 10% of requests to {{ $labels.endpoint }} meet a limit."

      - alert: DebateUpstreamFailing
        expr: |
          sum by (upstream) (rate(debate_upstream_calls_total{result=~"failed|timeout|rate_limited"}[5m]))
            / sum by (upstream) (rate(debate_upstream_calls_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 10% of calls to {{ $labels.upstream }} fail."

      - alert: DebateResultsDegraded
        expr: |
          sum by (endpoint) (rate(debate_debates_total{result="degraded"}[5m]))
            / sum by (endpoint) (rate(debate_debates_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 10% of debates on {{ $labels.endpoint }} are degraded."

      - alert: DebateSpendingSurge
        expr: |
          sum by (endpoint) (increase(debate_tokens_total[1h])) > 1e6
            and sum by (endpoint) (rate(debate_tokens_total[1h]))
            > 5 * sum by (endpoint) (rate(debate_tokens_total[1d] offset 1h))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.endpoint }} spends five times as fast as in the day before."

      # The rules of one group are evaluated in order, so the alert reads current values.
      - record: endpoint:verifications:count1d
        expr: sum by (endpoint) (increase(debate_verifications_total{result=~"same|changed"}[1d]))

      - record: endpoint:verifications:match_rate1d
        expr: |
          sum by (endpoint) (increase(debate_verifications_total{result="same"}[1d]))
            / (endpoint:verifications:count1d >= 50)

      - record: endpoint:verifications:previous_match_rate7d
        expr: |
          sum by (endpoint) (increase(debate_verifications_total{result="same"}[7d] offset 1d))
            / (sum by (endpoint) (increase(debate_verifications_total{result=~"same|changed"}[7d] offset 1d)) >= 200)

      # Below 80%, or below the previous week's rate by 3 points plus 3 standard errors.
      - alert: DebateMatchRateFalling
        expr: |
          endpoint:verifications:match_rate1d < 0.8
            or endpoint:verifications:match_rate1d
            < endpoint:verifications:previous_match_rate7d - 0.03 - 3 * sqrt(
              endpoint:verifications:previous_match_rate7d
                * (1 - endpoint:verifications:previous_match_rate7d)
                / endpoint:verifications:count1d
            )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Fewer early answers on {{ $labels.endpoint }} match its last stage."

      - alert: DebateRedisUnavailable
        expr: debate_redis_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} finds Redis down or full."

      - alert: DebateSettingsRejected
        expr: debate_settings_valid == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} rejected its changed settings file."

      - alert: DebateSettingsDiffer
        expr: count by (job) (count_values by (job) ("hash", debate_settings_hash)) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Replicas run different settings."
