"""Which jobs want nodes."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache

from circuit_agent.slurm.snapshot import Job

JUST_NOW = 300  # A job that started this recently has just wanted its partition.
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
        job
        for job in jobs
        if job.state == "PENDING" and 0 < job.eligible <= now and lacks_only_nodes(job.reason)
    ]


@lru_cache(maxsize=256)
def lacks_only_nodes(reason: str) -> bool:
    # BeginTime lingers after the time has come. The rest of ReqNodeNotAvail's text is node names.
    return reason == "BeginTime" or not _NOT_FOR_NODES.search(reason.partition(",")[0])


def just_started(jobs: Iterable[Job], now: float) -> bool:
    return any(job.nodes and now - job.started < JUST_NOW for job in jobs)
