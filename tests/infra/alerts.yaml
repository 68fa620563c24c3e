# For `promtool test rules`. A sample is a minute.
rule_files: [prometheus-rules.yaml]
tests:
  - name: an outage raises an alert only where jobs go on waiting
    interval: 1m
    input_series:
      - {series: 'capacity_circuit_waiting_jobs{nodeset="a"}', values: 1+1x70}
      - {series: 'capacity_circuit_waiting_jobs{nodeset="b"}', values: 3x30 0x40}
      - {series: 'capacity_circuit_state{nodeset="b",state="closed",cause="stockout"}', values: 0x70}
      - {series: 'capacity_circuit_waiting_jobs{nodeset="taken-out"}', values: 1x70}
      - {series: 'capacity_circuit_state{nodeset="taken-out",state="open",cause="opened"}', values: 1x70}
      - {series: 'capacity_circuit_stranded{partition="gpu"}', values: 1x70}
      - {series: capacity_circuit_last_pass_timestamp_seconds, values: 0+60x70}
      - {series: capacity_circuit_healthy, values: 1x70}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 59m, exp_samples: []}
      - expr: count by (alertname, nodeset) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples: [{labels: '{alertname="CapacityCircuitJobsWaiting",nodeset="a"}', value: 1}]
  - name: what is committed counts against the budget, and no budget or one of zero raises nothing
    interval: 1m
    input_series:
      - {series: 'capacity_circuit_month_dollars{instance="near",of="spent"}', values: 50x15}
      - {series: 'capacity_circuit_month_dollars{instance="near",of="committed"}', values: 41x15}
      - {series: 'capacity_circuit_month_dollars{instance="near",of="budget"}', values: 100x15}
      - {series: 'capacity_circuit_month_dollars{instance="below",of="spent"}', values: 89x15}
      - {series: 'capacity_circuit_month_dollars{instance="below",of="budget"}', values: 100x15}
      - {series: 'capacity_circuit_month_dollars{instance="none",of="spent"}', values: 900x15}
      - {series: 'capacity_circuit_month_dollars{instance="zero",of="spent"}', values: 0x15}
      - {series: 'capacity_circuit_month_dollars{instance="zero",of="budget"}', values: 0x15}
      - {series: capacity_circuit_last_pass_timestamp_seconds, values: 0+60x15}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="CapacityCircuitBudgetNearlyUsed",instance="near"}', value: 1}]
  - name: an agent that has a problem and then hangs
    interval: 1m
    input_series:
      - {series: capacity_circuit_last_pass_timestamp_seconds, values: 60x20}
      - {series: capacity_circuit_healthy, values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="CapacityCircuitAgentSilent"}', value: 1}
          - {labels: '{alertname="CapacityCircuitAgentProblem"}', value: 1}
  - name: an agent that has never been scraped
    interval: 1m
    input_series: [{series: up, values: 0x10}]
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="CapacityCircuitAgentSilent"}', value: 1}]
