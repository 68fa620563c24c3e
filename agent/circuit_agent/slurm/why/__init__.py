"""`why` on Slurm. The reservations' comments carry the explanation to every login node."""

import re
from collections.abc import Iterator, Mapping, Sequence

from capacity_circuit.errors import Problem
from capacity_circuit.text import when
from circuit_agent.config import suggest
from circuit_agent.slurm.client import Client
from circuit_agent.slurm.preemptions import Preemptions
from circuit_agent.slurm.reasons import Reason
from circuit_agent.slurm.snapshot import Job, Snapshot
from circuit_agent.slurm.why.circuits import Knowledge
from circuit_agent.slurm.why.jobs import about_job

MOST_JOBS = 10


def why(
    subject: str,
    circuits: Knowledge,
    history: Mapping[str, Sequence[Reason]],
    preemptions: Preemptions,
    client: Client,
) -> list[str]:
    """With no subject, it explains the caller's own jobs."""
    snapshot, accepts = circuits.snapshot, client.accepts
    if not subject:
        return _own_jobs(circuits, preemptions, client)
    if subject in circuits.by_name:
        return [circuits.by_name[subject].text]
    if subject in snapshot.nodes:
        return _node(subject, circuits, history.get(subject, ()))
    if jobs := list(_named(subject, snapshot.jobs)):
        return about_job(min(jobs, key=lambda job: not job.queued), circuits, preemptions, accepts)
    if subject in snapshot.partitions:
        found = circuits.concerning(snapshot.partitions[subject])
        limited = [one.text for one in found if one.excluded or one.limited]
        return limited or [circuits.unknowable or f"No shortage holds partition {subject} back."]
    if re.fullmatch(r"[0-9]+([_+][0-9]+)?", subject) and (job := client.from_accounts(subject)):
        return about_job(job, circuits, preemptions, accepts)
    if subject[:1].isdigit():
        raise Problem(f"Slurm has no job {subject}: it may have ended, or be hidden from you")
    if not circuits.rows and _is_nodeset(subject, snapshot):
        return [circuits.unknowable or f"Nothing is excluded in {subject}."]
    known = [*circuits.by_name, *sorted(snapshot.nodes)[:1000]]
    raise Problem(f"there is no job, node or nodeset {subject}; {suggest(subject, known)}")


def _own_jobs(circuits: Knowledge, preemptions: Preemptions, client: Client) -> list[str]:
    """A paragraph that several jobs share is given once."""
    user = client.user()
    jobs = [one for one in circuits.snapshot.jobs if one.needs.user == user and (one.queued or one.booting)]
    said = [
        text for job in jobs[:MOST_JOBS] for text in about_job(job, circuits, preemptions, client.accepts)
    ]
    if len(jobs) > MOST_JOBS:
        said.append(
            f"You have {len(jobs) - MOST_JOBS:,} more that wait. Give a job's number to ask about it."
        )
    return list(dict.fromkeys(said)) or ["You have no job that waits."]


def _is_nodeset(name: str, snapshot: Snapshot) -> bool:
    """With no config, a nodeset that is not excluded is known only by its nodes' names."""
    stems = {node.rstrip("0123456789").rstrip("-") for node in snapshot.nodes}
    return any(stem == name or stem.endswith(f"-{name}") for stem in stems)


def _named(subject: str, jobs: Sequence[Job]) -> Iterator[Job]:
    """A job, all the parts of an array or a heterogeneous job, or one task."""
    task = re.fullmatch(r"([0-9]+_)([0-9]{1,9})", subject)
    for job in jobs:
        if job.id == subject or job.id.startswith((f"{subject}_", f"{subject}+")):
            yield job
        elif task and job.id.startswith(task[1]) and any(int(task[2]) in span for span in job.tasks):
            yield job._replace(id=subject)


def _node(node: str, circuits: Knowledge, history: Sequence[Reason]) -> list[str]:
    snapshot, its = circuits.snapshot, circuits.concerning(frozenset([node]))
    group = next(group for group in snapshot.groups if node in group.nodes)
    reason = f' Its reason is "{group.reason}".' if group.reason and node in snapshot.out_of_service else ""
    excluded = next((one for one in its if node in one.excluded), None)
    verdict = (
        f"It is excluded{excluded.because}."
        if excluded
        else circuits.unknowable or "No shortage holds it back."
    )
    said = [f"Node {node} is {', '.join(sorted(group.flags)).replace('_', ' ')}.{reason} {verdict}"]
    said += [one.text for one in its]
    if history:
        said.append("Its reasons, newest first:")
        said += [
            f" {when(one.time)}, {one.user or 'author unknown'}: {one.text}" for one in reversed(history)
        ]
    return said
