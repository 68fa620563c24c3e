"""Where the report's history comes from."""

from collections import defaultdict
from collections.abc import Iterable

from capacity_circuit.history import Record, What
from capacity_circuit.keys import CircuitKey
from capacity_circuit.report import Report
from capacity_circuit.store import Store
from capacity_circuit.transitions import unfinished_outage
from circuit_agent.history_page import History, Label, overlap
from circuit_agent.replay.timeline import Timeline


def from_store(title: str, store: Store, reports: Iterable[Report], since: float, now: float) -> History:
    """An outage is recorded when it ends, so those still going on come from the circuits."""
    going_on = [
        found for key, circuit in store.circuits().items() if (found := unfinished_outage(key, circuit, now))
    ]
    records = [*store.history(since), *going_on]
    kept = [one for one in records if one.what != What.PING and (one.end or one.time) >= since]
    labels, zones, drawing_on = {}, set[str](), defaultdict(set)
    for report in reports:
        for nodeset in (one for row in report.rows for one in row.offerings):
            pools = ", ".join(key.label for key in nodeset.pools.values())
            labels[CircuitKey.of_nodeset(report.cluster, nodeset.name)] = Label(
                f"{report.cluster}/{nodeset.name}", pools
            )
            zones.update(nodeset.zones)
            for pool in nodeset.pools.values():
                drawing_on[pool].add(CircuitKey.of_nodeset(report.cluster, nodeset.name))
    outages = defaultdict(list)
    for outage in (one for one in kept if one.what == What.OUTAGE):
        outages[outage.key].append(outage)
    # A pool's outage is its nodeset's over again, unless no nodeset met it.
    kept = [
        one
        for one in kept
        if not any(overlap(one, its) for key in drawing_on[one.key] for its in outages[key])
    ]
    start = max(since, min((record.time for record in kept), default=since))
    watched = any(one.what in (What.ACTING, What.OBSERVING, What.REQUEUED, What.KILLED) for one in kept)
    return History(title, start, now, kept, labels, sorted(zones), has_jobs=watched)


def from_replay(timeline: Timeline) -> History:
    tallies = [
        Record(timeline.last, CircuitKey.of_replayed(name), what, count=n)
        for (name, what), n in timeline.tallies.items()
    ]
    records = [*timeline.outages(), *tallies]
    return History(
        "replayed logs",
        timeline.first,
        timeline.last,
        records,
        zones=timeline.zones(),
        replayed=True,
        has_jobs=timeline.has_jobs,
        estimated_probe_time=timeline.probe_seconds,
    )
