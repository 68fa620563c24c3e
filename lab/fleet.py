"""Reports of large clusters and of many, for tests and benchmarks."""

from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Cause, Circuit, Evidence, Nodeset
from capacity_circuit.policy import decide
from capacity_circuit.report import Report, Row
from circuit_agent.cloud.sharing import for_the_cloud


def in_an_outage(cluster: str, nodesets: int, now: float) -> Report:
    """Each nodeset has had a month of launches, has been out for two hours, and has a pool of its own."""
    launches = [Evidence(now - 7300 - 3600 * n, Cause.SUCCESS, cluster=cluster) for n in range(720)]
    failures = [
        Evidence(now - 45 * n, Cause.STOCKOUT, 4, text="No room. " * 111, cluster=cluster) for n in range(160)
    ]
    circuit = Circuit.of(*launches, *failures)
    decision = decide(circuit, now)
    rows = [
        Row(
            Nodeset(
                name=f"n{n}",
                nodes=f"{cluster}-n{n}-[0-19]",
                machine_type=f"type-{n}",
                zones=("us-central1-a",),
            ),
            decision,
            wanted=True,
        )
        for n in range(nodesets)
    ]
    own = {CircuitKey.of_nodeset(cluster, row.nodeset.name): circuit for row in rows}
    return for_the_cloud(Report(cluster=cluster, time=now, rows=rows), own, [])
