"""Where the report's history comes from."""

from collections.abc import Iterable

from capacity_circuit.history import What
from capacity_circuit.keys import CircuitKey
from capacity_circuit.report import Report
from capacity_circuit.store import Store
from capacity_circuit.transitions import unfinished_outage
from circuit_agent.history_page import History
from circuit_agent.replay.timeline import Timeline


def from_store(title: str, store: Store, reports: Iterable[Report], since: float, now: float) -> History:
    """An outage is recorded when it ends, so those still going on come from the circuits."""
    going_on = [
        found for key, circuit in store.circuits().items() if (found := unfinished_outage(key, circuit, now))
    ]
    records = [*store.history(0), *going_on]  # One that began long ago may have ended lately.
    kept = [one for one in records if one.what != What.PING and (one.end or one.time) >= since]
    labels, zones = {}, set[str]()
    for report in reports:
        for nodeset in (row.nodeset for row in report.rows):
            label = f"{report.cluster}/{nodeset.name}"
            pools = ", ".join(key.label for key in nodeset.pools.values())
            labels[CircuitKey.of_nodeset(report.cluster, nodeset.name)] = (
                f"{label}: {pools}" if pools else label
            )
            zones.update(nodeset.zones)
    start = max(since, min((record.time for record in kept), default=since))
    return History(title, start, now, kept, labels, sorted(zones))


def from_replay(timeline: Timeline) -> History:
    records = timeline.outages()
    return History(
        "replayed logs", timeline.first, timeline.last, records, zones=timeline.zones(), replayed=True
    )
