"""Sizing, as the pass sees it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from capacity_circuit.decision import Decision
from capacity_circuit.errors import Problem
from circuit_agent.base.actions import Action
from circuit_agent.base.notes import Notes
from circuit_agent.base.reconciler import QUIET, SOON, Plan, Reconciler
from circuit_agent.config import Config
from circuit_agent.htcondor.client import PoolClient
from circuit_agent.htcondor.reading import PoolReading
from circuit_agent.htcondor.sizing import plan as sizing
from circuit_agent.htcondor.sizing.actions import Claim, Delete, Grow, Retire, RetireAgain
from circuit_agent.htcondor.sizing.autoscaler import Autoscaler, unsized
from circuit_agent.htcondor.sizing.notes import SizingNotes, advance
from circuit_agent.htcondor.snapshot import Size
from circuit_agent.platforms.toolkit.htcondor import autoscaler_conflict

if TYPE_CHECKING:
    from circuit_agent.htcondor.groups import Manager

Demand = Callable[[PoolReading], Mapping[str, Counter[Size]]]  # By group, the idle jobs that it is to run.


class GroupSizing(Reconciler[PoolReading]):
    name = "sizing"

    def __init__(
        self,
        notes: Notes,
        client: PoolClient,
        config: Config,
        manager: Callable[[str], "Manager"],
        demand: Demand,
    ) -> None:
        super().__init__(notes, client.administer)
        self.client, self.config, self.manager, self.demand = client, config, manager, demand
        self.idle_time = config.sizing.idle_time if config.sizing else 0
        self.autoscaler = Autoscaler(config.state_dir)
        self._conflicts: dict[str, str] = {}
        self._to_claim: set[str] = set()
        self._unsized: list[str] = []

    def observe(self, reading: PoolReading) -> None:
        self.notes.remember(
            advance(self.notes.recall(SizingNotes), reading.snapshot, whole=not reading.problems)
        )

    def prepare(self, reading: PoolReading, now: float) -> None:
        shared = {name: why for name in reading.snapshot.groups if (why := autoscaler_conflict(name))}
        self._conflicts = {name: why for name, why in shared.items() if not self.autoscaler.guarded(name)}
        self._to_claim = {name for name in shared if self.autoscaler.claim_is_due(name, now)}
        self._unsized = unsized(self.config.nodesets)

    def plan(self, reading: PoolReading, decisions: Mapping[str, Decision], now: float) -> Plan:
        snapshot, notes = reading.snapshot, self.notes.recall(SizingNotes)
        demand, needs, actions = self.demand(reading), {}, list[Action]()
        problems = [f"not sizing {name}: {why}" for name, why in self._conflicts.items()] + self._unsized
        for name, group in snapshot.groups.items():
            if name not in self._conflicts:
                nodeset, decision = self.config.nodesets[name], decisions[name]
                need = needs[name] = sizing.need(nodeset, group, demand[name], decision, snapshot, notes)
                problems += [f"{vm} is not in the pool: fix it, or delete it" for vm in need.lost[:1]]
                actions += [Claim(nodeset=name)] if name in self._to_claim else []
                actions += sizing.plan(nodeset, group, need, decision, snapshot, notes, self.idle_time)
        notes = replace(notes, spare_since=sizing.spare_since(notes, needs, now))
        return Plan(actions, reading.rested(SOON if actions else QUIET, now), problems, notes=notes)

    def intend(self, reading: PoolReading, actions: Sequence[Action], now: float) -> None:
        for action in actions:
            if isinstance(action, Retire | RetireAgain):
                self.notes.remember(self.notes.recall(SizingNotes).retiring(action.vm, now))

    def apply(self, action: Action) -> None:
        match action:
            case Claim() | Grow() if why_not := self.client.cannot_retire():
                raise Problem(why_not)
            case Claim():
                self.autoscaler.claim(action.nodeset)
            case Grow(was, size):
                self.manager(action.nodeset).grow(was, size)
            case Delete():
                self.manager(action.nodeset).delete(action.links)
            case Retire(vm):
                try:
                    super().apply(action)
                except Problem:
                    # A VM that refuses is never deleted.
                    self.notes.remember(self.notes.recall(SizingNotes).keeping(vm))
                    raise
            case _:
                super().apply(action)
