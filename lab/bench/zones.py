"""Jobs of one to eight VMs arrive in a region whose zones come and go: the real chooser, beside its peers as described."""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from capacity_circuit.model import Nodeset
from capacity_circuit.offering import Offering
from circuit_agent.config import AlternativeConfig
from circuit_agent.platforms.toolkit.alternatives import Original, resolve
from circuit_agent.slurm.failover.probes import PROBE_GAP
from circuit_agent.slurm.launches.choose import RETRY_GAP, NoOffering, weigh
from circuit_agent.slurm.launches.menu import Menu, Need
from circuit_agent.slurm.ledger.records import Attempt
from lab.bench.measure import table
from lab.bench.replayed import EPOCH, LATENCY, Circuits, Zone, by_region, zones_in

JOB_EVERY = 1800  # Seconds, on average.
RECALL = 3  # Seconds for the agent to have Slurm call the script, for a probe or for a job that has waited.
REQUEUE_DELAY = 121  # Slurm's own, in seconds. The agent often lifts it, and gets no credit for that here.
KEPT_ATTEMPTS = 6  # Of one launch. No region here has more zones.
PATIENCE = 7200  # Seconds after a trace's end, when every zone has room. A job that still waits never starts.
TOOLKIT_DELAY = (60, 120)
GKE_BACKOFF, GKE_LOOP = (300, 1800), 10


@dataclass(eq=False)
class Job:
    arrived: float
    size: int
    interactive: bool  # Slurm cannot requeue such a job, so a failed launch kills it.
    ready: float = inf  # When it had its VMs, if it ever did.
    killed: bool = False
    requeues: int = 0
    tried: list[Attempt] = field(default_factory=list)  # Since it was last given nodes.
    eligible: float = 0  # It stays in Slurm's queue until then.
    held_back: bool = False  # By its nodeset's exclusion.


# It fills in what became of each job, and returns the number of failed launches.
Policy = Callable[[Sequence[Zone], list[Job], random.Random], int]


def arrivals(zones: Sequence[Zone]) -> Iterator[Job]:
    """Without those for which the trace never has room again."""
    draw, time = random.Random(zones[0].name), float(EPOCH)
    while (time := time + draw.expovariate(1 / JOB_EVERY)) < zones[0].end:
        job = Job(time, draw.choice([1, 1, 2, 4, 8]), draw.random() < 1 / 3)
        if min(one.next_time(time + 7200, job.size, has_room=True) for one in zones) < zones[0].end - 7200:
            yield job


def oracle(zones: Sequence[Zone], jobs: list[Job], draw: random.Random) -> int:
    for job in jobs:
        job.ready = min(one.next_time(job.arrived, job.size, has_room=True) for one in zones) + draw.uniform(
            *LATENCY
        )
    return 0


def toolkit(zones: Sequence[Zone], jobs: list[Job], draw: random.Random) -> int:
    """With `zones`, Google picks. It is taken always to pick one that has room, and to refuse at once if none has."""
    failed = 0
    for job in jobs:
        time = job.arrived
        while not any(zone.room(time) >= job.size for zone in zones) and time < zones[0].end:
            failed += 1
            if job.interactive:
                job.killed = True
                break
            job.requeues += 1
            time += draw.uniform(*TOOLKIT_DELAY)
        if not job.killed:
            job.ready = time + draw.uniform(*LATENCY)
    return failed


def gke(zones: Sequence[Zone], jobs: list[Job], draw: random.Random) -> int:
    """A zone that fails is left alone for five minutes, doubling to thirty. The smallest job goes first."""
    waiting, coming, failed, time = list[Job](), jobs[::-1], 0, float(EPOCH)
    until, backoff = Counter[str](), Counter[str]()
    while waiting or coming:
        next_try = max(time, min(until[one.name] for one in zones)) if waiting else inf
        if coming and coming[-1].arrived <= next_try:
            waiting.append(coming.pop())
            time = max(time, waiting[-1].arrived)
            continue
        zone, job = (
            next(one for one in zones if until[one.name] <= next_try),
            min(waiting, key=lambda one: one.size),
        )
        time = next_try
        if zone.room(time) >= job.size or time > zone.end:
            job.ready, backoff[zone.name] = time + draw.uniform(*LATENCY), 0
            waiting.remove(job)
        else:
            failed, time = failed + 1, time + draw.uniform(*LATENCY) + draw.uniform(0, GKE_LOOP)
            backoff[zone.name] = min(max(GKE_BACKOFF[0], 2 * backoff[zone.name]), GKE_BACKOFF[1])
            until[zone.name] = int(time) + backoff[zone.name]
    return failed


