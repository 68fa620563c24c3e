"""Preempted VMs that the sync restarts where they were, as it does a static node's. It never sees that fail.

So at its next listing the restart's Operation is fetched, and a failure is evidence. If the node could come back
in another zone, its VM is then deleted, and the sync has it launched afresh.
"""

from collections.abc import Iterator
from typing import NamedTuple

from capacity_circuit.classify import is_shortage
from capacity_circuit.offering import OWN
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import (
    Listing,
    ListingReply,
    Restarting,
)
from circuit_agent.slurm.launches.answers import with_errors
from circuit_agent.slurm.launches.menu import Need
from circuit_agent.slurm.launches.obstacles import allowed
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import KEPT, Ledger
from circuit_agent.slurm.ledger.records import Attempt


class _Restart(NamedTuple):
    operation: str
    time: float


class Restarts:
    """They are not saved, since the sync soon tries again."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._latest: dict[str, _Restart] = {}  # By node.

    def began(self, message: Restarting, now: float) -> None:
        self._latest[message.node] = _Restart(message.operation, now)

    def examine(self, listing: Listing, picture: Picture, now: float) -> ListingReply:
        """Until the hook has sent Operations, the reply has the questions that fetch them."""
        self._latest = {node: restart for node, restart in self._latest.items() if now - restart.time < KEPT}
        stopped = [node for node in self._latest if listing.statuses.get(node) == "TERMINATED"]
        if listing.operations is None:
            return ListingReply([], [self._latest[node].operation for node in stopped])
        to_move = []
        for attempt in self._failed(stopped, listing, picture, now):
            if attempt.id not in self.ledger.attempts:
                self.ledger.set("attempts", attempt.id, attempt)
            if is_shortage(attempt.text) and _could_move(attempt, listing, picture):
                to_move.append(attempt.nodes)
        return ListingReply(to_move)

    def _failed(self, nodes: list[str], listing: Listing, picture: Picture, now: float) -> Iterator[Attempt]:
        errors = {
            one.get("name"): one["error"].get("errors", ())
            for one in listing.operations or ()
            if "error" in one
        }
        for node in nodes:
            restart, nodeset, launch = (
                self._latest[node],
                picture.nodeset_of(node),
                self.ledger.launches.get(node),
            )
            _, zone, _, name = restart.operation.split("/")
            if nodeset and name in errors:
                offering = launch.offering if launch else OWN
                attempt = Attempt(name, nodeset.name, offering, node, restart.time, answered=now, zone=zone)
                yield with_errors(attempt, errors[name])


def _could_move(attempt: Attempt, listing: Listing, picture: Picture) -> bool:
    """A nodeset's static nodes stay in one zone, so any that runs keeps the others there."""
    static = picture.by_name[attempt.nodeset].names & picture.snapshot.static
    if attempt.nodeset not in picture.menus or any(
        listing.statuses.get(node) == "RUNNING" for node in static
    ):
        return False
    offerings = allowed(Need(for_job=False), picture.menus[attempt.nodeset])
    return any(offering.key != attempt.offering for offering in offerings)
