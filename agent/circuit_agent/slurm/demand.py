"""Which jobs want which nodesets. Demand is a job that could really run there."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

from capacity_circuit.model import Nodeset
from circuit_agent.slurm import exclusions, words
from circuit_agent.slurm.matching import admits, lacks_only_nodes, suits, waits_for_nodes
from circuit_agent.slurm.snapshot import Hardware, Job, Needs, Nodes, Partition, Snapshot, names, union

JUST_NOW = 300  # Seconds. A job that started this recently has just wanted every nodeset that it could use.


class _Reach(NamedTuple):
    """All that decides which nodes a job may use. Jobs that ask for different things mostly share one."""

    partitions: tuple[str, ...]
    unsuited: tuple[Hardware, ...]
    inside: tuple[str, ...] | None  # The reservations that it is confined to.
    barred: tuple[str, ...]  # Others' reservations that it would run into.
    avoided: str


@dataclass(eq=False)
class Want:
    """Jobs that want the same nodes."""

    size: int
    partitions: tuple[str, ...]
    usable: Nodes  # Managed or not.
    named: Nodes
    nodesets: Mapping[str, Nodes]  # Those that it would draw on, each with its usable nodes.
    fits_one_nodeset: bool
    exclusive: bool  # The platform gives each of the jobs VMs of its own.
    waiting: list[Job] = field(default_factory=list)  # Bounced jobs wait even while they are delayed.
    just_started: list[Job] = field(default_factory=list)

    @cached_property
    def number(self) -> int:
        return sum(job.number for job in self.waiting)

    @cached_property
    def sorts(self) -> list[Job]:
        """Of the waiting jobs that ask for the same, the one that has been eligible for longest."""
        latest_first = sorted(self.waiting, key=lambda job: -job.eligible)
        return list({(job.needs, job.batch): job for job in latest_first}.values())

    @cached_property
    def eligible(self) -> float:
        """When the first of the waiting jobs may start."""
        return min(job.eligible for job in self.waiting)


class Demand:
    def __init__(
        self, snapshot: Snapshot, nodesets: Sequence[Nodeset], bounced: Collection[str], now: float
    ) -> None:
        self.snapshot, self.nodesets, self.now = snapshot, nodesets, now
        ours = exclusions.in_place(snapshot)
        self._reservations = {name: one for name, one in snapshot.reservations.items() if name not in ours}
        self._nodes_in = cache(self._find_nodes)
        self._wants_of: dict[tuple[str, int, Needs, str], Want] = {}
        reach, wants = cache(self._reach), dict[tuple[_Reach, int, int, str], Want]()
        for job in snapshot.jobs:
            delayed = job.id in bounced and job.queued and lacks_only_nodes(job)
            waits = delayed or waits_for_nodes(job, now)
            if waits or job.booting or (job.nodes and now - job.started < JUST_NOW):
                key = reach(job.partitions, job.size, job.needs), job.size, job.needs.cpus, job.requested
                want = wants.get(key) or wants.setdefault(key, self._want(*key))
                (want.waiting if waits else want.just_started).append(job)
        self.wants = list(wants.values())
        self.by_nodeset: dict[str, list[Want]] = defaultdict(list)
        for want in self.wants:
            for name in want.nodesets:
                self.by_nodeset[name].append(want)

    def want_of(self, job: Job) -> Want:
        """Whether or not it is waiting for nodes."""
        key = job.partitions, job.size, job.needs, job.requested
        if key not in self._wants_of:
            reach = self._reach(job.partitions, job.size, job.needs)
            self._wants_of[key] = self._want(reach, job.size, job.needs.cpus, job.requested)
        return self._wants_of[key]

    def partitions_with_room(self, job: Job, free: Nodes) -> Iterator[str]:
        """Those that would admit it, and have enough of these nodes that suit it."""
        settings = self.snapshot.settings
        unsuited = (nodes for hardware, nodes in settings.hardware.items() if not suits(hardware, job.needs))
        free -= union(unsuited)
        for name, nodes in sorted(self.snapshot.partitions.items()):
            if not free.isdisjoint(nodes) and admits(
                settings.partitions.get(name, Partition()), job.size, job.needs, settings
            ):
                want = self.want_of(job._replace(partitions=name))
                if len(want.usable & nodes & free) >= job.size and want.named <= free:
                    yield name

    def _reach(self, partitions: str, size: int, needs: Needs) -> _Reach:
        settings, names = self.snapshot.settings, partitions.split(",")
        if len(names) > 1:  # Otherwise Slurm's reason for the wait has said whether the partition admits it.
            names = [
                name
                for name in names
                if admits(settings.partitions.get(name, Partition()), size, needs, settings)
            ]
        unsuited = tuple(hardware for hardware in settings.hardware if not suits(hardware, needs))
        its_own = {
            name: one for name, one in self._reservations.items() if name in needs.reservations.split(",")
        }
        confined = its_own and all(one.flags.isdisjoint(words.NOT_CONFINING) for one in its_own.values())
        inside = tuple(name for name, one in its_own.items() if one.start <= self.now) if confined else None
        barred = tuple(
            name
            for name, one in self._reservations.items()
            if not its_own
            and one.whole_nodes
            and words.ATTRACTS_JOBS not in one.flags
            and one.start <= self.now + needs.time_limit
            and self.now < one.end
        )
        return _Reach(tuple(names), unsuited, inside, barred, needs.avoided)

    def _find_nodes(self, reach: _Reach) -> tuple[Nodes, dict[str, Nodes]]:
        """All that it may use, and those of each nodeset."""
        snapshot = self.snapshot
        nodes = union(snapshot.partitions.get(name, frozenset()) for name in reach.partitions)
        if reach.unsuited:
            # Slurm accepted the job, so if nothing suits it, we have misread what it needs.
            nodes = nodes.difference(*(snapshot.settings.hardware[one] for one in reach.unsuited)) or nodes
        if reach.inside is not None:
            nodes &= union(self._reservations[name].nodes for name in reach.inside)
        if reach.barred or reach.avoided:
            nodes = nodes.difference(
                names(reach.avoided), *(self._reservations[one].nodes for one in reach.barred)
            )
        return nodes, {one.name: some for one in self.nodesets if (some := one.names & nodes)}

    def _want(self, reach: _Reach, size: int, cpus: int, requested: str) -> Want:
        (usable, by_nodeset), named = self._nodes_in(reach), names(requested)
        whole = {
            name: nodes
            for name, nodes in by_nodeset.items()
            if len(nodes) >= size and named <= nodes and self._has_cpus(nodes, cpus)
        }
        if whole or len(usable) < size:
            nodesets = whole
        elif len(named) >= size:
            nodesets = {name: nodes for name, nodes in by_nodeset.items() if not named.isdisjoint(nodes)}
        else:
            nodesets = by_nodeset
        rules = self.snapshot.settings.partitions
        exclusive = any(rules.get(name, Partition()).exclusive for name in reach.partitions)
        return Want(
            size,
            reach.partitions,
            named if len(named) >= size else usable,
            named,
            nodesets,
            bool(whole),
            exclusive,
        )

    def _has_cpus(self, nodes: Nodes, cpus: int) -> bool:
        if cpus <= len(nodes):
            return True
        sizes = [
            hardware.cpus
            for hardware, some in self.snapshot.settings.hardware.items()
            if not nodes.isdisjoint(some)
        ]
        return cpus <= len(nodes) * max(sizes, default=cpus)
