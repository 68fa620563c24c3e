"""The whole HTCondor failover: where each idle job belongs, given the decisions. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby, islice

from capacity_circuit.policy import Decision
from circuit_agent.config import NodesetSection
from circuit_agent.htcondor import edits
from circuit_agent.htcondor.packing import Room, suits, vm_size
from circuit_agent.htcondor.snapshot import Job, JobId, Kind, Size, Snapshot
from circuit_agent.scheduler import Action

PROBE_TURN = 300  # Jobs wait on a probe for this long, and then have as long on the fallback.
FALLBACK_CHANCE = 600  # A job that has just moved is not brought back to be a probe.
MAX_EDITS = 20  # In one pass.
NO_FALLBACK = "no fallback that it fits has capacity"


@dataclass
class Routing:
    actions: list[Action] = field(default_factory=list)
    demand: dict[str, Counter[Size]] = field(default_factory=lambda: defaultdict(Counter))  # After those.
    waiting: Counter[str] = field(default_factory=Counter)  # By home.
    stranded: set[str] = field(default_factory=set)


class _Planner:
    def __init__(
        self,
        snapshot: Snapshot,
        nodesets: Mapping[str, NodesetSection],
        decisions: Mapping[str, Decision],
        now: float,
    ) -> None:
        self.nodesets, self.decisions, self.now = nodesets, decisions, now
        self.warm, self.cold = dict[str, Room](), dict[str, Room]()
        self._choices: dict[Kind, list[str]] = {}
        for name, decision in decisions.items():
            if decision.allowance is not None:
                resting = decision.next_probe and (now - decision.next_probe) % (2 * PROBE_TURN) >= PROBE_TURN
                self.warm[name] = Room(one.free for one in snapshot.machines.values() if one.group == name)
                self.cold[name] = Room([vm_size(nodesets[name])] * (0 if resting else decision.allowance))

    def choices(self, kind: Kind) -> list[str]:
        if kind not in self._choices:
            home = self.nodesets[kind.home]
            others = [name for name in home.fallbacks if suits(kind, home, self.nodesets[name])]
            self._choices[kind] = [kind.home] if kind.stays else [kind.home, *others]
        return self._choices[kind]

    def place(self, kind: Kind) -> tuple[str, str]:
        """Where one job belongs, and why it waits there if it does."""
        for name in self.choices(kind):
            if name not in self.warm or self.warm[name].take(kind.size):
                return name, ""
            probing = self.decisions[name].probing
            spared = probing and name != kind.at and self.now - kind.moved < FALLBACK_CHANCE
            if not spared and self.cold[name].take(kind.size):
                return name, kind.told if probing and name == kind.at else ""
        return (
            kind.home,
            f"{kind.home} cannot start VMs, and the job cannot move: {kind.stays or NO_FALLBACK}",
        )

    def place_factory(self, kind: Kind) -> str:
        return next((name for name in self.choices(kind) if name not in self.warm), kind.home)


def plan(
    snapshot: Snapshot,
    nodesets: Mapping[str, NodesetSection],
    decisions: Mapping[str, Decision],
    now: float,
    *,
    last: bool = False,
) -> Routing:
    """With `last`, no agent will be there to move a factory's later jobs."""
    planner, found = _Planner(snapshot, nodesets, decisions, now), Routing()
    jobs = [job for job in snapshot.jobs if job.kind.home in nodesets and job.kind.at in nodesets]
    # Jobs that cannot move have the first claim on what room there is.
    in_turn = sorted(jobs, key=lambda job: len(planner.choices(job.kind)) > 1)
    places = {job.id: planner.place(job.kind) for job in in_turn}
    for (kind, (to, why)), number in Counter((job.kind, places[job.id]) for job in jobs).items():
        found.demand[to][kind.size] += number
        found.waiting[kind.home] += number
        if why.endswith(NO_FALLBACK):
            found.stranded.add(kind.home)
    found.actions += islice(_edits(jobs, places, now), MAX_EDITS)
    idle = Counter(job.id[0] for job in jobs) if snapshot.factories else Counter()
    for cluster, kind, to_come, present in snapshot.factories:
        if kind.home in nodesets and kind.at in nodesets:
            to = planner.place_factory(kind)
            found.demand[to][kind.size] += to_come
            found.waiting[kind.home] += to_come
            # While it has a running job, the factory's new jobs are moved as they appear instead.
            if to != kind.at and (idle[cluster] == present or last):
                found.actions.append(edits.edit_factory(cluster, kind, to, now))
    return found


def _edits(jobs: list[Job], places: Mapping[JobId, tuple[str, str]], now: float) -> Iterator[Action]:
    def change(job: Job) -> tuple[str, str] | None:
        return None if places[job.id] == (job.kind.at, job.kind.told) else places[job.id]

    by_route: dict[tuple[str, str], list[Job]] = defaultdict(list)
    for job in jobs:
        by_route[job.kind.at, job.kind.home].append(job)
    for (at, home), some in by_route.items():
        ranges = defaultdict(list)
        for place, run in groupby(some, change):
            if place:
                members = list(run)
                ranges[place].append(((members[0].id, members[-1].id), len(members)))
        for (to, why), spans in ranges.items():
            yield from edits.edit_jobs(at, home, to, why, spans, now)
