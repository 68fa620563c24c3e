"""Failover, as the pass sees it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from capacity_circuit.decision import Decision
from capacity_circuit.errors import Problem
from capacity_circuit.report import Row
from capacity_circuit.text import count
from circuit_agent.base.actions import Action
from circuit_agent.base.notes import Notes
from circuit_agent.base.reconciler import ALERT, QUIET, SOON, Observation, Plan, Reconciler
from circuit_agent.config import Config
from circuit_agent.htcondor.failover.edits import Edit, Move, Reschedule
from circuit_agent.htcondor.failover.plan import Routing, plan
from circuit_agent.htcondor.packing import fits, vm_size
from circuit_agent.htcondor.reading import PoolReading
from circuit_agent.htcondor.snapshot import PoolSnapshot, Size

NEGOTIATION = 20  # The negotiator starts no cycle sooner than this after the last.


@dataclass(frozen=True)
class PoolFailoverNotes:
    NAME: ClassVar[str] = "htcondor failover 1"

    rescheduled: float = 0
    reschedule_due: bool = False


class PoolFailover(Reconciler[PoolReading]):
    name = "failover"

    def __init__(self, notes: Notes, run: Callable[..., str], config: Config) -> None:
        super().__init__(notes, run)
        self.config = config
        self._routed: tuple[PoolReading, Routing] | None = None

    def observe(self, reading: PoolReading) -> Observation:
        return Observation(reading.launches, reading.circumstances)

    def plan(self, reading: PoolReading, decisions: Mapping[str, Decision], now: float) -> Plan:
        snapshot, notes = reading.snapshot, self.notes.recall(PoolFailoverNotes)
        routing = plan(snapshot, self.config.nodesets, decisions, now, sized=bool(self.config.sizing))
        self._routed, actions = (reading, routing), list(routing.actions)
        if (_moves(actions) or notes.reschedule_due) and abs(now - notes.rescheduled) >= NEGOTIATION:
            actions.append(Reschedule())
        rows = [self._row(name, decision, routing, snapshot) for name, decision in decisions.items()]
        watchful = routing.waiting.total() or any(decision.limited for decision in decisions.values())
        wait = reading.rested(SOON if actions else ALERT if watchful else QUIET, now)
        return Plan(actions, wait, reading.problems, rows=rows, stranded=sorted(routing.stranded))

    def intend(self, reading: PoolReading, actions: Sequence[Action], now: float) -> None:
        if Reschedule() in actions:
            self.notes.remember(PoolFailoverNotes(rescheduled=now))
        elif _moves(actions):
            self.notes.remember(replace(self.notes.recall(PoolFailoverNotes), reschedule_due=True))

    def apply(self, action: Action) -> None:
        try:
            super().apply(action)
        except Problem:
            # condor_qedit fails in the same words whether it may not edit the jobs, or they have started since.
            if (
                not isinstance(action, Edit)
                or self.run("condor_q", "-allusers", *action.which, "-af", "ProcId").strip()
            ):
                raise

    def demand(self, reading: PoolReading) -> Mapping[str, Counter[Size]]:
        """By group, the idle jobs that it has once this pass has moved them, or else as they are pinned now."""
        if self._routed and self._routed[0] is reading:
            return self._routed[1].demand
        nodesets, pinned = self.config.nodesets, defaultdict[str, Counter[Size]](Counter)
        for _, kind in reading.snapshot.jobs:
            if kind.at in nodesets and fits(kind, nodesets[kind.at], reading.snapshot):
                pinned[kind.at][kind.size] += 1
        return pinned

    def _row(self, name: str, decision: Decision, routing: Routing, snapshot: PoolSnapshot) -> Row:
        nodeset, waiting, note = self.config.nodesets[name], routing.waiting[name], ""
        if misfits := routing.misfits[name]:
            size = vm_size(nodeset, snapshot)
            note = (
                f"{count(misfits, 'idle job')} cannot run on its {'spot' if nodeset.spot else 'standard'} VMs,"
                f" which have {count(int(size.cpus), 'CPU')}, {size.memory:,.0f} MiB and {count(int(size.gpus), 'GPU')}"
            )
        return Row(nodeset, decision, waiting, waiting > 0, note=note)


def _moves(actions: Sequence[Action]) -> bool:
    return any(isinstance(action, Move) for action in actions)
