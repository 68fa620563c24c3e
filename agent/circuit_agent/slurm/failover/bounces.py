"""Matching a failed launch to the jobs that it bounced, and whether their delay may be lifted."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from capacity_circuit.hostlist import expand
from capacity_circuit.model import Nodeset
from circuit_agent.platforms.platform import Platform
from circuit_agent.slurm.failover.notes import REQUEUED, Allocation, Bounce, FailoverNotes, Failure
from circuit_agent.slurm.launches.observe.sources import TOGETHER
from circuit_agent.slurm.matching import lacks_only_nodes
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import NO_NODES, Job, Nodes, Snapshot, names
from circuit_agent.slurm.words import JobPhase

# In seconds.
CLEAN_UP = 60  # A job is back in the queue only once its other nodes are clean.
SAME_MOMENT = 2


class Victim(NamedTuple):
    job: Job
    nodeset: Nodeset
    failure: Failure
    allocated: Nodes  # The job's nodes, if they are known.


Recent = Sequence[tuple[Nodeset, Failure]]


def match(notes: FailoverNotes, reading: Reading, platform: Platform) -> tuple[FailoverNotes, list[Victim]]:
    """Note the jobs that have bounced since the last read. Also returns those that a failure has ended."""
    snapshot = reading.snapshot
    recent = [
        (nodeset, failure)
        for nodeset in reading.nodesets
        for failure in notes.failures.get(nodeset.name, ())
        if failure.time > notes.read_at - CLEAN_UP - TOGETHER
    ]
    victims, bounces = list[Victim](), _still_listed(notes.bounces, snapshot)
    for job in snapshot.jobs:
        last = bounces.get(job.id)
        if recent and job.died_with_node:
            victims += _on_its_nodes(job, Allocation(job.nodes, job.restarts, job.started), job.ended, recent)
        elif recent and job.queued and job.restarts > (last.restarts if last else 0):
            found = _of_requeue(job, notes.allocations.get(job.id), recent, snapshot, platform)
            victims += found
            if found:
                bounces[job.id] = _bounce(found, last, snapshot.settings.requeue_delay)
    return replace(notes, bounces=bounces, allocations=_allocations(notes, snapshot)), victims


def _still_listed(bounces: dict[str, Bounce], snapshot: Snapshot) -> dict[str, Bounce]:
    """An array's requeued tasks are not listed while it is folded."""
    if not bounces:
        return {}
    listed = {job.id for job in snapshot.jobs}
    folded = {job.partition("_")[0] for job in listed if job.endswith("]")}
    return {
        job: bounce for job, bounce in bounces.items() if job in listed or job.partition("_")[0] in folded
    }


def _allocations(notes: FailoverNotes, snapshot: Snapshot) -> dict[str, Allocation]:
    allocations = {}
    for job in snapshot.jobs:
        if job.booting:
            allocations[job.id] = Allocation(job.nodes, job.restarts, job.started)
        elif job.id in notes.allocations and job.phase in (JobPhase.LEAVING, JobPhase.QUEUED):
            allocations[job.id] = notes.allocations[job.id]  # The failure may be read after the requeue.
    return allocations


def _of_requeue(
    job: Job,
    allocation: Allocation | None,
    recent: Recent,
    snapshot: Snapshot,
    platform: Platform,
) -> list[Victim]:
    """A requeue resets the job's submit time, so that says when it was."""
    if allocation and allocation.restarts == job.restarts - 1:
        return list(_on_its_nodes(job, allocation, job.submitted, recent))
    # It came and went between two reads. The platform leaves its error on the job, and a timeout leaves nothing.
    blamed = platform.launch_error.match(job.comment)
    partitions = [snapshot.partitions.get(name, NO_NODES) for name in job.partitions.split(",")]
    candidates = [
        Victim(job, nodeset, failure, NO_NODES)
        for nodeset, failure in recent
        if (abs(job.submitted - failure.time) <= SAME_MOMENT if failure.timed_out else blamed)
        and -TOGETHER <= job.submitted - failure.time <= (CLEAN_UP if job.size > 1 else TOGETHER)
        and any(not nodes.isdisjoint(expand(failure.nodes) or nodeset.names) for nodes in partitions)
    ]
    nearest = min((abs(job.submitted - victim.failure.time) for victim in candidates), default=0)
    return [victim for victim in candidates if abs(job.submitted - victim.failure.time) <= nearest + 1]


