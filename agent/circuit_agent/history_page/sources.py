"""Where the report's history comes from."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from capacity_circuit.history import Record, What
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Circuit, Nodeset
from capacity_circuit.report import Report
from capacity_circuit.transitions import unfinished_outage
from circuit_agent.history_page.history import History, during
from circuit_agent.replay.timeline import Timeline

_SHOWS_JOBS = (What.ACTING, What.OBSERVING, What.REQUEUED, What.KILLED)


def from_store(
    title: str,
    records: Iterable[Record],
    circuits: Mapping[CircuitKey, Circuit],
    reports: Iterable[Report],
    since: float,
    now: float,
) -> History:
    """An outage is recorded when it ends, so those still going on come from the circuits."""
    going_on = filter(None, (unfinished_outage(key, circuit, now) for key, circuit in circuits.items()))
    kept = [
        record
        for record in (*records, *going_on)
        if record.what != What.PING and (record.end or record.time) >= since
    ]
    offerings = {
        CircuitKey.of_nodeset(report.cluster, offering.name): offering
        for report in reports
        for row in report.rows
        for offering in row.offerings
    }
    kept = _without_repeats(kept, offerings)
    start = max(since, min((record.time for record in kept), default=since))
    zones = {zone for offering in offerings.values() for zone in offering.zones}
    has_jobs = any(record.what in _SHOWS_JOBS for record in kept)
    return History(title, start, now, kept, offerings, sorted(zones), has_jobs=has_jobs)


def _without_repeats(records: Sequence[Record], offerings: Mapping[CircuitKey, Nodeset]) -> list[Record]:
    """A pool's outage is its nodeset's over again, unless no nodeset met it."""
    drawing_on, outages = defaultdict(list), defaultdict(list)
    for key, offering in offerings.items():
        for pool in offering.pools.values():
            drawing_on[pool].append(key)
    for outage in sorted(
        (record for record in records if record.what == What.OUTAGE), key=lambda outage: outage.time
    ):
        outages[outage.key].append(outage)

    def repeats(record: Record) -> bool:
        return any(
            during(outages[key], record.time, record.end or record.time) for key in drawing_on[record.key]
        )

    return [record for record in records if record.key not in drawing_on or not repeats(record)]


def from_replay(timeline: Timeline) -> History:
    tallies = [
        Record(timeline.first, CircuitKey.of_replayed(name), what, timeline.last, count=number)
        for (name, what), number in timeline.tallies.items()
    ]
    return History(
        "replayed logs",
        timeline.first,
        timeline.last,
        [*timeline.outages(), *timeline.successes(), *tallies],
        zones=timeline.zones(),
        replayed=True,
        has_jobs=timeline.has_jobs,
        estimated_probe_time=timeline.probe_seconds,
    )
