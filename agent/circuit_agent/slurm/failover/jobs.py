"""What the queue says about a nodeset: who wants it, and whom it bounced."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from circuit_agent.platforms.platform import Platform
from circuit_agent.slurm.failover.launches import TOGETHER
from circuit_agent.slurm.failover.notes import Memory
from circuit_agent.slurm.snapshot import Job, Nodes, Snapshot

JUST_NOW = 300  # A job that started this recently has just wanted its partition.
PLATFORM_DELAY = 330  # The longest that Cluster Toolkit delays a job...
PLATFORM_WINDOW = 30  # ...and how soon after the requeue it has done so.
_NOT_FOR_NODES = re.compile(
    r"Held|held|Depend|Limit|Partition|Assoc|QOS|Licenses|BadConstraints|Invalid|BeginTime"
)


class Queue:
    def __init__(self, jobs: Iterable[Job]) -> None:
        self._by_partitions: dict[str, list[Job]] = defaultdict(list)
        for job in jobs:
            self._by_partitions[job.partitions].append(job)

    def of(self, partitions: Collection[str]) -> list[Job]:
        found = []
        for names, jobs in self._by_partitions.items():
            if any(name in partitions for name in names.split(",")):
                found += jobs
        return found


def waiting(jobs: Iterable[Job], now: float) -> list[Job]:
    """The jobs that lack nothing but nodes."""
    return [
        job for job in jobs if job.state == "PENDING" and 0 < job.eligible <= now and _for_nodes(job.reason)
    ]


@lru_cache(maxsize=256)
def _for_nodes(reason: str) -> bool:
    # BeginTime lingers after the time has come. The rest of ReqNodeNotAvail's text is node names.
    return reason == "BeginTime" or not _NOT_FOR_NODES.search(reason.partition(",")[0])


def just_started(jobs: Iterable[Job], now: float) -> bool:
    return any(job.nodes and now - job.started < JUST_NOW for job in jobs)


def bounced(jobs: Sequence[Job], name: str, nodes: Nodes, memory: Memory, platform: Platform) -> list[Job]:
    """The jobs whose last requeue came from a failed launch in this nodeset."""
    failures = memory.failures.get(name, ())

    def ours(job: Job) -> bool:
        node, time = memory.requeues.get(job.id, ("", 0))
        if abs(job.submitted - time) <= 4 * TOGETHER:  # The job is requeued once its other nodes are clean.
            return node in nodes and any(abs(time - failure) <= TOGETHER for failure in failures)
        blamed = platform.launch_error.match(job.comment)
        return bool(blamed) and any(abs(job.submitted - failure) <= TOGETHER for failure in failures)

    if not failures:
        return []
    return [job for job in jobs if job.restarts and job.state in ("PENDING", "COMPLETING") and ours(job)]


def with_siblings(jobs: Sequence[Job], snapshot: Snapshot) -> list[Job]:
    """A heterogeneous job is requeued whole, and starts whole."""
    leaders = {job.id.partition("+")[0] for job in jobs if "+" in job.id}
    siblings = [job for job in snapshot.jobs if job.id.partition("+")[0] in leaders] if leaders else []
    return list(dict.fromkeys([*jobs, *siblings]))


def delayed(job: Job, snapshot: Snapshot, platform: Platform, now: float) -> bool:
    """Whether the job waits out a delay that the requeue brought, and not one that its owner chose."""
    delay = job.eligible - job.submitted
    by_slurm = abs(delay - snapshot.settings.requeue_delay) <= 1
    by_platform = platform.delays_job.match(job.comment) and delay <= PLATFORM_DELAY
    recent = now - job.submitted <= PLATFORM_WINDOW
    pending = job.state == "PENDING" and _for_nodes(job.reason)
    return pending and job.eligible > now + 1 and (by_slurm or bool(by_platform and recent))
