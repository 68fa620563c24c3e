# For `promtool test rules`. A sample is a minute.
rule_files: [prometheus-rules.yaml]
tests:
  - name: an outage whose cause changes is one alert, and a healthy agent raises no other
    interval: 1m
    input_series:
      - {series: 'capacity_circuit_state{nodeset="a",state="closed",cause="stockout"}', values: 0x30 stale}
      - {series: 'capacity_circuit_state{nodeset="a",state="closed",cause="quota"}', values: _x31 0x40}
      - {series: 'capacity_circuit_state{nodeset="b",state="closed"}', values: 1x70}
      - {series: 'capacity_circuit_stranded{partition="gpu"}', values: _x60 1x10}
      - {series: capacity_circuit_last_pass_timestamp_seconds, values: 0+60x70}
      - {series: capacity_circuit_healthy, values: 1x70}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 59m, exp_samples: []}
      - expr: count by (alertname, nodeset, partition) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="CapacityCircuitOpen",nodeset="a"}', value: 1}
          - {labels: '{alertname="CapacityCircuitPartitionStranded",partition="gpu"}', value: 1}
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
