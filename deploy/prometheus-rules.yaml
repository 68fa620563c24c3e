# Alerts on the agent's metrics. Name this file in Prometheus's rule_files.
groups:
  - name: capacity-circuit
    rules:
      - alert: CapacityCircuitOpen
        expr: max by (instance, nodeset) (capacity_circuit_state{state="closed"}) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Nodeset {{ $labels.nodeset }} has been short of capacity for an hour"
      - alert: CapacityCircuitPartitionStranded
        expr: capacity_circuit_stranded == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Partition {{ $labels.partition }} has no capacity left"
      - alert: CapacityCircuitAgentSilent
        expr: time() - capacity_circuit_last_pass_timestamp_seconds > 180 or absent(capacity_circuit_last_pass_timestamp_seconds)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The agent is not running, so its exclusions lapse and no alternative is used
      - alert: CapacityCircuitAgentProblem
        expr: capacity_circuit_healthy == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent has a problem, which `capacity-circuit status` names
