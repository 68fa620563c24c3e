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
from circuit_agent.htcondor.snapshot import COMPUTED, HOME, IdleJob, JobId, Kind, PoolSnapshot, Size

PROBE_TURN = 300  # Jobs wait on a probe for this long, and then have as long on the fallback.
FALLBACK_CHANCE = 600  # A job that has just moved is not brought back to be a probe.
MAX_EDITS = 20  # In one pass.
NO_CAPACITY = "fallback that it fits has capacity available"
MISFIT = "it asks for more than its group's VMs have, or for the other of spot and standard"


@dataclass
class Routing:
    actions: list[Action] = field(default_factory=list)
    demand: dict[str, Counter[Size]] = field(default_factory=lambda: defaultdict(Counter))  # After those.
    misfits: Counter[str] = field(default_factory=Counter)  # Jobs left on a group whose VMs cannot run them.
    waiting: Counter[str] = field(default_factory=Counter)  # By home.
    stranded: set[str] = field(default_factory=set)


def _base(kind: Kind, nodesets: Mapping[str, NodesetConfig]) -> str:
    """Its home if the agent moved it, or else where it is."""
    could_have = kind.home in nodesets and kind.at in nodesets[kind.home].fallbacks
    return kind.home if (kind.placed or could_have) and kind.stays != COMPUTED else kind.at


def _obstacle(kind: Kind, base: str) -> str:
    if kind.stays or base != kind.home:
        return kind.stays or f"it was pinned there by hand after it had left its {HOME}"
    if kind.refused:
        return (
            f"HTCondor does not start it on {' or '.join(sorted(kind.refused))}, and no other {NO_CAPACITY}"
        )
    return f"no {NO_CAPACITY}"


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

    def _choices(self, kind: Kind) -> list[str]:
        """The groups that it may use and whose VMs can run it, best first."""
        base = self.nodesets[_base(kind, self.nodesets)]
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
        base = _base(kind, self.nodesets)
        if not self.choices(kind):
            return base, MISFIT if self.decisions[base].limited else ""
        return base, f"{base} has no capacity available for it, and it cannot move: {_obstacle(kind, base)}"

    def closed(self, kind: Kind) -> list[str]:
        return [name for name in self.choices(kind) if not self.decisions[name].limited]


def plan(
    snapshot: PoolSnapshot,
    nodesets: Mapping[str, NodesetConfig],
    decisions: Mapping[str, Decision],
    now: float,
    *,
    sized: bool = False,
) -> Routing:
    """With `sized`, each group's max_size holds."""
    planner, found = _Planner(snapshot, nodesets, decisions, now, sized), Routing()

    def tally(kind: Kind, to: str, number: int) -> None:
        found.waiting[kind.home] += number
        if fits(kind, nodesets[to], snapshot):
            found.demand[to][kind.size] += number
        else:
            found.misfits[to] += number

    def watched(kind: Kind) -> bool:
        return kind.home in nodesets and _base(kind, nodesets) in nodesets

    jobs = [job for job in snapshot.jobs if watched(job.kind)]
    # Jobs that cannot move have the first claim on what room there is.
    in_turn = sorted(jobs, key=lambda job: len(planner.choices(job.kind)) > 1)
    places = {job.id: planner.place(job.kind) for job in in_turn}
    for (kind, (to, why)), number in Counter((job.kind, places[job.id]) for job in jobs).items():
        tally(kind, to, number)
        if why.endswith(NO_CAPACITY):
            found.stranded.add(kind.home)
    # These were moved from a group that has since been taken out of the config.
    orphans = [job for job in snapshot.jobs if job.kind.placed and job.kind.home not in nodesets]
    places |= {job.id: (_base(job.kind, nodesets), "") for job in orphans}
    found.actions += islice(_edits(jobs + orphans, places, now), MAX_EDITS)
    # A factory is never moved, since the jobs that it has yet to make may be pinned elsewhere, and would inherit
    # its home. Each is moved as it appears, and until then counts as demand where it is likely to go.
    idle = (
        Counter((job.id[0], _base(job.kind, nodesets)) for job in jobs) if snapshot.factories else Counter()
    )
    for cluster, kind, to_come, present in snapshot.factories:
        if watched(kind):
            to = next(iter(planner.closed(kind)), _base(kind, nodesets))
            tally(kind, to, to_come)
            if kind.at != to == kind.home and idle[cluster, to] == present:
                found.actions.append(edits.return_factory(cluster, kind))
    return found


def release(snapshot: PoolSnapshot, nodesets: Mapping[str, NodesetConfig]) -> list[Action]:
    """Put every job back as its owner pinned it. The snapshot has the held and running jobs too."""
    jobs = [
        job for job in snapshot.jobs if job.kind.placed or {job.kind.at, job.kind.home} <= nodesets.keys()
    ]
    places = {job.id: (_base(job.kind, nodesets), "") for job in jobs}
    actions = list(_edits(jobs, places, snapshot.time, idle=False))
    pins = defaultdict(set)
    for (cluster, _), kind in snapshot.jobs:
        pins[cluster].add(COMPUTED if kind.stays == COMPUTED else _base(kind, nodesets))
    for cluster, kind, *_ in snapshot.factories:
        # One whose jobs have different pins gives each its own, and an edit would overwrite them all.
        if _base(kind, nodesets) != kind.at and pins[cluster] <= {kind.home}:
            actions.append(edits.return_factory(cluster, kind))
    return actions


def _edits(
    jobs: list[IdleJob], places: Mapping[JobId, tuple[str, str]], now: float, *, idle: bool = True
) -> Iterator[Action]:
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
            yield from edits.edit_jobs(at, home, to, why, spans, now, idle=idle)