class Request(NamedTuple):
    """One that Compute Engine has yet to answer."""

    answered: float
    made: bool
    size: int
    offerings: Sequence[Offering]  # Only the one that Google chose, if it makes the VMs.
    job: Job | None  # A probe has none.


class Cluster:
    """One nodeset, with the region's other zones as its alternatives.

    The chooser and the circuits are the product's. Slurm's queue and failover are imitated: a batch job stays in the
    queue while the nodeset is excluded, and probes find out when it has room again. An interactive job is given
    nodes at once even then, so that every one of them depends on the chooser to survive.
    """

    def __init__(self, zones: Sequence[Zone], draw: random.Random) -> None:
        own = Nodeset(name="a", zones=(zones[0].name,))
        others = resolve(Original(own), [AlternativeConfig(zones=tuple(zone.name for zone in zones[1:]))])
        self.circuits = Circuits([Offering.own_choice(own), *others])
        self.zones, self.draw = {zone.name: zone for zone in zones}, draw
        self.queued: list[Job] = []
        self.on_nodes: list[Job] = []  # Those that have nodes, and for which no request is open.
        self.requests: list[Request] = []
        self.probed = 0.0  # When the latest probe began.
        self.failed_launches = 0

    def submit(self, job: Job) -> None:
        if job.interactive:
            self.on_nodes.append(job)
        else:
            self.queued.append(job)

    def step(self, now: float) -> float:
        """Does all that is due, and returns when there may be more to do."""
        for request in [request for request in self.requests if request.answered <= now]:
            self._answer(request)
        menu = self.circuits.menu(now)
        for request in self.requests:
            menu.take(request.offerings[0], request.size, request.offerings[1:])
        self._schedule(menu)
        self._probe(menu)  # In a pass, failover comes before the launches.
        refused = menu.own.refused or inf  # A launch that is too large for now lets the smaller ones by.
        for job in sorted(self.on_nodes, key=lambda job: (job.size >= refused, job.arrived)):
            self._choose_for(job, menu)
        return self._next_step(menu)

    def _schedule(self, menu: Menu) -> None:
        for job in [job for job in self.queued if job.eligible <= menu.now]:
            if not _has_room_for(job.size, menu):
                job.held_back = True
            elif job.held_back:
                job.held_back, job.eligible = False, menu.now + RECALL
            else:
                self.queued.remove(job)
                self.on_nodes.append(job)

    def _choose_for(self, job: Job, menu: Menu) -> None:
        outcome, _, also = weigh(Need(job.size, waits=job.interactive, tried=job.tried, any_zone=True), menu)
        if isinstance(outcome, Offering):
            self.on_nodes.remove(job)
            self._ask([outcome, *also], job, menu)
        elif outcome is NoOffering.FAIL:
            self.on_nodes.remove(job)
            if job.interactive:
                job.killed = True
            else:
                job.requeues += 1
                job.tried, job.eligible = [], menu.now + REQUEUE_DELAY
                self.queued.append(job)

    def _probe(self, menu: Menu) -> None:
        """While jobs are queued and no zone is healthy, one VM is asked for whenever a zone is due."""
        if not self.queued or not all(decision.limited for decision in menu.decisions.values()):
            return
        if menu.now < self.probed + PROBE_GAP:
            return
        if any(job.size == 1 for job in self.on_nodes):
            return  # That job makes the very attempts that a probe would.
        if offering := _due_a_probe(menu):
            self.probed = menu.now
            self._ask(
                [offering, *weigh(Need(for_job=False, probe=offering.key, any_zone=True), menu).also],
                None,
                menu,
            )

    def _ask(self, offerings: Sequence[Offering], job: Job | None, menu: Menu) -> None:
        """Google is taken to pick a zone that has room, as for the Toolkit. Its refusal takes as long as a zone's."""
        size, zones = job.size if job else 1, [self.zones[offering.zones[0]] for offering in offerings]
        with_room = [
            offering
            for offering, zone in zip(offerings, zones, strict=True)
            if zone.room(menu.now) >= size or menu.now > zone.end
        ]
        answered = menu.now + self.draw.uniform(*LATENCY)
        self.requests.append(Request(answered, bool(with_room), size, with_room[:1] or offerings, job))
        menu.take(offerings[0], size, offerings[1:])

    def _answer(self, request: Request) -> None:
        self.requests.remove(request)
        attempts = [
            self.circuits.answered(
                offering,
                request.size,
                request.answered,
                made=request.made,
                regional=len(request.offerings) > 1,
            )
            for offering in request.offerings
        ]
        attempt = replace(attempts[0], also=tuple(other.offering for other in attempts[1:]))
        if not request.made:
            self.failed_launches += 1
        if request.job and request.made:
            request.job.ready = request.answered
        elif request.job:
            request.job.tried = [*request.job.tried, attempt][-KEPT_ATTEMPTS:]
            self.on_nodes.append(request.job)

    def _next_step(self, menu: Menu) -> float:
        times = [request.answered for request in self.requests]
        if self.queued or self.on_nodes:
            times += [menu.now + RETRY_GAP, self.probed + PROBE_GAP]
            times += [job.eligible for job in self.queued]
            probes = [decision.next_probe or 0 for decision in menu.decisions.values()]
            times += [due + RECALL for due in probes if due > menu.now]
        return min((time for time in times if time > menu.now), default=inf)


