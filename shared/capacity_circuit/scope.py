"""Which circuits an event is evidence for. The cause and the witness set the scope."""

from capacity_circuit.events import Event
from capacity_circuit.hostlist import expand
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import AUDIT, HOOK, Cause, Nodeset
from capacity_circuit.report import Report, Row


def counts(cause: Cause, nodeset: Nodeset) -> bool:
    """A flex-start request reports an empty pool while it queues normally."""
    waiting = nodeset.flex_start and cause is Cause.STOCKOUT
    return not waiting and cause not in (Cause.IGNORED, Cause.TRANSIENT)


def reported_until(row: Row, report: Report) -> float:
    """The time up to which the nodeset's launches are known."""
    return row.attempts_until or report.time


def offering_tried(event: Event, row: Row, report: Report) -> Nodeset | None:
    """The offering that an audit entry is about, if that can be told. An entry says nothing of spot."""
    if not row.alternatives:
        return row.nodeset
    there = [one for one in row.offerings if event.zone in one.zones]
    if len(there) > 1 and event.diagnosis.machine_type:
        there = [one for one in there if one.machine_type in ("", event.diagnosis.machine_type)]
    if len(there) < 2:
        return there[0] if there else None
    time = event.time or 0
    if row.unhooked or not report.acting(time):  # The Toolkit launched it alone.
        return row.nodeset if there[0] is row.nodeset else None
    earlier = [
        one for one in row.attempts if one.began <= time and not expand(one.nodes).isdisjoint(event.nodes)
    ]
    if not earlier or reported_until(row, report) < time:
        return None
    latest = max(one.began for one in earlier)
    names = {
        one.offering for one in earlier if one.began == latest
    }  # A regional request has one for each zone.
    return next((one for one in there if one.name in names), None)


def scope(event: Event, cluster: str, nodeset: Nodeset, *, first_hand: bool = False) -> list[CircuitKey]:
    """The keys of the circuits that an event of this nodeset's belongs in.

    An agent has its own cluster's events at first hand. In the cloud, only Google speaks for a pool.
    """
    diagnosis, own = event.diagnosis, CircuitKey.of_nodeset(cluster, nodeset.name)
    if not counts(diagnosis.cause, nodeset):
        return []
    pools = _pools_tried(event, nodeset) if first_hand or event.source == AUDIT else []
    if diagnosis.cause is Cause.SUCCESS:
        return [*pools, own]
    # Google's word on the machine type outweighs what a cluster registered.
    ran_out = diagnosis.machine and diagnosis.machine_type in ("", nodeset.machine_type)
    if pools and ran_out and event.source in (AUDIT, HOOK) and event.size == 1:
        return [*pools, own] if event.region or len(nodeset.zones) == 1 else pools
    return [own]


def _pools_tried(event: Event, nodeset: Nodeset) -> list[CircuitKey]:
    """A region refuses one VM at once only if none of the nodeset's zones has room for it."""
    whole_region = event.region and not event.zone and event.diagnosis.machine and len(event.nodes) == 1
    only_zone = not event.zone and not event.region and len(nodeset.zones) == 1
    return [
        pool
        for zone, pool in nodeset.pools.items()
        if zone == event.zone or only_zone or (whole_region and zone.startswith(f"{event.region}-"))
    ]
