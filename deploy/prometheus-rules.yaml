# Alerts on the agent's metrics. Name this file in Prometheus's rule_files.
groups:
  - name: capacity-circuit
    rules:
      - alert: CapacityCircuitJobsWaiting
        # An administrator who took a nodeset out knows that jobs wait.
        expr: capacity_circuit_waiting_jobs > 0 unless ignoring (state, cause) capacity_circuit_state{cause="opened"}
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Jobs have waited an hour for capacity in nodeset {{ $labels.nodeset }}"
      - alert: CapacityCircuitBudgetNearlyUsed
        expr: >-
          sum without (of) (capacity_circuit_month_dollars{of=~"spent|committed"})
          >= 0.9 * sum without (of) (capacity_circuit_month_dollars{of="budget"} > 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Nine tenths of this month's budget for alternatives is spent or committed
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
      - alert: CapacityCircuitSpendingUnknown
        expr: capacity_circuit_spending_unknown == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The record of this month's spending is lost, so no more expensive VM is bought until `capacity-circuit set-spent` is run