def _due_a_probe(menu: Menu) -> Offering | None:
    due = [
        offering
        for offering in menu.offerings
        if menu.decisions[offering.name].probing and not menu.asked[offering.key]
    ]
    return min(due, key=lambda offering: menu.decisions[offering.name].next_probe or 0, default=None)


def _has_room_for(size: int, menu: Menu) -> bool:
    """As far as the circuits know."""
    return any(not decision.out and size < (decision.refused or inf) for decision in menu.decisions.values())


def ours(zones: Sequence[Zone], jobs: list[Job], draw: random.Random) -> int:
    cluster, coming, now = Cluster(zones, draw), jobs[::-1], float(EPOCH)
    while now < zones[0].end + PATIENCE:
        while coming and coming[-1].arrived <= now:
            cluster.submit(coming.pop())
        now = min(cluster.step(now), coming[-1].arrived if coming else inf)
    return cluster.failed_launches


POLICIES: dict[str, Policy] = {
    "An oracle": oracle,
    "capacity-circuit": ours,
    "Cluster Toolkit with `zones`": toolkit,
    "GKE's back-off (as described)": gke,
}


class Outcome(NamedTuple):
    jobs: int
    killed: int
    never_started: int  # Though they were not killed.
    requeues: int
    failed_launches: int
    # In seconds. A job that never started has waited for ever.
    batch_waits: list[float]
    interactive_waits: list[float]  # Of those that were not killed.


def measure(policy: Policy, homes: Sequence[Sequence[Zone]]) -> Outcome:
    """Each of `homes` is a region's zones, with the nodeset's own first."""
    jobs, failed = list[Job](), 0
    for zones in homes:
        arrived = list(arrivals(zones))
        failed += policy(zones, arrived, random.Random(1))
        jobs += arrived
    alive = [job for job in jobs if not job.killed]
    return Outcome(
        jobs=len(jobs),
        killed=len(jobs) - len(alive),
        never_started=sum(job.ready == inf for job in alive),
        requeues=sum(job.requeues for job in jobs),
        failed_launches=failed,
        batch_waits=[job.ready - job.arrived for job in alive if not job.interactive],
        interactive_waits=[job.ready - job.arrived for job in alive if job.interactive],
    )


def _mean_wait(waits: Sequence[float], oracles: Sequence[float]) -> str:
    return f"{fmean(waits):,.0f} s ({fmean(waits) / fmean(oracles):.2f})" if waits else ""


def run(*paths: Path) -> None:
    regions = [zones for zones in by_region(zones_in(paths, "*.csv")) if len(zones) > 1]
    homes = [zones[n:] + zones[:n] for zones in regions for n in range(len(zones))]
    if not homes:
        raise SystemExit("Those traces have no region with several zones.")
    best, rows = measure(oracle, homes), []
    for name, policy in POLICIES.items():
        outcome = measure(policy, homes)
        rows.append(
            (
                name,
                outcome.killed,
                outcome.never_started,
                _mean_wait(outcome.batch_waits, best.batch_waits),
                f"{median(outcome.batch_waits):.0f} s",
                # A policy that kills the jobs that would wait longest must not look the faster for it.
                "" if outcome.killed else _mean_wait(outcome.interactive_waits, best.interactive_waits),
                f"{outcome.requeues:,}",
                f"{outcome.failed_launches:,}",
            )
        )
    print(
        f"{best.jobs:,} jobs, {len(best.interactive_waits):,} of them interactive, with each of {len(homes)} zones as home"
        " in turn. In brackets: times the oracle's.\n"
    )
    waits = ("Mean batch wait", "Median batch wait", "Mean interactive wait")
    table(("Policy", "Jobs killed", "Never started", *waits, "Requeues", "Failed launches"), rows)
