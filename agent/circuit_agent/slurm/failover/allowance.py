"""Which of a nodeset's nodes are excluded: all that have no working VM, but for those that its allowance frees."""

from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile

from capacity_circuit.hostlist import ordered
from circuit_agent.slurm.demand import Want
from circuit_agent.slurm.failover.facts import NodesetFacts
from circuit_agent.slurm.failover.notes import SpareVM
from circuit_agent.slurm.snapshot import NO_NODES, Nodes, names, union

# In seconds.
OFFER = 75  # A spare VM waits this long for a job that could take it, which covers a gradual return...
KEEP = 150  # ...and this long for one that is held back.
NEXT_TIER = 30  # A job that was requeued this recently has yet to try its next nodeset.


@dataclass(frozen=True)
class Allowance(NodesetFacts):
    waits_its_turn: bool = False  # Behind another nodeset under the same quota.

    @cached_property
    def excluded(self) -> Nodes:
        if self.allowance is None:
            return self.unwanted_vms | self._static_with_no_choice | self._unanswered_probes
        without_vm = self.nodes - self.snapshot.warm
        freed = self._launching | self._next_to_launch if self.allowance else NO_NODES
        return (without_vm - freed) | self.unwanted_vms | self._withheld_vms | self._unanswered_probes

    @cached_property
    def _unanswered_probes(self) -> Nodes:
        """An alternative can open the nodeset while another choice is being probed. A job would fail with that probe."""
        launches = self.situation.notes.launches if self.name in self.situation.choices_in_force else {}
        return frozenset(node for node in self.spare_vms if node in launches and not launches[node].created)

    @cached_property
    def _static_with_no_choice(self) -> Nodes:
        """They would keep a dearer VM for ever."""
        return (self.nodes & self.snapshot.static) - self.snapshot.warm if self.only_for_jobs else NO_NODES

    @cached_property
    def allowance(self) -> int | None:
        """How many of its nodes users' jobs may launch at a time. None is any number."""
        allowance = self.decision.allowance
        if self._last_resort:
            allowance = 1
        elif self.decision.probing and (self.waits_its_turn or not self._job_may_probe):
            allowance = 0
        if not allowance:
            return allowance
        return max(allowance, min((want.size for want in self._admissible), default=0))

    @cached_property
    def _last_resort(self) -> bool:
        """Another's evidence never takes the last nodeset of a partition, or of a job that waits."""
        if not self.decision.borrowed:
            return False
        only_dead_ends = self.partitions <= self.situation.dead_ends
        return only_dead_ends or any(map(self.situation.has_nowhere_to_go, self.waiting))

    @cached_property
    def probe_would_crowd_out_jobs(self) -> bool:
        """At a limit, one VM cannot show that there is room for several, and it uses up the room that there is."""
        at_limit = self.decision.outage and self.decision.outage.at_limit
        return bool(at_limit and self.waiting) and all(want.size > 1 for want in self.waiting)

    @property
    def lets_job_probe(self) -> bool:
        return bool(self.decision.probing and self.allowance and self._admissible)

    @property
    def _job_may_probe(self) -> bool:
        if not self.situation.site.jobless_probes:
            return not self._job_on_its_way
        bounced = [bounce.times.get(self.name, 0) for _, bounce in self.situation.bounced.values()]
        rested = self.now - max(bounced, default=0) >= self.snapshot.settings.requeue_delay
        return (self.probe_would_crowd_out_jobs or self.only_for_jobs) and bool(self._admissible) and rested

    @property
    def _job_on_its_way(self) -> bool:
        """Whether a bounced job is working down the tiers, and so must not be offered the first again."""
        return any(
            (job.state == "PENDING" and self.now - job.submitted < NEXT_TIER)
            or (job.state == "CONFIGURING" and self.nodes.isdisjoint(names(job.nodes)))
            for want in self.situation.demand.by_nodeset[self.name]
            for job in (*want.waiting, *want.just_started)
            if job.restarts
        )

    def _refused(self, want: Want) -> bool:
        """Whether it is as large as a launch that was just refused."""
        return bool(self.decision.refused and want.size >= self.decision.refused)

    @cached_property
    def _admissible(self) -> list[Want]:
        return [want for want in self.waiting if want.eligible <= self.now and not self._refused(want)]

    # Spare VMs

    @cached_property
    def spare_vms(self) -> dict[str, SpareVM]:
        return {node: spare for node, spare in self.situation.notes.spare_vms.items() if node in self.nodes}

    @cached_property
    def unwanted_vms(self) -> Nodes:
        """The spare VMs that no job will take."""
        spares = self.spare_vms.items()
        return frozenset(
            node
            for node, spare in spares
            if not any(node in want.usable and self._would_take(want, spare) for want in self.waiting)
        )

    def _would_take(self, want: Want, spare: SpareVM) -> bool:
        if (
            want.size > 1
            and self.nodeset.placement
            and (want.exclusive or self.situation.resume_program_runs)
        ):
            return False  # This VM is not in the placement group that the job's others would be in.
        booted = spare.booted or self.now
        may_start = max(
            booted, want.eligible, (self.decision.refused_until or 0) if self._refused(want) else 0
        )
        return may_start <= booted + KEEP and self.now < may_start + OFFER

    # No job is split: Slurm makes up a job's size from whatever is free, here and in other nodesets.

    def _free_elsewhere(self, want: Want) -> int:
        free = self.situation.free_among(want.usable)
        return len(free) - len(free & self._here_or_giving_way)

    @cached_property
    def _here_or_giving_way(self) -> Nodes:
        """Two nodesets that have both refused a large launch would each leave the small jobs to the other.

        So the first counts on the later ones to free nothing.
        """
        if not self.decision.refused:
            return self.nodes
        from_here_on = dropwhile(lambda one: one.name != self.name, self.situation.nodesets)
        return union(one.names for one in from_here_on if self.situation.decisions[one.name].refused)

    @cached_property
    def _splittable(self) -> list[Want]:
        return [
            want
            for want in self.waiting
            if want.size > 1 and want.fits_one_nodeset and self._free_elsewhere(want)
        ]

    @cached_property
    def _room_for_all(self) -> int | None:
        """The nodes to free if every waiting job may come at once, which leaves none of them short."""
        few_enough = sum(want.number for want in self._admissible) <= (self.allowance or 0)
        if not self._splittable or not few_enough or not set(self._splittable) <= set(self._admissible):
            return None
        needed = self._nodes_wanted - len(self._idle)
        return needed if needed <= len(self.launchable) else None

    @cached_property
    def _withheld_vms(self) -> Nodes:
        """VMs that are too few for a job that would take them, and the rest of its nodes elsewhere."""
        if not self._idle or self._room_for_all is not None:
            return NO_NODES
        short = [want for want in self._splittable if len(self._idle & want.usable) < want.size]
        if any(self._free_elsewhere(want) >= want.size for want in short):
            return self._idle  # Only for the moment that it takes the job to go there.
        return self._idle.intersection(self.spare_vms) if short else NO_NODES

    # The nodes that are freed

    @cached_property
    def _launching(self) -> Nodes:
        """Launches for jobs that are under way. They use up the allowance."""
        return (self.nodes & self.snapshot.booting) - self.unwanted_vms - self._withheld_vms

    @cached_property
    def _idle(self) -> Nodes:
        """VMs that a job could have, now or as soon as they have booted."""
        booting = (self.nodes & self.snapshot.booting) - self.snapshot.busy - self.snapshot.withdrawn
        return ((self.nodes & self.snapshot.idle) | booting) - self.unwanted_vms

    @property
    def _nodes_wanted(self) -> int:
        return sum(want.size * want.number for want in self._admissible)

    @cached_property
    def _next_to_launch(self) -> Nodes:
        """Nodes that a job names come first, then those that it may use, and then those that are free already."""
        named = union(want.named for want in self._admissible)
        usable = union(want.usable for want in self._admissible)
        excluded = self.situation.excluded
        best_first = sorted(
            ordered(self.launchable - self._static_with_no_choice),
            key=lambda node: (node not in named, node not in usable, node in excluded),
        )
        return frozenset(best_first[: max(0, self._room)])

    @property
    def _room(self) -> int:
        idle = len(self._idle - self._withheld_vms)
        room = self._room_for_all
        if room is None:
            room = (self.allowance or 0) - len(self._launching & self.snapshot.busy)
            if self._shares_free_partition and not self.decision.probing:
                # A job that arrives would take what is freed before the agent saw it, so none is freed ahead.
                room = min(room, self._nodes_wanted - idle)
            for want in self._splittable:
                too_few_to_split = want.size - 1 - idle - self._free_elsewhere(want)
                # Freeing nothing would starve a job that can run only here, so then the split is risked.
                if too_few_to_split > 0 or not self._some_can_go_only_here:
                    room = min(room, too_few_to_split)
        return min([room, *(want.size - 1 - idle for want in self.waiting if self._refused(want))])

    @property
    def _shares_free_partition(self) -> bool:
        free = self.situation.free - self.nodes
        return any(not free.isdisjoint(self.snapshot.partitions[name]) for name in self.partitions)

    @property
    def _some_can_go_only_here(self) -> bool:
        """Whether a job would otherwise wait for as long as a refused launch does."""
        return bool(self.decision.refused) and any(
            not self._free_elsewhere(want) for want in self._admissible
        )
