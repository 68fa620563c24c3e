"""One nodeset in the situation. Each fact is worked out only if it is asked for."""

from dataclasses import dataclass
from functools import cached_property

from capacity_circuit.decision import Decision
from capacity_circuit.model import Nodeset
from capacity_circuit.offering import Offering
from circuit_agent.slurm.demand import Want
from circuit_agent.slurm.failover.situation import Situation
from circuit_agent.slurm.launches import groups
from circuit_agent.slurm.snapshot import Nodes, names


@dataclass(frozen=True)
class Facts:
    nodeset: Nodeset
    situation: Situation
    offering: Offering | None = None  # To see the nodeset as if it had only this one.

    @property
    def name(self) -> str:
        return self.nodeset.name

    @property
    def decision(self) -> Decision:
        situation = self.situation
        return (
            situation.picture.decisions[self.offering.name]
            if self.offering
            else situation.decisions[self.name]
        )

    @property
    def quota(self) -> str:
        """The one that it has run into, if any."""
        return self.decision.evidence.quota if self.decision.evidence else ""

    @property
    def only_for_jobs(self) -> bool:
        """Whether its decision is that of an alternative that no probe may use."""
        if self.offering:
            return self.offering.only_for_jobs
        outlook = self.situation.outlooks.get(self.name)
        return bool(outlook and outlook.offering.only_for_jobs)

    @cached_property
    def only_groups_are_short(self) -> bool:
        in_doubt = self.nodeset.placement and self.decision.limited
        return in_doubt and groups.only_groups_are_short(self.name, self.situation.ledger)

    @cached_property
    def nodes(self) -> Nodes:
        """`scontrol update` skips the rest of a hostlist after an unknown node, so those are left out."""
        mine, known = self.nodeset.names, self.situation.snapshot.nodes
        return mine if mine <= known else mine & known

    @cached_property
    def launchable(self) -> Nodes:
        return self.nodes & self.situation.snapshot.ready

    @cached_property
    def partitions(self) -> set[str]:
        return self.situation.snapshot.partitions_of(self.nodes)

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

    def refused(self, want: Want) -> bool:
        """Whether it is as large as a launch that was just refused."""
        return bool(self.decision.refused and want.size >= self.decision.refused)
