"""What the last pass knew, by which launches are chosen for until the next. Pure."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from math import inf
from typing import Self

from capacity_circuit.decision import Decision
from capacity_circuit.model import Nodeset
from capacity_circuit.offering import Offering, OfferingKey
from capacity_circuit.scope import counts
from circuit_agent.slurm import exclusions
from circuit_agent.slurm.demand import Demand
from circuit_agent.slurm.launches.budget import LONGEST, TAIL, spending
from circuit_agent.slurm.launches.consent import objection
from circuit_agent.slurm.launches.fit import misfit
from circuit_agent.slurm.launches.menu import Bar, Menu, Need, Obstacle, Obstacles
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Stage
from circuit_agent.slurm.preemptions import Preemptions
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import NO_NODES, Job, Needs, Nodes, Snapshot, names, union

# Seconds for which an attempt with no answer keeps others from its offering's allowance.
ANSWER_AWAITED = 180


@dataclass(frozen=True)
class Picture:
    snapshot: Snapshot
    nodesets: Sequence[Nodeset]
    offerings: Mapping[str, Sequence[Offering]]  # By nodeset.
    decisions: Mapping[str, Decision]
    per_month: float | None = None  # The budget.
    preemptions: Preemptions = field(default_factory=Preemptions)
    after_preemptions: int = 0

    @classmethod
    def of(cls, reading: Reading, decisions: Mapping[str, Decision], claimed: Nodes = NO_NODES) -> Self:
        steering = reading.per_month, reading.preemptions, reading.after_preemptions
        return cls(
            reading.snapshot.claimed_too(claimed), reading.nodesets, reading.offerings, decisions, *steering
        )

    @cached_property
    def jobs_on(self) -> dict[str, list[Job]]:
        """The jobs that wait for each node to boot. Every component of a heterogeneous job waits for all."""
        booting = {job.leader for job in self.snapshot.jobs if job.booting}
        whole, found = defaultdict(list), defaultdict[str, list[Job]](list)
        for job in self.snapshot.jobs if booting else ():
            if job.leader in booting:
                whole[job.leader].append(job)
        for jobs in whole.values():
            for node in (node for job in jobs for node in names(job.nodes)):
                found[node] += jobs
        return dict(found)

    @cached_property
    def barred(self) -> Callable[[str, Needs], Obstacles]:
        """Given a nodeset's name and what a job asks for, the alternatives that it may not have, and why."""

        @cache
        def features(name: str) -> frozenset[str]:
            nodes = next(one.names for one in self.nodesets if one.name == name)
            sorts = self.snapshot.settings.hardware.items()
            return frozenset().union(*(sort.features for sort, some in sorts if not some.isdisjoint(nodes)))

        @cache
        def find(name: str, needs: Needs) -> Obstacles:
            own, *others = self.offerings[name]
            return {one.key: why for one in others if (why := objection(needs, one, own, features(name)))}

        return find

    @cached_property
    def resume_timeouts(self) -> dict[str, float]:
        return {one.name: self.snapshot.resume_timeout(one.names) for one in self.nodesets}

    @cached_property
    def boot_limits(self) -> dict[str, float]:
        return {one.name: self.snapshot.boot_limit(one.names) for one in self.nodesets}

    @cached_property
    def _over_times(self) -> dict[str, float]:
        return {one.name: self.snapshot.over_time(one.names) for one in self.nodesets}

    def menu(self, nodeset: Nodeset, ledger: Ledger, now: float) -> Menu:
        offerings = self.offerings[nodeset.name]
        asked = [launch for _, launch in ledger.of(nodeset.names & ledger.at(Stage.ASKED))]
        return Menu(
            offerings,
            self.decisions,
            now,
            {one.key: why for one in offerings[1:] if (why := self._ruled_out(one, nodeset, ledger, now))},
            Counter(launch.offering for _, launch in ledger.of(nodeset.names & ledger.away)),
            Counter(launch.offering for launch in asked if now - launch.asked < ANSWER_AWAITED),
            inf if self.per_month is None else spending(ledger, self.per_month, now).left,
            self.churn(nodeset.name),
            {
                one.offering
                for one in ledger.attempts.values()
                if one.answered > self.snapshot.time and one.nodeset == nodeset.name
                if one.failed and one.cause and counts(one.cause, nodeset)
            },
        )

    @cached_property
    def _misfit(self) -> Callable[[Offering, Nodes], str]:
        return cache(
            lambda offering, nodes: misfit(
                offering, nodes, self.snapshot.settings, budgeted=self.per_month is not None
            )
        )

    def _ruled_out(self, offering: Offering, nodeset: Nodeset, ledger: Ledger, now: float) -> Obstacle | None:
        if never := self._misfit(offering, nodeset.names):
            return Obstacle(Bar.MISFIT, never)
        lesson = ledger.lesson(offering, now)
        return Obstacle(Bar.SET_ASIDE, lesson) if lesson else None

    def seconds_for(self, jobs: Sequence[Job], nodeset: str) -> float:
        """For how long a VM that is bought for them now may have to be paid for."""
        longest = max((job.needs.time_limit for job in jobs), default=0) + self._over_times[nodeset]
        return self.boot_limits[nodeset] + min(longest, LONGEST) + TAIL

    def nodeset_of(self, node: str) -> Nodeset | None:
        return next((nodeset for nodeset in self.nodesets if node in nodeset.names), None)

    def offering(self, nodeset: str, key: OfferingKey) -> Offering | None:
        """None if it has been edited away."""
        return next((offering for offering in self.offerings.get(nodeset, ()) if offering.key == key), None)

    def just_bounced(self, job: Job, nodeset: str, ledger: Ledger, now: float) -> bool:
        denial = ledger.denials.get(job.id)
        return bool(denial and now < denial.bounced.get(nodeset, 0) + self.snapshot.settings.requeue_delay)

    def churn(self, nodeset: str) -> dict[OfferingKey, int]:
        lately = self.preemptions.lately(self.snapshot.time)
        return {one.key: lately[one.name] for one in self.offerings[nodeset] if one.name in lately}

    def preempted_too_often(self, job: Job) -> bool:
        return 0 < self.after_preemptions <= len(self.preemptions.by_job.get(job.id, ()))

    def steers(self, nodeset: str) -> bool:
        """Whether preemptions, or other people's stockouts, could send a launch past an own choice that has room."""
        own, *others = self.offerings[nodeset]
        due = 0 < self.after_preemptions <= max(map(len, self.preemptions.by_job.values()), default=0)
        return bool(others) and (
            self.decisions[nodeset].warned or (own.spot and (due or own.key in self.churn(nodeset)))
        )

    @cached_property
    def demand(self) -> Demand:
        return Demand(self.snapshot, self.nodesets, (), self.snapshot.time)

    @cached_property
    def free(self) -> Nodes:
        """The nodes that Slurm could give a job now, and that are sure of a VM as far as is known."""
        snapshot, out = (
            self.snapshot,
            union(one.names for one in self.nodesets if self.decisions[one.name].out),
        )
        return ((snapshot.ready - out) | snapshot.idle) - exclusions.excluded_nodes(snapshot)

    @cached_property
    def overlapped(self) -> Nodes:
        """The nodes in service that some jobs can be given despite an exclusion."""
        ours, reservations = exclusions.in_place(self.snapshot), self.snapshot.reservations
        theirs = union(one.nodes for name, one in reservations.items() if one.overlaps and name not in ours)
        return theirs - self.snapshot.withdrawn

    def free_elsewhere(self, job: Job, nodeset: str) -> Nodes:
        here = next(one.names for one in self.nodesets if one.name == nodeset)
        return (self.free & self.demand.want_of(job).usable) - here

    def barred_for(self, job: Job, nodeset: str) -> Obstacles:
        """What `barred` gives, and Google's queue too if the job could start at once elsewhere."""
        alike = Job("", "", job.partitions, job.size, requested=job.requested, needs=job.needs)
        return self._barred_for(alike, nodeset, job.batch and "+" not in job.id)

    @cached_property
    def _barred_for(self) -> Callable[[Job, str, bool], Obstacles]:
        @cache
        def find(job: Job, nodeset: str, movable: bool) -> Obstacles:
            barred = self.barred(nodeset, job.needs)
            queues = [one.key for one in self.offerings[nodeset] if one.key.flex_start]
            if queues and movable and len(self.free_elsewhere(job, nodeset)) >= job.size:
                return dict(barred) | dict.fromkeys(queues, Obstacle(Bar.ROOM_ELSEWHERE))
            return barred

        return find

    def need_of(self, job: Job, nodeset: str, ledger: Ledger) -> Need:
        """What the chooser would be asked for a job that had no node yet."""
        return Need(
            job.size,
            seconds=self.seconds_for([job], nodeset),
            denied_since=self.denied_since(job, nodeset, ledger),
            barred=self.barred_for(job, nodeset),
            on_demand=self.preempted_too_often(job),
        )

    def denied_since(self, job: Job, nodeset: str, ledger: Ledger) -> float:
        """A job that an exclusion held back has had no launch, and has waited for as long as both have lasted."""
        own, denial = self.decisions[nodeset], ledger.denials.get(job.id)
        held_back = max(job.eligible, own.since) if own.out and own.since and job.eligible else inf
        preempted = (
            [one.time for one in self.preemptions.by_job[job.id]] if self.preempted_too_often(job) else []
        )
        return min([denial.since if denial else inf, held_back, *preempted])
