"""Which of a nodeset's nodes are excluded: all that have no working VM, but for those that its allowance frees."""

from dataclasses import dataclass
from functools import cached_property

from capacity_circuit.decision import Decision
from capacity_circuit.hostlist import ordered
from circuit_agent.slurm import demand, exclusions
from circuit_agent.slurm.failover.facts import NodesetFacts
from circuit_agent.slurm.snapshot import Job, Nodes, names, union

PROBE_OFFER = 30  # Seconds for which a probe's VM waits for the job that it suits.


@dataclass(frozen=True)
class Allowance(NodesetFacts):
    decision: Decision
    dead_ends: set[str]  # Partitions whose every node is in a nodeset that is out.

    @cached_property
    def excluded(self) -> Nodes:
        if self.allowance is None:
            return self.spare_probes
        without_vm = self.nodes - self.snapshot.warm
        freed = self._launching | self._next_to_launch if self.allowance else frozenset()
        return (without_vm - freed) | self.spare_probes

    @cached_property
    def allowance(self) -> int | None:
        """How many of its nodes users' jobs may launch at a time. None is any number."""
        allowance = self.decision.allowance
        if self._last_resort:
            allowance = 1
        elif self.decision.probing and (self.site.jobless_probes or self.job_on_its_way):
            allowance = 0
        if not allowance:
            return allowance
        return max(allowance, min((job.size for job in self.admissible), default=0))

    @cached_property
    def admissible(self) -> list[Job]:
        """The waiting jobs, but for those as large as a launch that was just refused."""
        refused = self.decision.refused
        return [job for job in self.waiting if job.size < refused] if refused else self.waiting

    @cached_property
    def spare_probes(self) -> Nodes:
        """Probe VMs that no job will take. One that is in no placement group suits only a one-node job."""
        suits = any(job.size == 1 or not self.nodeset.placement for job in self.admissible)
        probes = ((node, probe) for node, probe in self.notes.probe_nodes.items() if node in self.nodes)
        return frozenset(
            node for node, probe in probes if not suits or 0 < probe.booted < self.now - PROBE_OFFER
        )

    @cached_property
    def _last_resort(self) -> bool:
        """Another's evidence never takes a partition's last nodeset."""
        if not self.decision.borrowed or not (dead_ends := self.partitions & self.dead_ends):
            return False
        return dead_ends == self.partitions or bool(demand.waiting(self.queue.of(dead_ends), self.now))

    @cached_property
    def _launching(self) -> Nodes:
        """Launches for jobs that are under way. They use up the allowance."""
        return (self.nodes & self.snapshot.booting) - self.spare_probes

    @cached_property
    def _next_to_launch(self) -> Nodes:
        """What is left of the allowance: nodes that a job names first, and then those that are free already."""
        named = union(names(job.requested) for job in self.admissible if job.requested)
        excluded = union(one.nodes for one in exclusions.in_place(self.snapshot).values())
        best_first = sorted(ordered(self.launchable), key=lambda node: (node not in named, node in excluded))
        room = min((self.allowance or 0) - len(self._launching), self._room_short_of_refused_job)
        return frozenset(best_first[: max(0, room)])

    @property
    def _room_short_of_refused_job(self) -> int:
        """How many nodes can be freed before they and the idle VMs add up to a job that has to wait."""
        refused = self.decision.refused
        too_large = [job.size for job in self.waiting if refused and job.size >= refused]
        if not too_large:
            return len(self.nodes)
        with_vm = (self.nodes & self.snapshot.warm) | self._launching
        idle = with_vm - self.snapshot.busy - self.spare_probes
        return min(too_large) - 1 - len(idle)
