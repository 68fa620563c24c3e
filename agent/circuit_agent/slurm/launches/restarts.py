"""Preempted VMs that the sync restarts where they were, as it does a static node's. It never sees that fail.

So a failed start is looked up, and is evidence. If the node could come back in another zone, its VM is then deleted,
and the sync has it launched afresh.
"""

from collections.abc import Iterator, Mapping, Sequence

from capacity_circuit.classify import is_shortage
from capacity_circuit.events import parse_time
from capacity_circuit.model import Nodeset
from capacity_circuit.offering import OWN
from circuit_agent.base.merge import Json
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import Listing, ListingReply
from circuit_agent.slurm.launches.answers import with_errors
from circuit_agent.slurm.launches.endings import operations_of, questions
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import KEPT, Ledger
from circuit_agent.slurm.ledger.records import Attempt

START = "start"


def examine(listing: Listing, ledger: Ledger, picture: Picture, now: float) -> ListingReply:
    """Until the hook has sent Operations, the reply has the questions that fetch them."""
    # The sync sets a node DOWN before its first restart.
    restarted = picture.snapshot.down.intersection(listing.spot)
    zones = {node: zone for node, zone in listing.stopped_in.items() if node in restarted}
    if listing.operations is None:
        return ListingReply([], list(questions(zones, [START])))
    to_move = []
    for nodeset, attempt in _failed_starts(zones, listing.operations, ledger, picture, now):
        if attempt.id not in ledger.attempts:
            ledger.set("attempts", attempt.id, attempt)
        has_other_zone = any(not other.only_for_jobs for other in picture.offerings[nodeset.name][1:])
        if has_other_zone and is_shortage(attempt.text):
            to_move.append(attempt.nodes)
    return ListingReply(to_move)


def _failed_starts(
    zones: Mapping[str, str], operations: Sequence[Json], ledger: Ledger, picture: Picture, now: float
) -> Iterator[tuple[Nodeset, Attempt]]:
    for node, zone in zones.items():
        nodeset, starts = picture.nodeset_of(node), operations_of(node, [START], operations)
        if not (nodeset and starts and "error" in starts[-1]):
            continue
        time, launch = parse_time(starts[-1]["insertTime"]), ledger.launches.get(node)
        if now - time < KEPT:
            offering = launch.offering if launch else OWN
            attempt = Attempt(
                f"{START} {node} {time:.0f}", nodeset.name, offering, node, time, answered=now, zone=zone
            )
            yield nodeset, with_errors(attempt, starts[-1]["error"]["errors"])
