"""Which of a nodeset's choices may be launched just now, and what that leaves the nodeset as a whole. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

from capacity_circuit.alternatives import Alternative
from capacity_circuit.classify import SHORTAGES, is_shortage
from capacity_circuit.decision import Decision, Phase
from capacity_circuit.hostlist import fold
from capacity_circuit.model import Nodeset
from capacity_circuit.report import AlternativeRow
from capacity_circuit.text import when
from circuit_agent.slurm.snapshot import Snapshot
from circuit_agent.slurm.vms import VMs


def misfit(alternative: Alternative, nodeset: Nodeset, snapshot: Snapshot) -> str:
    """Why it is never launched, if so. Slurm drains a node that registers with less than its definition."""
    machine = alternative.machine
    if alternative.fault or not machine:
        return alternative.fault
    for node in (
        one for one, nodes in snapshot.settings.hardware.items() if not nodes.isdisjoint(nodeset.names)
    ):
        gpus = [(sort, count) for name, sort, count in node.gres if name == "gpu"]
        sizes = (
            ("CPUs", machine.cpus, node.cpus),
            ("MiB of memory", machine.memory, node.memory),
            ("GPUs", machine.gpus, sum(count for _, count in gpus)),
        )
        for what, has, needs in sizes:
            if has < needs:
                return f"it has {has:,} {what}, and Slurm's nodes are defined with {needs:,.0f}"
        for sort, _ in gpus:
            if sort.lower().replace("_", "-").removeprefix("nvidia-") not in machine.gpu_type:
                return f"its GPUs are {machine.gpu_type}, and Slurm's nodes are defined with {sort}"
    return ""


@dataclass(frozen=True)
class Choices:
    nodeset: Nodeset
    alternatives: Sequence[Alternative]
    decisions: Mapping[str, Decision]
    vms: VMs
    snapshot: Snapshot
    now: float
    smallest_job: int = 1  # Of those that wait.

    @property
    def own(self) -> Decision:
        return self.decisions[self.nodeset.name]

    @cached_property
    def one_zone(self) -> bool:
        """On a shared partition Slurm gives a job any warm nodes, and they are in one placement group."""
        rules = self.snapshot.settings.partitions
        homes = self.snapshot.partitions_of(self.nodeset.names)
        return len(self.nodeset.zones) == 1 and not all(
            name in rules and rules[name].exclusive for name in homes
        )

    @cached_property
    def _zones_in_use(self) -> set[tuple[str, ...]]:
        return {origin.zones for origin in self.vms.live(self.nodeset.name)} if self.one_zone else set()

    def forbidden(self, alternative: Alternative) -> str:
        """Why the config does not allow it just now, if so."""
        own, outage = self.own, self.own.outage
        if fault := misfit(alternative, self.nodeset, self.snapshot):
            return f"never launched: {fault}"
        if own.phase is Phase.OVERRIDDEN and not own.own_choice_only:
            return "the whole nodeset has been opened"
        if outage and not own.own_choice_only and not self._short(own):
            return "the nodeset's own failure is not a shortage"
        carries_on = not alternative.dearer and self._zones_in_use == {alternative.zones}
        if self.now < self.allowed_from(alternative) and not carries_on:
            return (
                f"not before {when(self.allowed_from(alternative))}"
                if own.out
                else "the own choice is not out"
            )
        return ""

    @staticmethod
    def _short(decision: Decision) -> bool:
        evidence = decision.outage.evidence if decision.outage else None
        return bool(evidence and (evidence.cause in SHORTAGES or is_shortage(evidence.text)))

    def allowed_from(self, alternative: Alternative) -> float:
        if not alternative.after:
            return 0
        return self.own.since + alternative.after if self.own.out and self.own.since else inf

    def counted_with(self, alternative: Alternative) -> tuple[str, ...]:
        return tuple(one.name for one in self.alternatives if one.number == alternative.number)

    def _nodes_on(self, *choices: str) -> list[str]:
        live = self.vms.live(self.nodeset.name).items()
        return [node for origin, nodes in live if origin.choice in choices for node in nodes]

    def _room(self, choice: Nodeset) -> float:
        """Nodes that are booting are left out, since they use up the nodeset's allowance already."""
        if not isinstance(choice, Alternative) or not choice.max_nodes:
            return inf
        return choice.max_nodes - len(set(self._nodes_on(*self.counted_with(choice))) - self.snapshot.booting)

    def _blocked(self, choice: Nodeset) -> str:
        if isinstance(choice, Alternative) and (why := self.forbidden(choice)):
            return why
        if self._zones_in_use - {choice.zones}:
            return f"the nodeset's VMs are in {min(self._zones_in_use - {choice.zones})[0]}, and it uses one zone at a time"
        return "" if self._room(choice) > 0 else "it is at its max_nodes"

    @cached_property
    def usable(self) -> list[Nodeset]:
        """Whatever their circuits say."""
        return [one for one in (self.nodeset, *self.alternatives) if not self._blocked(one)]

    @cached_property
    def best(self) -> Nodeset | None:
        """Of those that are due a probe, a dearer one comes first, since only a job can try it."""

        def merit(choice: Nodeset) -> tuple[float, bool, bool]:
            decision = self._within_max_nodes(choice)
            if self._room(choice) < self.smallest_job:
                return -1, False, False  # It would keep the jobs from trying a choice that has room for them.
            allowance = 0 if decision.out else decision.allowance or inf
            preferred = dearer(choice) if decision.probing else not dearer(choice)
            return allowance, decision.probing, preferred

        return max(self.usable, key=merit, default=None)

    @cached_property
    def decision(self) -> Decision:
        """The nodeset's, as failover needs it."""
        return self._within_max_nodes(self.best) if self.best else Decision(Phase.BLOCKED, 0)

    def _within_max_nodes(self, choice: Nodeset) -> Decision:
        decision, room = self.decisions[choice.name], self._room(choice)
        if room == inf:
            return decision
        limited = replace(decision, refused=int(min(decision.refused or inf, room + 1)))
        if decision.out:
            return limited
        return replace(limited, phase=Phase.RECOVERING, allowance=int(min(decision.allowance or inf, room)))

    @property
    def note(self) -> str:
        """Why the own choice is not used, where its circuit does not say."""
        why = self._blocked(self.nodeset)
        return f"its own choice waits: {why}" if why else ""

    def rows(self, unused_because: str = "") -> tuple[AlternativeRow, ...]:
        return tuple(
            AlternativeRow(
                one,
                self.decisions[one.name],
                fold(self._nodes_on(one.name)),
                self.vms.node_seconds.get(one.name, 0),
                unused_because or self._blocked(one),
            )
            for one in self.alternatives
        )


def dearer(choice: Nodeset | None) -> bool:
    return isinstance(choice, Alternative) and choice.dearer
