"""The facts that the plan needs about one nodeset. Each is worked out only if it is asked for."""

from dataclasses import dataclass
from functools import cached_property

from capacity_circuit.decision import Decision
from capacity_circuit.events import TIMED_OUT
from capacity_circuit.model import Nodeset
from circuit_agent.slurm.choices import dearer
from circuit_agent.slurm.demand import Want
from circuit_agent.slurm.failover.situation import Situation
from circuit_agent.slurm.snapshot import Group, Nodes, Snapshot, names, union


@dataclass(frozen=True)
class NodesetFacts:
    nodeset: Nodeset
    situation: Situation
    choice: Nodeset | None = None  # To see the nodeset as if it had only this one.

    @property
    def name(self) -> str:
        return self.nodeset.name

    @property
    def snapshot(self) -> Snapshot:
        return self.situation.snapshot

    @property
    def now(self) -> float:
        return self.situation.now

    @property
    def decision(self) -> Decision:
        return (
            self.situation.by_circuit[self.choice.name]
            if self.choice
            else self.situation.decisions[self.name]
        )

    @property
    def quota(self) -> str:
        """The one that it has run into, if any."""
        return self.decision.evidence.quota if self.decision.evidence else ""

    @property
    def creating(self) -> bool:
        """Whether one of its launches has yet to be answered."""
        launches = self.situation.notes.launches
        return any(not launches[node].created for node in self.nodes.intersection(launches))

    @property
    def only_for_jobs(self) -> bool:
        """Whether its decision is that of a dearer alternative."""
        choices = self.situation.choices_in_force.get(self.name)
        return dearer(self.choice or (choices.best if choices else None))

    @cached_property
    def nodes(self) -> Nodes:
        """`scontrol update` skips the rest of a hostlist after an unknown node, so those are left out."""
        mine = self.nodeset.names
        return mine if mine <= self.snapshot.nodes else mine & self.snapshot.nodes

    @cached_property
    def partitions(self) -> set[str]:
        return self.snapshot.partitions_of(self.nodes)

    @cached_property
    def waiting(self) -> list[Want]:
        return [want for want in self.situation.demand.by_nodeset[self.name] if want.waiting]

    @cached_property
    def just_wanted(self) -> list[Want]:
        """By jobs that have started elsewhere. One that took a VM of this nodeset needed no new one."""
        wants = self.situation.demand.by_nodeset[self.name]
        return [
            want
            for want in wants
            if any(self.nodes.isdisjoint(names(job.nodes)) for job in want.just_started)
        ]

    @property
    def wanted(self) -> bool:
        return bool(self.waiting or self.just_wanted)

    @cached_property
    def launchable(self) -> Nodes:
        return self.nodes & self.snapshot.ready

    @cached_property
    def returnable(self) -> Nodes:
        """Nodes that a launch has left DOWN. Until then, the platform's own `down` is still to come."""
        platform = self.situation.site.platform
        # One that timed out may have a VM, and a platform that frees nodes knows when that has gone.
        failed = [
            one
            for one in self._unclaimed
            if _failed(one) and not (platform.frees_nodes and TIMED_OUT in one.reason)
        ]
        return union(group.nodes & self.nodes for group in failed)

    @cached_property
    def resting(self) -> Nodes:
        """Those that are powering down, though they have no VM to delete."""
        groups = [one for one in self._unclaimed if "powering_down" in one.flags and "down" not in one.flags]
        return union(group.nodes & self.nodes for group in groups).intersection(
            self.situation.notes.failed_nodes
        )

    @cached_property
    def _unclaimed(self) -> list[Group]:
        """The groups that have no person's reason."""
        from_launch = self.situation.site.platform.from_launch
        return [group for group in self.snapshot.groups if not group.reason or from_launch(group.reason)]

    def note(self) -> str:
        """For `status`."""
        if pattern := self.situation.site.platform.own_failover:
            down = [one for one in self.snapshot.groups if "down" in one.flags and one.nodes & self.nodes]
            codes = {match[1] for group in down if (match := pattern.match(group.reason))}
            return f"in the platform's own failover: {', '.join(sorted(codes))}"[:200] if codes else ""
        if (choices := self.situation.choices_in_force.get(self.name)) and choices.note:
            return choices.note
        missing = len(self.nodeset.names) - len(self.nodes)
        return f"Slurm does not have {missing} of its nodes" if missing else ""


def _failed(group: Group) -> bool:
    # On an exclusive partition a power-down is pending from the start, but Slurm puts it off while the node boots.
    stuck = "powering_up" in group.flags or (
        "powered_down" in group.flags and "power_down" not in group.flags
    )
    return "down" in group.flags and stuck and bool(group.reason)
