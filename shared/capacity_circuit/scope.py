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
    choices = [row.unmasked, *(one.alternative for one in row.alternatives)]
    there = [one for one in choices if event.zone in one.zones]
    if len(there) > 1 and event.diagnosis.machine_type:
        there = [one for one in there if one.machine_type in ("", event.diagnosis.machine_type)]
    return there[0] if len(there) == 1 else None


def scope(event: Event, cluster: str, nodeset: Nodeset) -> list[CircuitKey]:
    """The keys of the circuits that an event of this nodeset's belongs in."""
    diagnosis, own = event.diagnosis, CircuitKey.of_nodeset(cluster, nodeset.name)
    if not counts(diagnosis.cause, nodeset):
        return []
    pool = nodeset.pools.get(event.zone) if event.source == AUDIT else None
    if pool and diagnosis.cause is Cause.SUCCESS:
        return [pool, own]
    # Google's word on the machine type outweighs what a cluster registered.
    if pool and diagnosis.machine and diagnosis.machine_type in ("", nodeset.machine_type):
        return [pool, own] if event.region or len(nodeset.zones) == 1 else [pool]
    return [own]
