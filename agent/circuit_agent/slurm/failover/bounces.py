"""Matching a failed launch to the jobs that it bounced, which is to say, sent back to the queue."""

from collections.abc import Collection, Mapping, Sequence

from circuit_agent.platforms.platform import Platform
from circuit_agent.slurm.demand import lacks_only_nodes
from circuit_agent.slurm.failover.notes import FailoverNotes, Requeue
from circuit_agent.slurm.snapshot import Job, Nodes, Snapshot, names

TOGETHER = 15  # Seconds. A node's failure and its job's requeue are this close.
CLEAN_UP = 60  # Seconds. A requeued job is back in the queue only once its other nodes are clean.


def failed_by(job: Job, nodes: Collection[str], time: float, requeues: Mapping[str, Requeue]) -> bool:
    """Whether the launch of these nodes, which failed at this time, was for this job."""
    # The failure can be read just before Slurm requeues the job, which then still holds the nodes.
    if job.nodes and job.started <= time and job.state in ("CONFIGURING", "NODE_FAIL", "COMPLETING"):
        return not names(job.nodes).isdisjoint(nodes)
    if requeue := requeues.get(job.id):
        return requeue.node in nodes and _together(requeue.time, [time])
    # Nothing names the node. A requeue resets the submit time, and the platform leaves a comment.
    return bool(job.restarts and job.comment) and _together(job.submitted, [time])


def bounced(
    jobs: Sequence[Job], name: str, nodes: Nodes, notes: FailoverNotes, platform: Platform
) -> list[Job]:
    """The jobs whose last requeue came from a failed launch in this nodeset."""
    failures = notes.failure_times.get(name, ())

    def by_this_nodeset(job: Job) -> bool:
        requeue = notes.requeues.get(job.id)
        if requeue and abs(job.submitted - requeue.time) <= CLEAN_UP:
            return requeue.node in nodes and _together(requeue.time, failures)
        return bool(platform.launch_error.match(job.comment)) and _together(job.submitted, failures)

    if not failures:
        return []
    requeued = [job for job in jobs if job.restarts and job.state in ("PENDING", "COMPLETING")]
    return list(filter(by_this_nodeset, requeued))


def _together(time: float, failures: Sequence[float]) -> bool:
    return any(abs(time - failure) <= TOGETHER for failure in failures)


def with_siblings(jobs: Sequence[Job], snapshot: Snapshot) -> list[Job]:
    """A heterogeneous job is requeued whole, and starts whole."""
    leaders = {job.id.partition("+")[0] for job in jobs if "+" in job.id}
    siblings = [job for job in snapshot.jobs if job.id.partition("+")[0] in leaders] if leaders else []
    return list(dict.fromkeys([*jobs, *siblings]))


def delayed(job: Job, snapshot: Snapshot, platform: Platform, now: float) -> bool:
    """Whether the job waits out a delay that the requeue brought, and not one that its owner chose."""
    delay = job.eligible - job.submitted
    by_slurm = abs(delay - snapshot.settings.requeue_delay) <= 1
    by_platform = platform.delays_job.match(job.comment) and delay <= platform.longest_delay
    recent = now - job.submitted <= platform.delays_within
    pending = job.state == "PENDING" and lacks_only_nodes(job.reason)
    return pending and job.eligible > now + 1 and (by_slurm or bool(by_platform and recent))
