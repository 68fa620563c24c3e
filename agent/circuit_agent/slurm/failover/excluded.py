"""Which of a nodeset's nodes are excluded: all that have no working VM, but for those that its allowance frees."""

from functools import cached_property
from itertools import dropwhile, islice

from capacity_circuit.hostlist import ordered
from circuit_agent.slurm.demand import Want
from circuit_agent.slurm.failover import spares
from circuit_agent.slurm.failover.allowance import admissible
from circuit_agent.slurm.failover.facts import Facts
from circuit_agent.slurm.snapshot import NO_NODES, Nodes, union


def excluded(facts: Facts, allowance: int | None) -> Nodes:
    snapshot, unwanted = facts.situation.snapshot, spares.unwanted(facts)
    # A static node would keep a more expensive VM for ever.
    static = (facts.nodes & snapshot.static) - snapshot.warm if facts.only_for_jobs else NO_NODES
    always = unwanted | spares.unanswered(facts) | static
    if allowance is None:
        return always
    ration = _Ration(facts, allowance, unwanted)
    freed = ration.launching | ration.next_to_launch(facts.launchable - static) if allowance else NO_NODES
    return (facts.nodes - snapshot.warm - freed) | ration.withheld_vms | (always - static)


class _Ration:
    """Frees an allowance so that no job is split. Slurm makes up a job's size from whatever is free, anywhere."""

    def __init__(self, facts: Facts, allowance: int, unwanted: Nodes) -> None:
        self.facts, self.allowance, self.situation = facts, allowance, facts.situation
        snapshot = facts.situation.snapshot
        self.booting = (facts.nodes & snapshot.booting) - unwanted
        # VMs that a job could have, now or as soon as they have booted.
        self.idle = ((facts.nodes & snapshot.idle) - unwanted) | (
            self.booting - snapshot.busy - snapshot.withdrawn
        )
        self.admissible = admissible(facts)
        self.nodes_wanted = sum(want.size * want.number for want in self.admissible)
        self.splittable = [
            want
            for want in facts.waiting
            if want.size > 1 and want.fits_one_nodeset and self._free_elsewhere(want)
        ]

    def _free_elsewhere(self, want: Want) -> int:
        free = self.situation.free_among(want.usable)
        return len(free) - len(free & self._here_or_giving_way)

    @cached_property
    def _here_or_giving_way(self) -> Nodes:
        """Two nodesets that have both refused a large launch would each leave the small jobs to the other.

        So the first counts on the later ones to free nothing.
        """
        if not self.facts.decision.refused:
            return self.facts.nodes
        from_here_on = dropwhile(lambda nodeset: nodeset.name != self.facts.name, self.situation.nodesets)
        return union(
            nodeset.names for nodeset in from_here_on if self.situation.decisions[nodeset.name].refused
        )

    @cached_property
    def _room_for_all(self) -> int | None:
        """The nodes to free if every waiting job may come at once, which leaves none of them short."""
        few_enough = sum(want.number for want in self.admissible) <= self.allowance
        if not self.splittable or not few_enough or not set(self.splittable) <= set(self.admissible):
            return None
        needed = self.nodes_wanted - len(self.idle)
        return needed if needed <= len(self.facts.launchable) else None

    @cached_property
    def withheld_vms(self) -> Nodes:
        """VMs that are too few for a job that would take them, and the rest of its nodes elsewhere."""
        if not self.idle or self._room_for_all is not None:
            return NO_NODES
        short = [want for want in self.splittable if len(self.idle & want.usable) < want.size]
        if any(self._free_elsewhere(want) >= want.size for want in short):
            return self.idle  # Only for the moment that it takes the job to go there.
        return self.idle & self.situation.ledger.spare if short else NO_NODES

    @property
    def launching(self) -> Nodes:
        """Launches for jobs that are under way. They use up the allowance."""
        return self.booting - self.withheld_vms

    def next_to_launch(self, launchable: Nodes) -> Nodes:
        """Nodes that a job names come first, then those that it may use, and then those that are free already."""
        named = union(want.named for want in self.admissible)
        usable = union(want.usable for want in self.admissible)
        best_first = sorted(
            ordered(launchable),
            key=lambda node: (node not in named, node not in usable, node in self.situation.picture.excluded),
        )
        # An allowance that is spread over several jobs' nodes could start none of them.
        for want in sorted(self.admissible, key=lambda want: want.size):
            lacking = want.size - len((self.idle - self.withheld_vms) & want.usable)
            if 0 < lacking <= len(launchable & want.usable):
                first = set(islice(filter(want.usable.__contains__, best_first), lacking))
                best_first.sort(key=lambda node: node not in first)
                break
        return frozenset(best_first[: max(0, self._room())])

    def _room(self) -> int:
        facts, idle, room = self.facts, len(self.idle - self.withheld_vms), self._room_for_all
        if room is None:
            room = self.allowance - len(self.launching & self.situation.snapshot.busy)
            if self._shares_free_partition() and not facts.decision.probing:
                # A job that arrives would take what is freed before the agent saw it, so none is freed ahead.
                room = min(room, self.nodes_wanted - idle)
            # Freeing nothing would starve a job that can run only here, so then a split is risked.
            starving = facts.decision.refused and not all(map(self._free_elsewhere, self.admissible))
            for want in self.splittable:
                too_few_to_split = want.size - 1 - idle - self._free_elsewhere(want)
                if too_few_to_split > 0 or not starving:
                    room = min(room, too_few_to_split)
        return min([room, *(want.size - 1 - idle for want in facts.waiting if facts.refused(want))])

    def _shares_free_partition(self) -> bool:
        free, partitions = self.situation.picture.free - self.facts.nodes, self.situation.snapshot.partitions
        return any(not free.isdisjoint(partitions[name]) for name in self.facts.partitions)
