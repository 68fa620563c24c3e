"""Spot VMs that were taken back, and the jobs that were on them. They open no circuit. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import ClassVar, NamedTuple

from capacity_circuit.model import Nodeset
from capacity_circuit.offering import OWN
from circuit_agent.platforms.platform import Platform
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Ending, Stage
from circuit_agent.slurm.snapshot import NO_NODES, Group, Job, Snapshot, names

# In seconds.
SHOWN_FOR = 86400
EARLY = 2 * 3600  # A VM that is taken back sooner than this counts against its offering...
FORGIVEN_AFTER = 3600  # ...for this long.
RESUBMITTED_WITHIN = 3600
SAME_MOMENT = 2
REQUEUED_WITHIN = 5  # A job is back in the queue this soon...
CLEAN_UP = 60  # ...unless it has other nodes, which have to be clean first.


class Loss(NamedTuple):
    """A run of a job that a preemption ended."""

    restarts: int  # Before it.
    node: str
    time: float


@dataclass(frozen=True)
class Preemptions:
    NAME: ClassVar[str] = "preemptions 1"

    # Nodes that have been counted, and when it happened.
    down: dict[str, float] = field(default_factory=dict)
    # Each is a time, a node, and the circuit of the offering that made its VM.
    recent: tuple[tuple[float, str, str], ...] = ()
    early: tuple[tuple[float, str], ...] = ()  # The time and the circuit of those whose VMs were young.
    by_job: dict[str, tuple[Loss, ...]] = field(default_factory=dict)
    # A workflow engine submits a task that has died as a new job, with the same user and name. By a digest of those,
    # the losses of each job that a preemption has ended, until such a job takes them over.
    unclaimed: dict[str, tuple[tuple[Loss, ...], ...]] = field(default_factory=dict)
    handed_on: tuple[str, ...] = ()  # Jobs that are still listed, and whose losses have been put there.

    @property
    def most_losses(self) -> int:
        """That any job has, or that the next to be submitted may have."""
        waiting = (losses for of_task in self.unclaimed.values() for losses in of_task)
        return max(map(len, [*self.by_job.values(), *waiting]), default=0)

    def lately(self, now: float) -> Counter[str]:
        """Early ones, by circuit."""
        return Counter(circuit for time, circuit in self.early if now - time < FORGIVEN_AFTER)

    def by_pool(self, *offerings: Nodeset) -> dict[str, int]:
        counts = {
            _pool(one): sum(offering == one.name for _, _, offering in self.recent) for one in offerings
        }
        return {pool: number for pool, number in counts.items() if number}

    def node_of(self, job: Job, snapshot: Snapshot) -> str:
        """The node whose preemption ended the job's last run, if one did."""
        last_run = job.restarts - (job.queued)
        if known := [one.node for one in self.by_job.get(job.id, ()) if one.restarts == last_run]:
            return known[0]
        # The job began after the last read, or there is no hook. Then only the moment of its end shows it.
        placed = {(one.time, one.node) for losses in self.by_job.values() for one in losses}
        unplaced = (one for one in reversed(self.recent) if one[:2] not in placed)
        return next((node for time, node, _ in unplaced if _ended_by(job, node, time, snapshot)), "")


def _pool(offering: Nodeset) -> str:
    """Which zone of several a VM was in is not known."""
    return " or ".join(key.label for key in offering.pools.values()) or offering.name


def _preempted(snapshot: Snapshot, platform: Platform) -> Iterator[Group]:
    return (one for one in snapshot.groups if "down" in one.flags and platform.preempted.search(one.reason))


def in_snapshot(snapshot: Snapshot, platform: Platform) -> Preemptions:
    """As much as a node's reason still shows."""
    return Preemptions(
        recent=tuple((one.time, node, "") for one in _preempted(snapshot, platform) for node in one.nodes)
    )


def follow(
    before: Preemptions, snapshot: Snapshot, nodesets: Sequence[Nodeset], ledger: Ledger, platform: Platform
) -> tuple[Preemptions, list[str]]:
    """Also returns the circuit of each that is new."""
    down = {
        node: before.down.get(node, one.time) for one in _preempted(snapshot, platform) for node in one.nodes
    }
    counted, now = {one[:2] for one in before.recent}, snapshot.time
    with_vm = ledger.of(ledger.at(Stage.CREATED, Stage.UP, Stage.ENDING, Stage.GONE))
    endings = {node: one.ending for node, one in with_vm if one.ending}
    # Where the hook has seen a VM's end, the platform's reason for its node adds nothing.
    # Nor does it once the hook has seen that VM running again.
    restarted = {node for node, one in ledger.of(down) if one.listed_as_spot and down[node] <= one.created}
    found = {node: Ending(down[node], True) for node in down.keys() - before.down.keys() - restarted}
    found |= endings
    found = {
        node: one
        for node, one in found.items()
        if one.preempted and (one.time, node) not in counted and now - one.time < SHOWN_FOR
    }
    new, early, losses = [], [], dict(before.by_job)
    for nodeset in nodesets if found else ():
        for node in sorted(nodeset.names & found.keys()):
            launch, time = ledger.launches.get(node), found[node].time
            new.append(
                (time, node, circuit := (launch.offering if launch else OWN).circuit_name(nodeset.name))
            )
            early += [(time, circuit)] if launch and time - launch.created < EARLY else []
            for job, restarts in found[node].jobs.items():
                _add(losses, job, Loss(restarts, node, time))
    recent = tuple(one for one in (*before.recent, *new) if now - one[0] < SHOWN_FOR)[-5000:]
    early = [one for one in (*before.early, *early) if now - one[0] < FORGIVEN_AFTER][-5000:]
    after = replace(before, down=down, recent=recent, early=tuple(early), by_job=losses)
    after = replace(after, by_job=_losses_of_live_jobs(after, snapshot))
    return _follow_resubmissions(after, snapshot), [circuit for _, _, circuit in new]


