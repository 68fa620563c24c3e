"""The facts that the plan needs about one nodeset. Each is worked out only if it is asked for."""

from dataclasses import dataclass
from functools import cached_property

from capacity_circuit.model import Nodeset
from circuit_agent.platforms.platform import Platform
from circuit_agent.slurm import demand, exclusions
from circuit_agent.slurm.failover import bounces
from circuit_agent.slurm.failover.notes import FailoverNotes
from circuit_agent.slurm.snapshot import Group, Job, Nodes, Snapshot, names, union


@dataclass(frozen=True)
class Site:
    platform: Platform
    lease: int = 300
    jobless_probes: bool = True
    owner: str = "agent"  # Tells this agent's reservations from a backup controller's.


@dataclass(frozen=True)
class NodesetFacts:
    nodeset: Nodeset
    snapshot: Snapshot
    notes: FailoverNotes
    queue: demand.Queue
    site: Site
    now: float

    @property
    def name(self) -> str:
        return self.nodeset.name

    @cached_property
    def nodes(self) -> Nodes:
        """`scontrol update` skips the rest of a hostlist after an unknown node, so those are left out."""
        mine = self.nodeset.names
        return mine if mine <= self.snapshot.nodes else mine & self.snapshot.nodes

    @cached_property
    def partitions(self) -> set[str]:
        return {name for name, nodes in self.snapshot.partitions.items() if not nodes.isdisjoint(self.nodes)}

    @cached_property
    def all_jobs(self) -> list[Job]:
        return self.queue.of(self.partitions)

    @cached_property
    def bounced(self) -> list[Job]:
        return bounces.bounced(self.all_jobs, self.name, self.nodes, self.notes, self.site.platform)

    @cached_property
    def waiting(self) -> list[Job]:
        return demand.waiting(self.all_jobs, self.now)

    @cached_property
    def wanted(self) -> bool:
        return bool(self.waiting) or demand.just_started(self.all_jobs, self.now)

    @cached_property
    def job_on_its_way(self) -> bool:
        """Whether a requeued job is working down the tiers, and so must not be offered the first again."""
        return any(
            (job.state == "PENDING" and self.now - job.submitted < 30)
            or (job.state == "CONFIGURING" and self.nodes.isdisjoint(names(job.nodes)))
            for job in self.all_jobs
            if job.restarts
        )

    @cached_property
    def launchable(self) -> Nodes:
        """Nodes that someone else has reserved just now are used only if there is no other."""
        ours = exclusions.in_place(self.snapshot)
        theirs = [one for name, one in self.snapshot.reservations.items() if name not in ours]
        ready = self.nodes & self.snapshot.ready
        return ready - union(one.nodes for one in theirs if one.start <= self.now) or ready

    @cached_property
    def failed(self) -> Nodes:
        """Those that a launch has left DOWN. Until then, the platform's own `down` is still to come."""
        return union(group.nodes & self.nodes for group in self._unclaimed if _failed(group))

    @cached_property
    def resting(self) -> Nodes:
        groups = (group for group in self._unclaimed if "powering_down" in group.flags and not _failed(group))
        return union(group.nodes & self.nodes for group in groups)

    @cached_property
    def _unclaimed(self) -> list[Group]:
        """The groups that have no person's reason, and no power-down pending."""
        return [
            group
            for group in self.snapshot.groups
            if "power_down" not in group.flags
            and (not group.reason or self.site.platform.from_launch(group.reason))
        ]

    def note(self) -> str:
        """For `status`."""
        if pattern := self.site.platform.own_failover:
            down = [one for one in self.snapshot.groups if "down" in one.flags and one.nodes & self.nodes]
            codes = {match[1] for group in down if (match := pattern.match(group.reason))}
            return f"in the platform's own failover: {', '.join(sorted(codes))}"[:200] if codes else ""
        missing = len(self.nodeset.names) - len(self.nodes)
        return f"Slurm does not have {missing} of its nodes" if missing else ""


def _failed(group: Group) -> bool:
    never_up = "powering_up" in group.flags or "powered_down" in group.flags
    return "down" in group.flags and never_up and bool(group.reason)
