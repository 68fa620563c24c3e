"""Putting back a drain that one of the agent's own commands cleared.

Slurm has no compare-and-set, so this can happen:

    1. The agent reads a node, which is not drained.
    2. An administrator drains it.
    3. The agent powers it down or resumes it, and Slurm clears the drain.

So a node that the agent has changed is watched for a person's reason that dates from between 1 and 3.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from capacity_circuit.decision import Decision
from capacity_circuit.loglines import REASON_SET, Line
from circuit_agent.base.actions import Action
from circuit_agent.base.notes import Notes
from circuit_agent.base.reconciler import QUIET, SOON, Plan, Reconciler
from circuit_agent.platforms.platform import Platform
from circuit_agent.slurm.actions import ClearsDrain, DrainAgain
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import NO_NODES, Nodes, Snapshot

WATCH = 10  # Seconds for which a node is watched after the change.
SLOWEST_PASS = 90  # Seconds from a read to the last of its pass's commands.


@dataclass(frozen=True)
class Change:
    time: float  # When the node was read, before the change.
    reason: str  # What it said then.
    until: float = 0  # When a read first showed that the change had been made.
    lost: str = ""  # A person's reason that was set between the two.
    standing: bool = False  # At the last read that drain was still there, with the power-down to come.


@dataclass(frozen=True)
class WatchNotes:
    NAME: ClassVar[str] = "slurm drain watch 1"

    changes: dict[str, Change] = field(default_factory=dict)  # By node.

    @property
    def lost_drains(self) -> dict[str, str]:
        """By node, the reason of a drain that may have been cleared."""
        return {node: change.lost for node, change in self.changes.items() if change.lost}


def advance(notes: WatchNotes, snapshot: Snapshot, lines: Sequence[Line], platform: Platform) -> WatchNotes:
    changes, pending = {}, snapshot.having("power_down") if notes.changes else NO_NODES
    for node, change in notes.changes.items():
        if change.standing and node in pending and node not in snapshot.withdrawn:
            # The drain has gone and the power-down has not come, so a person has ended it.
            change = Change(snapshot.time, snapshot.reason(node))
        latest = change.time + SLOWEST_PASS
        # Slurm carries out a power-down a moment after it is asked for.
        if not change.until and (node not in pending or snapshot.time > latest):
            change = replace(change, until=min(snapshot.time, latest))
        for text, time in _reasons_of(node, snapshot, lines):
            in_the_gap = change.time // 1 <= time // 1 <= (change.until or snapshot.time)
            # Once the clock has been set back, times say nothing.
            in_the_gap |= snapshot.time < change.time
            if in_the_gap and text != change.reason and not platform.markers.fullmatch(text):
                change = replace(change, lost=text)
        if node in snapshot.nodes and _still_matters(node, change, snapshot):
            changes[node] = replace(change, standing=node in pending and node in snapshot.withdrawn)
    return WatchNotes(changes)


def _reasons_of(node: str, snapshot: Snapshot, lines: Sequence[Line]) -> Iterator[tuple[str, float]]:
    """With their times. A resume can erase the reason, and then only the log has it."""
    for line in lines:
        if node in line.message and (written := REASON_SET.match(line.message)) and written[1] == node:
            yield written[2], line.time
    if group := snapshot.reasons.get(node):
        yield group.reason, group.time


def _still_matters(node: str, change: Change, snapshot: Snapshot) -> bool:
    if not change.lost:
        return not change.until or snapshot.time - change.until < WATCH
    # A drain that is there now will go if a power-down is still to come.
    return node not in snapshot.withdrawn or node in snapshot.having("power_down")


def plan(notes: WatchNotes, snapshot: Snapshot) -> Plan:
    """A drain would end a job that waits for the node to boot, so then it is put off."""
    not_now = snapshot.withdrawn | (snapshot.booting & snapshot.busy) if notes.changes else NO_NODES
    lost = [(node, reason) for node, reason in notes.lost_drains.items() if node not in not_now]
    return Plan([DrainAgain((node,), reason) for node, reason in lost], SOON if notes.changes else QUIET)


class DrainWatch(Reconciler[Reading]):
    name = "the drain watch"

    def __init__(
        self, notes: Notes, run: Callable[..., str], platform: Platform, claimed: Callable[[], Nodes]
    ) -> None:
        super().__init__(notes, run)
        self.platform, self.claimed = platform, claimed
        self.contested: Nodes = frozenset()  # Nodes whose drain may have been cleared.
        self._powering_down: Nodes = NO_NODES

    def observe(self, reading: Reading) -> None:
        notes = advance(self.notes.recall(WatchNotes), reading.snapshot, reading.lines, self.platform)
        self.notes.remember(notes)
        self.contested = frozenset(notes.lost_drains)

    def plan(self, reading: Reading, decisions: Mapping[str, Decision], now: float) -> Plan:
        return plan(self.notes.recall(WatchNotes), reading.snapshot.claimed_too(self.claimed()))

    def intend(self, reading: Reading, actions: Sequence[Action], now: float) -> None:
        snapshot = reading.snapshot
        nodes = [node for action in actions if isinstance(action, ClearsDrain) for node in action.nodes]
        new = {node: Change(snapshot.time, snapshot.reason(node)) for node in nodes}
        self.notes.remember(WatchNotes(self.notes.recall(WatchNotes).changes | new))
        self._powering_down = snapshot.having("power_down") if actions else NO_NODES

    def apply(self, action: Action) -> None:
        """A drain that is back for good is forgotten at once, since its owner may end it before the next read."""
        super().apply(action)
        if isinstance(action, DrainAgain) and self._powering_down.isdisjoint(action.nodes):
            changes = self.notes.recall(WatchNotes).changes
            self.notes.remember(
                WatchNotes({node: changes[node] for node in changes.keys() - set(action.nodes)})
            )
