"""Failover, as the pass sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from capacity_circuit.decision import Decision
from circuit_agent.base.actions import Action
from circuit_agent.base.notes import Notes
from circuit_agent.base.reconciler import ALERT, QUIET, NodesetEvent, Plan, Reconciler
from circuit_agent.slurm.failover import launches
from circuit_agent.slurm.failover.facts import Site
from circuit_agent.slurm.failover.notes import FailoverNotes, intend
from circuit_agent.slurm.failover.plan import plan
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Nodes


class Failover(Reconciler[Reading]):
    name = "failover"

    def __init__(
        self, notes: Notes, run: Callable[..., str], site: Site, claimed: Callable[[], Nodes]
    ) -> None:
        """`claimed` gives the nodes that a person has set aside, though their state may not show it."""
        super().__init__(notes, run)
        self.site, self.claimed = site, claimed
        self.watchful = False  # Whether a new job, or a node that has booted, is worth an early pass.

    def observe(self, reading: Reading) -> Sequence[NodesetEvent]:
        before = self.notes.recall(FailoverNotes)
        notes, events = launches.observe(
            before, reading.snapshot, reading.lines, reading.nodesets, self.site.platform
        )
        self.notes.remember(notes)
        return events

    def plan(self, reading: Reading, decisions: Mapping[str, Decision], now: float) -> Plan:
        snapshot = reading.snapshot.claimed_too(self.claimed())
        planned = plan(
            snapshot, self.notes.recall(FailoverNotes), reading.nodesets, decisions, self.site, now
        )
        self.watchful = planned.again < QUIET or any(one.limited for one in decisions.values())
        return planned if reading.logs_followed else replace(planned, again=min(planned.again, ALERT))

    def intend(self, reading: Reading, actions: Sequence[Action], now: float) -> None:
        self.notes.remember(intend(self.notes.recall(FailoverNotes), actions, now))
