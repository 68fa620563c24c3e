"""Which circuits an event is evidence for. The cause and the witness set the scope."""

from capacity_circuit.events import Event
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import AUDIT, Cause, Nodeset
from capacity_circuit.report import Row


def counts(cause: Cause, nodeset: Nodeset) -> bool:
    """A flex-start request reports an empty pool while it queues normally."""
    waiting = nodeset.flex_start and cause is Cause.STOCKOUT
    return not waiting and cause not in (Cause.IGNORED, Cause.TRANSIENT)


def choice_made(event: Event, row: Row) -> Nodeset | None:
    """The own choice or the alternative that a launch was of, if only one can be meant."""
    if not row.alternatives:
        return row.unmasked
    there = [one for one in row.choices if event.zone in one.zones]
    if len(there) > 1 and event.diagnosis.machine_type:
        there = [one for one in there if one.machine_type in ("", event.diagnosis.machine_type)]
    return there[0] if len(there) == 1 else None


def scope(event: Event, cluster: str, nodeset: Nodeset) -> list[CircuitKey]:
    """The keys of the circuits that an event of this nodeset's belongs in."""
    diagnosis, own = event.diagnosis, CircuitKey.of_nodeset(cluster, nodeset.name)
    if not counts(diagnosis.cause, nodeset):
        return []
    pools = _pools_tried(event, nodeset) if event.source == AUDIT else []
    if pools and diagnosis.cause is Cause.SUCCESS:
        return [*pools, own]
    # Google's word on the machine type outweighs what a cluster registered.
    if pools and diagnosis.machine and diagnosis.machine_type in ("", nodeset.machine_type):
        return [*pools, own] if event.region or len(nodeset.zones) == 1 else pools
    return [own]


def _pools_tried(event: Event, nodeset: Nodeset) -> list[CircuitKey]:
    """A region refuses one VM at once only if none of the nodeset's zones has room for it."""
    whole_region = event.region and not event.zone and event.diagnosis.machine and len(event.nodes) == 1
    return [
        pool
        for zone, pool in nodeset.pools.items()
        if zone == event.zone or (whole_region and zone.startswith(f"{event.region}-"))
    ]
