"""Keeping a queued job off nodes that it may not have, so that those can stay open to everyone else.

They are added to its ExcNodeList. But Slurm holds a job whose list leaves it too few nodes, so such a job's start is
put off instead, for one lease at a time. Both are put back. `failover/off_limits.py` says which nodes they are.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from typing import ClassVar, NamedTuple

from capacity_circuit.hostlist import fold
from circuit_agent.base.actions import Action
from circuit_agent.slurm.actions import KeepOff, LetOn, LetStart, PutOff, job_batches
from circuit_agent.slurm.snapshot import NO_NODES, Job, Nodes, Snapshot, names

MOST_AT_ONCE = 1000  # Jobs. Each is a request to slurmctld.
_fold = lru_cache(maxsize=64)(fold)


@dataclass(frozen=True)
class Restriction:
    """What may have been changed on a job. An array's tasks share one, since each inherits what the array has."""

    own: str = ""  # Its ExcNodeList, as its owner wrote it.
    added: str = ""  # Every node that has been added to that.
    eligible: float = 0  # Since when it would have been, had it never been put off.
    put_off_until: tuple[int, ...] = ()  # The last few start times that it was given.


@dataclass(frozen=True)
class Restrictions:
    NAME: ClassVar[str] = "job restrictions 1"

    by_job: dict[str, Restriction] = field(default_factory=dict)


class InForce(NamedTuple):
    """What a snapshot shows of that."""

    nodes: Nodes = NO_NODES
    until: float = 0

    def keeps_off(self, nodes: Nodes, time: float) -> bool:
        return self.until > time or nodes <= self.nodes


class Wanted(NamedTuple):
    nodes: Nodes = NO_NODES
    put_off: bool = False


def _key(job: str) -> str:
    return job.partition("_")[0]


def without_ours(snapshot: Snapshot, notes: Restrictions) -> tuple[Snapshot, dict[str, InForce]]:
    """The snapshot with each job as its owner left it, and by job what has been taken off."""
    if not notes.by_job:
        return snapshot, {}
    jobs, in_force = list(snapshot.jobs), {}
    for place, job in enumerate(jobs):
        if not job.over and (record := notes.by_job.get(_key(job.id))):
            jobs[place], ours = _as_its_owner_left_it(job, record, snapshot.time)
            if ours != InForce() and not job.nodes:  # Slurm takes neither change once the job has its nodes.
                in_force[job.id] = ours
    return replace(snapshot, jobs=jobs), in_force


def _as_its_owner_left_it(job: Job, record: Restriction, now: float) -> tuple[Job, InForce]:
    listed = names(job.needs.avoided)
    added, until = listed & names(record.added), job.eligible if job.eligible in record.put_off_until else 0
    if added:
        own = record.own if listed - added == names(record.own) else _fold(listed - added)
        job = job._replace(needs=job.needs._replace(avoided=own))
    if record.eligible and (until or 0 < job.eligible <= now):
        job = job._replace(eligible=min(job.eligible, record.eligible))
    return job, InForce(added, until if until > now else 0)


def still_needed(notes: Restrictions, snapshot: Snapshot) -> Restrictions:
    """A job that has started with nodes of ours on its list may yet be requeued."""
    if not notes.by_job:
        return notes
    listed = {_key(job.id) for job in snapshot.jobs}
    return Restrictions({key: record for key, record in notes.by_job.items() if key in listed})


def changes(
    jobs: Sequence[Job], wanted: Mapping[str, Wanted], in_force: Mapping[str, InForce], lease: int, now: float
) -> Iterator[Action]:
    """`jobs` are as their owners left them. The front of the queue comes first."""
    steps = (
        (job, step)
        for job in jobs
        if job.id in wanted or job.id in in_force
        if (
            step := _next_step(job, wanted.get(job.id, Wanted()), in_force.get(job.id, InForce()), lease, now)
        )
    )
    alike = defaultdict(list)
    for job, step in islice(steps, MOST_AT_ONCE):
        alike[step].append(job)
    for step, its_jobs in alike.items():
        yield from (replace(step, jobs=batch) for batch in job_batches(its_jobs))


def _next_step(
    job: Job, wanted: Wanted, ours: InForce, lease: int, now: float
) -> KeepOff | PutOff | LetStart | None:
    """A job is let start only once it has been seen to have the right list."""
    if wanted.put_off:
        return PutOff((), int(now + lease)) if not lease / 2 < ours.until - now <= lease + 1 else None
    if wanted.nodes and wanted.nodes != ours.nodes:
        return KeepOff((), _fold(wanted.nodes | names(job.needs.avoided)))
    if ours.nodes and not wanted.nodes:
        return LetOn((), job.needs.avoided)
    return LetStart(()) if ours.until else None


def intend(notes: Restrictions, actions: Sequence[Action], snapshot: Snapshot, now: float) -> Restrictions:
    """The record is saved first, so that whatever is changed can be put back."""
    changing = [action for action in actions if isinstance(action, KeepOff | PutOff) and not action.undoes]
    if not changing:
        return notes
    jobs, records = (
        {job.addressable: job for job in without_ours(snapshot, notes)[0].jobs},
        dict(notes.by_job),
    )
    for action in changing:
        for name in action.jobs:
            records[_key(name)] = _noted(records.get(_key(name), Restriction()), action, jobs[name], now)
    return Restrictions(records)


def _noted(record: Restriction, action: KeepOff | PutOff, job: Job, now: float) -> Restriction:
    if isinstance(action, KeepOff):
        added = (names(record.added) | names(action.nodes)) - names(job.needs.avoided)
        return replace(record, own=job.needs.avoided, added=_fold(added))
    times = tuple(dict.fromkeys((*record.put_off_until, action.until)))[-8:]
    return replace(record, eligible=record.eligible or min(job.eligible or now, now), put_off_until=times)
