# promtool test rules config/prometheus/match-rate.test.yml
# Separate from alerts.test.yml, because three days at its evaluation interval are slow to simulate.
rule_files: [alerts.yml]
evaluation_interval: 1h

tests:
  - name: a fall or a low match rate alerts, and a steady rate or a small sample does not
    interval: 1h
    input_series:
      # 98% for two days, and then 88%.
      - {series: 'debate_verifications_total{endpoint="falling", result="same"}', values: 0+49x48 2396+44x25}
      - {series: 'debate_verifications_total{endpoint="falling", result="changed"}', values: 0+1x48 54+6x25}
      - {series: 'debate_verifications_total{endpoint="steady", result="same"}', values: 0+44x74}
      - {series: 'debate_verifications_total{endpoint="steady", result="changed"}', values: 0+6x74}
      - {series: 'debate_verifications_total{endpoint="low", result="same"}', values: 0+3x74}
      - {series: 'debate_verifications_total{endpoint="low", result="changed"}', values: 0+1x74}
      - {series: 'debate_verifications_total{endpoint="small", result="same"}', values: 0+1x74}
      - {series: 'debate_verifications_total{endpoint="small", result="changed"}', values: 0+0.5x74}
      - {series: 'debate_verifications_total{endpoint="steady", result="skipped"}', values: 0+99x74}
    alert_rule_test:
      - eval_time: 47h
        alertname: DebateMatchRateFalling
        exp_alerts:
          - exp_labels: {severity: warning, endpoint: low}
            exp_annotations: {summary: Fewer early answers on low match its last stage.}
      - eval_time: 73h
        alertname: DebateMatchRateFalling
        exp_alerts:
          - exp_labels: {severity: warning, endpoint: falling}
            exp_annotations: {summary: Fewer early answers on falling match its last stage.}
          - exp_labels: {severity: warning, endpoint: low}
            exp_annotations: {summary: Fewer early answers on low match its last stage.}
