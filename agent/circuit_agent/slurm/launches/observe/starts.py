"""Launches that have begun since the last read, and the jobs that they are for."""

from collections import defaultdict
from collections.abc import Collection

from capacity_circuit.hostlist import expand
from circuit_agent.slurm.launches.observe.stops import note_vm_ended
from circuit_agent.slurm.ledger import Ledger, events
from circuit_agent.slurm.ledger.launch import UNDER_WAY, Launch, Stage, State
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Job, Nodes, names, union

DOWN_WITHIN = 15  # Seconds from the line that says that a launch has failed to the node's state.


def follow(ledger: Ledger, reading: Reading) -> None:
    snapshot, now = reading.snapshot, reading.snapshot.time
    booting = snapshot.booting & reading.managed
    if not booting:
        return
    jobs = {node: job for job in snapshot.jobs if job.booting for node in names(job.nodes)}
    for began, nodes in _new_launches(booting, jobs, ledger, reading).items():
        begin(nodes, began, ledger, now)
    for node, launch in list(ledger.of(booting & jobs.keys())):
        if launch.job != jobs[node].id and launch.began <= now:
            ledger.advance([node], events.JobSeen(jobs[node].id), now)


def begin(nodes: Collection[str], began: float, ledger: Ledger, now: float) -> None:
    if nodes:
        excluded = union(map(expand, ledger.summary.excluded)).intersection(nodes)
        ledger.advance(excluded, events.PoweredUp(began, despite_exclusion=True), now)
        ledger.advance(set(nodes) - excluded, events.PoweredUp(began), now)


def _new_launches(
    booting: Nodes, jobs: dict[str, Job], ledger: Ledger, reading: Reading
) -> dict[float, list[str]]:
    """By when they began. With no job to say, that was at the last read at the earliest."""
    snapshot, now, new = reading.snapshot, reading.snapshot.time, defaultdict(list)
    launching = (nodeset for nodeset in reading.nodesets if not nodeset.names.isdisjoint(booting))
    timeout = max(snapshot.resume_timeout(nodeset.names) for nodeset in launching)
    # A new ledger reads the whole log, whose old lines must not be taken for the outcomes of these launches.
    last_read = max(ledger.summary.read_at, min(ledger.summary.began, now))
    for node in booting:
        last, job = ledger.launches.get(node), jobs.get(node)
        if last and not _is_over(last, job, timeout, now):
            continue
        new[min(job.started, now) if job else last_read].append(node)
        if last and last.stage is not Stage.GONE:
            note_vm_ended(last, ledger, now)
    return new


def _is_over(launch: Launch, job: Job | None, timeout: float, now: float) -> bool:
    """Whether a node that is powering up does so for a later launch than this."""
    if launch.since > now or launch.state is State.FAILING:
        return False
    if launch.state is State.FAILED:
        allocated_since = job is not None and job.started > launch.since + 1
        return allocated_since or now - launch.since > DOWN_WITHIN
    if launch.stage in UNDER_WAY:
        return launch.hooked and now > launch.timer + timeout + DOWN_WITHIN
    return True
