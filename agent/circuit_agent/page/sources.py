"""Where the report's history comes from."""

from collections.abc import Iterable, Mapping

from capacity_circuit.history import Record, outage
from capacity_circuit.model import Circuit, nodeset_key
from capacity_circuit.report import Report
from circuit_agent.page import History
from circuit_agent.replay.ledger import Ledger


def from_store(
    title: str,
    reports: Iterable[Report],
    circuits: Mapping[str, Circuit],
    records: Iterable[Record],
    since: float,
    now: float,
) -> History:
    """An outage is recorded when it ends, so those still going on come from the circuits."""
    going_on = [found for key, circuit in circuits.items() if (found := outage(key, circuit, now))]
    kept = [one for one in [*records, *going_on] if one.what != "ping" and (one.end or one.time) >= since]
    labels, zones = {}, set[str]()
    for report in reports:
        for nodeset in (row.nodeset for row in report.rows):
            pools = ", ".join(key.removeprefix("pool ") for key in nodeset.pools.values())
            labels[nodeset_key(report.cluster, nodeset.name)] = f"{report.cluster}/{nodeset.name}" + (
                f": {pools}" if pools else ""
            )
            zones.update(nodeset.zones)
    start = max(since, min((record.time for record in kept), default=since))
    return History(title, start, now, kept, labels, sorted(zones))


def from_replay(ledger: Ledger) -> History:
    records = list(ledger.outages())
    return History("replayed logs", ledger.first, ledger.last, records, zones=ledger.zones(), replayed=True)
