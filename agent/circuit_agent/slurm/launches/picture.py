"""What one pass knows. Every reconciler plans from it, and the hook's launches are chosen by it until the next.

Each fact is worked out only if it is asked for. Methods that take a ledger are for the hook too, which has a later one.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from math import inf

from capacity_circuit.decision import Decision
from capacity_circuit.model import Nodeset
from capacity_circuit.offering import Offering, OfferingKey
from capacity_circuit.scope import counts
from capacity_circuit.text import month_bounds
from circuit_agent.config import Budget
from circuit_agent.slurm import exclusions
from circuit_agent.slurm.bars import Bar
from circuit_agent.slurm.demand import Demand
from circuit_agent.slurm.launches.accounting import for_an_old_zone
from circuit_agent.slurm.launches.budget import LONGEST, TAIL, counted_limit, purse
from circuit_agent.slurm.launches.consent import objection
from circuit_agent.slurm.launches.fit import misfit
from circuit_agent.slurm.launches.job_record import JobRecord
from circuit_agent.slurm.launches.menu import Menu, Need, Obstacle, Obstacles
from circuit_agent.slurm.launches.obstacles import obstacle
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Stage
from circuit_agent.slurm.preemptions import Preemptions
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.restrictions import InForce
from circuit_agent.slurm.snapshot import Job, Needs, Nodes, Snapshot, accounts_of, names, union

# Seconds for which an attempt with no answer keeps others from its offering's allowance.
ANSWER_AWAITED = 180


@dataclass(frozen=True)
class Picture:
    snapshot: Snapshot
    nodesets: Sequence[Nodeset]
    offerings: Mapping[str, Sequence[Offering]]  # By nodeset, its own choice first.
    decisions: Mapping[str, Decision]  # By circuit: each nodeset's own choice, and each alternative.
    budget: Budget | None = None
    preemptions: Preemptions = field(default_factory=Preemptions)
    after_preemptions: int = 0
    ledger: Ledger = field(default_factory=Ledger)  # A copy, which is up to date with the snapshot.
    listening: bool = False  # For the hook.
    coming_back: Collection[
        str
    ] = ()  # Jobs that a failed launch has requeued, and that only wait out a delay.
    decided_at: float = 0
    # By job, what the agent has changed on it. The snapshot has each job as it was before that.
    restricted: Mapping[str, InForce] = field(default_factory=dict)
    redeployed_at: float = 0  # When the Toolkit last wrote its config.

    @property
    def now(self) -> float:
        return max(self.decided_at, self.snapshot.time)

    # Nodesets

    @cached_property
    def by_name(self) -> dict[str, Nodeset]:
        return {nodeset.name: nodeset for nodeset in self.nodesets}

    def nodeset_of(self, node: str) -> Nodeset | None:
        return next((nodeset for nodeset in self.nodesets if node in nodeset.names), None)

    def offering(self, nodeset: str, key: OfferingKey) -> Offering | None:
        """None if it has been edited away."""
        return next((offering for offering in self.offerings.get(nodeset, ()) if offering.key == key), None)

    def hooked(self, nodeset: str) -> bool:
        """Going by its latest launch. Without the hook, alternatives are no reason to leave a nodeset in use."""
        return self.listening and nodeset not in self.ledger.summary.unhooked

    @cached_property
    def resume_timeouts(self) -> dict[str, float]:
        return {nodeset.name: self.snapshot.resume_timeout(nodeset.names) for nodeset in self.nodesets}

    @cached_property
    def boot_limits(self) -> dict[str, float]:
        return {nodeset.name: self.snapshot.boot_limit(nodeset.names) for nodeset in self.nodesets}

    @cached_property
    def _over_times(self) -> dict[str, float]:
        return {nodeset.name: self.snapshot.over_time(nodeset.names) for nodeset in self.nodesets}

    def churn(self, nodeset: str) -> dict[OfferingKey, int]:
        lately = self.preemptions.lately(self.snapshot.time)
        return {
            offering.key: lately[offering.name]
            for offering in self.offerings[nodeset]
            if offering.name in lately
        }

    def steers(self, nodeset: str) -> bool:
        """Whether preemptions, or other people's stockouts, could send a launch past an own choice that has room."""
        own, *alternatives = self.offerings[nodeset]
        if not alternatives:
            return False
        due = 0 < self.after_preemptions <= self.preemptions.most_losses
        return self.decisions[nodeset].warned or (own.spot and (due or own.key in self.churn(nodeset)))

    # Their menus

    @cached_property
    def menus(self) -> dict[str, Menu]:
        """Of the nodesets that have alternatives."""
        return {
            nodeset.name: self.menu(nodeset, self.ledger, self.now)
            for nodeset in self.nodesets
            if len(self.offerings.get(nodeset.name, ())) > 1
        }

    def menu(self, nodeset: Nodeset, ledger: Ledger, now: float) -> Menu:
        offerings = self.offerings[nodeset.name]
        asked = [launch for _, launch in ledger.of(nodeset.names & ledger.at(Stage.ASKED))]
        ruled_out = {
            offering.key: self._ruled_out(offering, nodeset, ledger, now) for offering in offerings[1:]
        }
        return Menu(
            offerings,
            self.decisions,
            now,
            ruled_out={key: why for key, why in ruled_out.items() if why},
            vms=Counter(launch.offering for _, launch in ledger.of(nodeset.names & ledger.away)),
            asked=Counter(
                key for launch in asked if now - launch.asked < ANSWER_AWAITED for key in launch.offerings
            ),
            purse=purse(ledger, self.budget, now),
            churn=self.churn(nodeset.name),
            just_failed=self._just_failed(nodeset, ledger),
        )

    def _just_failed(self, nodeset: Nodeset, ledger: Ledger) -> set[OfferingKey]:
        return {
            key
            for attempt in ledger.attempts.values()
            if attempt.answered > self.snapshot.time and attempt.nodeset == nodeset.name
            if attempt.failed and attempt.cause and counts(attempt.cause, nodeset)
            if not for_an_old_zone(attempt, self.offerings)
            for key in attempt.offerings
        }

    @cached_property
    def _misfit(self) -> Callable[[Offering, Nodes], str]:
        settings, budgeted = self.snapshot.settings, self.budget is not None
        return cache(lambda offering, nodes: misfit(offering, nodes, settings, budgeted=budgeted))

    def _ruled_out(self, offering: Offering, nodeset: Nodeset, ledger: Ledger, now: float) -> Obstacle | None:
        if never := self._misfit(offering, nodeset.names):
            return Obstacle(Bar.MISFIT, never)
        lesson = ledger.lesson(offering, now)
        return Obstacle(Bar.SET_ASIDE, lesson) if lesson else None

    # Nodes

    @cached_property
    def excluded(self) -> Nodes:
        """As the snapshot found them."""
        return exclusions.excluded_nodes(self.snapshot)

    @cached_property
    def overlapped(self) -> Nodes:
        """The nodes in service that some jobs can be given despite an exclusion."""
        ours, reservations = exclusions.in_place(self.snapshot), self.snapshot.reservations
        overlapping = (
            other.nodes for name, other in reservations.items() if other.overlaps and name not in ours
        )
        return union(overlapping) - self.snapshot.withdrawn

    @cached_property
    def free(self) -> Nodes:
        """Nodes that have an idle VM, or could get one at once as far as is known. Some may still be excluded."""
        out = union(nodeset.names for nodeset in self.nodesets if not self._gives_vms(nodeset.name))
        return (self.snapshot.ready - out) | self.snapshot.idle

    def free_elsewhere(self, job: Job, nodeset: str) -> Nodes:
        """Those in other nodesets that Slurm could give this job now."""
        want = self.demand.want_of(job)
        closed = (nodes for name, nodes in want.nodesets.items() if not self._gives_vms(name, [job]))
        free = (self.free & want.usable) - (union(closed) - self.snapshot.idle)
        return free - self.excluded - self.by_name[nodeset].names

    def room_for(self, job: Job, nodeset: str) -> list[str]:
        """The partitions in which a job like this could be given nodes now, and fare better than in that nodeset."""
        no_better = self.by_name[nodeset].names - self.snapshot.idle
        return list(self.demand.partitions_with_room(job, self.free - self.excluded - no_better))

    def _gives_vms(self, nodeset: str, jobs: Sequence[Job] = ()) -> bool:
        """To any of these jobs, or else of those that wait. A place in Google's queue does not count."""
        if not self.decisions[nodeset].out:
            return True
        if nodeset not in self.menus or not self.hooked(nodeset):
            return False
        menu = self.menus[nodeset]
        working = [
            other for other in menu.offerings if not (other.flex_start or self.decisions[other.name].out)
        ]
        if not working:
            return False
        jobs = jobs or [job for want in self.demand.by_nodeset[nodeset] for job in want.sorts]
        needs = (self._plain_need(job, nodeset, self.ledger) for job in jobs) if jobs else [Need()]
        return any(not obstacle(offering, need, menu) for need in needs for offering in working)

    # Jobs

    @cached_property
    def demand(self) -> Demand:
        return Demand(self.snapshot, self.nodesets, self.coming_back, self.now)

    @cached_property
    def rank(self) -> dict[str, int]:
        """Each job's place in Slurm's order."""
        return {job.id: place for place, job in enumerate(self.snapshot.jobs)}

    @cached_property
    def jobs_on(self) -> dict[str, list[Job]]:
        """The jobs that wait for each node to boot. Every component of a heterogeneous job waits for all."""
        booting = {job.leader for job in self.snapshot.jobs if job.booting}
        if not booting:
            return {}
        whole, found = defaultdict(list), defaultdict[str, list[Job]](list)
        for job in self.snapshot.jobs:
            if job.leader in booting:
                whole[job.leader].append(job)
        for jobs in whole.values():
            for node in (node for job in jobs for node in names(job.nodes)):
                found[node] += jobs
        return dict(found)

    @cached_property
    def jobless_vms(self) -> Nodes:
        """Nodes that are up or boot, and on which no job has been seen."""
        snapshot = self.snapshot
        taken = union(names(job.nodes) for job in snapshot.jobs if job.booting or job.running)
        return (snapshot.warm | snapshot.booting) - taken

    def record(self, job: Job, ledger: Ledger) -> JobRecord:
        losses = self.preemptions.by_job.get(job.id, ())
        return JobRecord(ledger.denials.get(job.id), losses, 0 < self.after_preemptions <= len(losses))

    def denied_since(self, job: Job, nodeset: str, ledger: Ledger) -> float:
        """A job that an exclusion held back has had no launch, and has waited for as long as both have lasted."""
        own = self.decisions[nodeset]
        held_back = max(job.eligible, own.since) if own.out and own.since and job.eligible else inf
        return min(held_back, self.record(job, ledger).denied_since)

    def seconds_for(self, jobs: Sequence[Job], nodeset: str) -> float:
        """For how long a VM that is bought for them now may be needed."""
        longest = max((job.needs.time_limit for job in jobs), default=0) + self._over_times[nodeset]
        return self.boot_limits[nodeset] + min(longest, LONGEST) + TAIL

    def counted_for(self, jobs: Sequence[Job], nodeset: str) -> float:
        """As much of that as this month's budget has to cover."""
        longest = (
            max((counted_limit(job, self.budget) for job in jobs), default=0) + self._over_times[nodeset]
        )
        return min(self.boot_limits[nodeset] + longest, self._month_ends - self.now) + TAIL

    @cached_property
    def _month_ends(self) -> float:
        return month_bounds(self.now)[1]

    def need_of(self, job: Job, nodeset: str, ledger: Ledger) -> Need:
        """What the chooser would be asked for a job that had no node yet."""
        return replace(self._plain_need(job, nodeset, ledger), barred=self.barred_for(job, nodeset))

    def _plain_need(self, job: Job, nodeset: str, ledger: Ledger) -> Need:
        """Whatever other nodesets have."""
        return Need(
            job.size,
            seconds=self.seconds_for([job], nodeset),
            counted=self.counted_for([job], nodeset),
            accounts=accounts_of([job]),
            denied_since=self.denied_since(job, nodeset, ledger),
            barred=self.barred(nodeset, job.needs),
            on_demand=self.record(job, ledger).due_on_demand,
        )

    @cached_property
    def barred(self) -> Callable[[str, Needs], Obstacles]:
        """Given a nodeset's name and what a job asks for, the alternatives that it may not have, and why."""

        @cache
        def features(name: str) -> frozenset[str]:
            nodes, definitions = self.by_name[name].names, self.snapshot.settings.hardware.items()
            return union(
                hardware.features for hardware, defined in definitions if not defined.isdisjoint(nodes)
            )

        @cache
        def find(name: str, needs: Needs) -> Obstacles:
            own, *others = self.offerings[name]
            return {
                other.key: why for other in others if (why := objection(needs, other, own, features(name)))
            }

        return find

    def barred_for(self, job: Job, nodeset: str) -> Obstacles:
        """What `barred` gives, and Google's queue too if the job could start at once elsewhere."""
        if not job.batch or "+" in job.id:  # It cannot be moved.
            return self.barred(nodeset, job.needs)
        return self._barred_for(
            Job("", "", job.partitions, job.size, requested=job.requested, needs=job.needs), nodeset
        )

    @cached_property
    def _barred_for(self) -> Callable[[Job, str], Obstacles]:
        @cache
        def find(job: Job, nodeset: str) -> Obstacles:
            barred = self.barred(nodeset, job.needs)
            queues = [offering.key for offering in self.offerings[nodeset] if offering.key.flex_start]
            if queues and len(self.free_elsewhere(job, nodeset)) >= job.size:
                return {**barred, **dict.fromkeys(queues, Obstacle(Bar.ROOM_ELSEWHERE))}
            return barred

        return find


# A reconciler is given one of these. For one reading it always returns the same picture.
PictureOf = Callable[[Reading, Mapping[str, Decision], float], Picture]
