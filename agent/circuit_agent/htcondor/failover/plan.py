"""Failover's plan: where each idle job belongs, given the decisions. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby, islice

from capacity_circuit.decision import Decision
from circuit_agent.base.actions import Action
from circuit_agent.config import NodesetConfig
from circuit_agent.htcondor.failover import edits
from circuit_agent.htcondor.packing import Room, fits, vm_size
from circuit_agent.htcondor.snapshot import IdleJob, JobId, Kind, PoolSnapshot, Size

PROBE_TURN = 300  # Jobs wait on a probe for this long, and then have as long on the fallback.
FALLBACK_CHANCE = 600  # A job that has just moved is not brought back to be a probe.
MAX_EDITS = 20  # In one pass.
NO_FALLBACK = "no fallback that it fits has capacity"
MISFIT = "it asks for more than its group's VMs have, or for the other of spot and standard"


@dataclass
class Routing:
    actions: list[Action] = field(default_factory=list)
    demand: dict[str, Counter[Size]] = field(default_factory=lambda: defaultdict(Counter))  # After those.
    misfits: Counter[str] = field(default_factory=Counter)  # Jobs left on a group whose VMs cannot run them.
    waiting: Counter[str] = field(default_factory=Counter)  # By home.
    stranded: set[str] = field(default_factory=set)


class _Planner:
    def __init__(
        self,
        snapshot: PoolSnapshot,
        nodesets: Mapping[str, NodesetConfig],
        decisions: Mapping[str, Decision],
        now: float,
        sized: bool,
    ) -> None:
        self.snapshot, self.nodesets, self.decisions, self.now = snapshot, nodesets, decisions, now
        self.warm, self.cold = dict[str, Room](), dict[str, Room]()  # VMs that it has, and that it may add.
        self.choices = cache(self._choices)  # Thousands of jobs share a kind.
        sized = sized and any(decision.limited for decision in decisions.values())
        for name, decision in decisions.items():
            free = [one.free for one in snapshot.machines.values() if one.group == name]
            if decision.allowance is not None:
                resting = decision.next_probe and (now - decision.next_probe) % (2 * PROBE_TURN) >= PROBE_TURN
                more = 0 if resting else decision.allowance
            elif sized:
                more = nodesets[name].max_size - len(free)
            else:
                continue  # Only its own autoscaler knows its limit.
            self.warm[name], self.cold[name] = Room(free), Room([vm_size(nodesets[name], snapshot)] * more)

    def base(self, kind: Kind) -> str:
        """Its home, unless it is somewhere that we would not have put it."""
        return kind.home if kind.at in self.nodesets[kind.home].fallbacks else kind.at

    def _choices(self, kind: Kind) -> list[str]:
        """The groups that it may use and whose VMs can run it, best first."""
        base = self.nodesets[self.base(kind)]
        movable = not kind.stays and base.name == kind.home and self.decisions[base.name].limited
        groups = [base, *(self.nodesets[name] for name in base.fallbacks if movable)]
        return [one.name for one in groups if one.os == base.os and fits(kind, one, self.snapshot)]

    def place(self, kind: Kind) -> tuple[str, str]:
        """Where one job belongs, and why it waits there if it does."""
        for name in self.choices(kind):
            if name not in self.warm or self.warm[name].take(kind.size):
                return name, ""
            probing = self.decisions[name].probing
            spared = probing and name != kind.at and self.now - kind.moved < FALLBACK_CHANCE
            if not spared and self.cold[name].take(kind.size):
                return name, kind.told if probing and name == kind.at else ""
        if full := self.closed(kind):
            return kind.at if kind.at in full else full[0], ""
        base = self.base(kind)
        if not self.choices(kind):
            return base, MISFIT if self.decisions[base].limited else ""
        return base, f"{base} cannot start VMs, and the job cannot move: {kind.stays or NO_FALLBACK}"

    def closed(self, kind: Kind) -> list[str]:
        return [name for name in self.choices(kind) if not self.decisions[name].limited]


def plan(
    snapshot: PoolSnapshot,
    nodesets: Mapping[str, NodesetConfig],
    decisions: Mapping[str, Decision],
    now: float,
    *,
    sized: bool = False,
    last: bool = False,
) -> Routing:
    """With `sized`, each group's max_size holds. With `last`, no agent will move a factory's later jobs."""
    planner, found = _Planner(snapshot, nodesets, decisions, now, sized), Routing()

    def tally(kind: Kind, to: str, number: int) -> None:
        found.waiting[kind.home] += number
        if fits(kind, nodesets[to], snapshot):
            found.demand[to][kind.size] += number
        else:
            found.misfits[to] += number

    jobs = [job for job in snapshot.jobs if job.kind.home in nodesets and job.kind.at in nodesets]
    # Jobs that cannot move have the first claim on what room there is.
    in_turn = sorted(jobs, key=lambda job: len(planner.choices(job.kind)) > 1)
    places = {job.id: planner.place(job.kind) for job in in_turn}
    for (kind, (to, why)), number in Counter((job.kind, places[job.id]) for job in jobs).items():
        tally(kind, to, number)
        if why.endswith(NO_FALLBACK):
            found.stranded.add(kind.home)
    found.actions += islice(_edits(jobs, places, now), MAX_EDITS)
    idle = Counter((job.id[0], planner.base(job.kind)) for job in jobs) if snapshot.factories else Counter()
    for cluster, kind, to_come, present in snapshot.factories:
        if kind.home in nodesets and kind.at in nodesets:
            to = next(iter(planner.closed(kind)), planner.base(kind))
            tally(kind, to, to_come)
            # An edit reaches all its jobs. If one runs, or has another home, they are moved as they appear.
            if to != kind.at and (idle[cluster, kind.home] == present or last):
                found.actions.append(edits.edit_factory(cluster, kind, to, now))
    return found


def _edits(jobs: list[IdleJob], places: Mapping[JobId, tuple[str, str]], now: float) -> Iterator[Action]:
    def change(job: IdleJob) -> tuple[str, str] | None:
        return None if places[job.id] == (job.kind.at, job.kind.told) else places[job.id]

    by_route: dict[tuple[str, str], list[IdleJob]] = defaultdict(list)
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