def _follow_resubmissions(known: Preemptions, snapshot: Snapshot) -> Preemptions:
    """Each ended job has one heir, so a name that a user gives to many jobs does not take them all off spot."""
    if not known.by_job and not known.unclaimed:
        return known
    unclaimed = defaultdict[str, list[tuple[Loss, ...]]](list)
    for task, waiting in known.unclaimed.items():
        unclaimed[task] = [
            losses for losses in waiting if snapshot.time - losses[-1].time < RESUBMITTED_WITHIN
        ]
    ended = [
        job for job in snapshot.jobs if job.id in known.by_job and _died_of_it(job, known.by_job[job.id])
    ]
    for job in ended:
        if job.id not in known.handed_on:
            unclaimed[_task(job)].append(known.by_job[job.id])
    by_job = known.by_job | _heirs(unclaimed, known, snapshot)
    left = {task: tuple(waiting) for task, waiting in unclaimed.items() if waiting}
    return replace(known, by_job=by_job, unclaimed=left, handed_on=tuple(job.id for job in ended))


def _died_of_it(job: Job, losses: Sequence[Loss]) -> bool:
    return job.died_with_node and losses[-1].restarts == job.restarts


def _heirs(
    unclaimed: Mapping[str, list[tuple[Loss, ...]]], known: Preemptions, snapshot: Snapshot
) -> dict[str, tuple[Loss, ...]]:
    """What they take is removed from `unclaimed`. Those runs were another job's, so they are numbered below zero."""
    found = {}
    for job in snapshot.jobs if any(unclaimed.values()) else ():
        if not job.over and job.id not in known.by_job and job.number == 1:
            waiting = unclaimed.get(_task(job), [])
            if waiting and job.submitted >= waiting[0][-1].time - SAME_MOMENT and not job.restarts:
                losses = waiting.pop(0)
                found[job.id] = tuple(
                    loss._replace(restarts=-2 - number) for number, loss in enumerate(losses)
                )
    return found


def _task(job: Job) -> str:
    """Anyone can read the notes, so they do not hold names."""
    return sha256(f"{job.needs.user} {job.name}".encode(errors="replace")).hexdigest()[:16]


def _add(losses: dict[str, tuple[Loss, ...]], job: str, loss: Loss) -> None:
    """Several of a job's VMs can be taken at once, and that is one run lost."""
    if all(one.restarts != loss.restarts for one in losses.get(job, ())):
        losses[job] = (*losses.get(job, ()), loss)


def _losses_of_live_jobs(known: Preemptions, snapshot: Snapshot) -> dict[str, tuple[Loss, ...]]:
    losses = dict(known.by_job)
    if known.recent and snapshot.time - known.recent[-1][0] < 2 * CLEAN_UP:
        for job in (one for one in snapshot.jobs if (one.restarts and one.queued) or one.died_with_node):
            if node := known.node_of(job, snapshot):
                time = max((time for time, its, _ in known.recent if its == node), default=0)
                _add(losses, job.id, Loss(job.restarts - job.queued, node, time))
    # An array's requeued tasks are not listed while it is folded.
    listed = (
        {job.id.partition("_")[0] if job.id.endswith("]") else job.id for job in snapshot.jobs}
        if losses
        else ()
    )
    return {job: its for job, its in losses.items() if job in listed or job.partition("_")[0] in listed}


def _ended_by(job: Job, node: str, time: float, snapshot: Snapshot) -> bool:
    if job.died_with_node:
        return abs(job.ended - time) <= SAME_MOMENT and node in names(job.nodes)
    requeued = job.queued and job.restarts > 0
    then = -SAME_MOMENT <= job.submitted - time <= (CLEAN_UP if job.size > 1 else REQUEUED_WITHIN)
    return (
        requeued
        and then
        and any(node in snapshot.partitions.get(one, NO_NODES) for one in job.partitions.split(","))
    )