def _on_its_nodes(job: Job, allocation: Allocation, ended: float, recent: Recent) -> Iterator[Victim]:
    allocated = names(allocation.nodes)
    for nodeset, failure in recent:
        in_time = allocation.started <= failure.time <= ended + TOGETHER
        if in_time and not allocated.isdisjoint(expand(failure.nodes)):
            yield Victim(job, nodeset, failure, allocated)


def _bounce(victims: Sequence[Victim], last: Bounce | None, delay: float) -> Bounce:
    job, earlier = victims[0].job, last.times if last else {}
    nodesets = tuple(sorted({victim.nodeset.name for victim in victims}))
    too_soon = {name for name in nodesets if name in earlier and job.submitted - earlier[name] < delay}
    too_soon.update(last.too_soon if last else ())
    if all(victim.failure.source == REQUEUED for victim in victims):
        # No node has failed, and the job is let in again only when there is hope. A delay would lose it its turn.
        too_soon.difference_update(nodesets)
    return Bounce(
        job.restarts,
        nodesets,
        earlier | dict.fromkeys(nodesets, job.submitted),
        tuple(sorted(too_soon)),
        all(victim.failure.despite_exclusion for victim in victims),
    )


def in_the_queue(snapshot: Snapshot, notes: FailoverNotes) -> dict[str, tuple[Job, Bounce]]:
    """The jobs that are back in the queue from a failed launch."""
    if not notes.bounces:
        return {}
    return {
        job.id: (job, bounce)
        for job in snapshot.jobs
        if (bounce := notes.bounces.get(job.id)) and bounce.restarts == job.restarts and job.queued
    }


def coming_back(snapshot: Snapshot, notes: FailoverNotes, platform: Platform) -> set[str]:
    """Those of them that will soon be eligible. One whose owner has put it off will not."""
    longest = max(snapshot.settings.requeue_delay, platform.longest_delay) + 1
    return {
        job.id
        for job, _ in in_the_queue(snapshot, notes).values()
        if 0 < job.eligible <= job.submitted + longest
    }


def keeps_delay(job: Job, bounce: Bounce, nodes: Nodes, snapshot: Snapshot) -> bool:
    """Whether the job might only come straight back, so that Slurm's delay is all that slows it."""
    reservations = [snapshot.reservations.get(name) for name in job.needs.reservations.split(",")]
    ignores_exclusions = any(named and named.overlaps and named.nodes & nodes for named in reservations)
    return (
        ignores_exclusions or bounce.despite_exclusion or not set(bounce.too_soon).isdisjoint(bounce.nodesets)
    )


def with_siblings(jobs: Sequence[Job], snapshot: Snapshot) -> list[Job]:
    """A heterogeneous job is requeued whole, and starts whole."""
    leaders = {job.leader for job in jobs if "+" in job.id}
    siblings = [job for job in snapshot.jobs if job.leader in leaders] if leaders else []
    return list(dict.fromkeys([*jobs, *siblings]))


def delayed(job: Job, snapshot: Snapshot, platform: Platform, now: float) -> bool:
    """Whether the job waits out a delay that the requeue brought, and not one that its owner chose."""
    delay = job.eligible - job.submitted
    by_slurm = abs(delay - snapshot.settings.requeue_delay) <= 1
    by_platform = platform.delays_job.match(job.comment) and delay <= platform.longest_delay
    recent = now - job.submitted <= platform.delays_within
    pending = job.queued and lacks_only_nodes(job)
    return pending and job.eligible > now + 1 and (by_slurm or bool(by_platform and recent))
