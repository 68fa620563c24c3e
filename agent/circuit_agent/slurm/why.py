"""`why` on Slurm. The reservations' comments carry the explanation to every login node."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from capacity_circuit.errors import Problem
from capacity_circuit.policy import Decision, State
from capacity_circuit.report import Row
from capacity_circuit.text import count, when
from circuit_agent.config import suggest
from circuit_agent.explain import explain
from circuit_agent.slurm import actions
from circuit_agent.slurm.jobs import waiting
from circuit_agent.slurm.reasons import Reason
from circuit_agent.slurm.snapshot import NO_NODES, Job, Nodes, Snapshot, names, union


class _Told(NamedTuple):
    nodes: Nodes
    text: str
    holds_back: bool


def why(
    subject: str, snapshot: Snapshot, rows: Sequence[Row], history: Mapping[str, Sequence[Reason]]
) -> list[str]:
    told = _circuits(snapshot, rows)
    if subject in told:
        return [told[subject].text, *(_elsewhere(snapshot, told, ()) if told[subject].holds_back else [])]
    if subject in snapshot.nodes:
        return _node(subject, snapshot, told, history.get(subject, ()))
    jobs = [
        job for job in snapshot.jobs if job.id == subject or job.id.startswith((f"{subject}_", f"{subject}+"))
    ]
    array, _, task = subject.partition("_")
    tasks = [job for job in snapshot.jobs if task and job.id.startswith(f"{array}_[")]
    jobs += [
        job._replace(id=subject) for job in tasks if f"_{task}" in names(re.sub(r"^\d+|[:%]\d+", "", job.id))
    ]
    if jobs:
        return _job(min(jobs, key=lambda job: job.state != "PENDING"), snapshot, told)
    if subject in snapshot.partitions:
        holding = [
            one.text for one in told.values() if one.holds_back and one.nodes & snapshot.partitions[subject]
        ]
        return holding or [f"No circuit holds partition {subject} back."]
    if subject[:1].isdigit():
        raise Problem(f"Slurm has no job {subject}: it may have ended, or be hidden from you")
    # With no config, a nodeset that is not excluded is known only by its nodes' names.
    stems = {node.rstrip("0123456789").rstrip("-") for node in snapshot.nodes}
    if not rows and any(stem == subject or stem.endswith(f"-{subject}") for stem in stems):
        return [explain(subject, Decision())]
    known = [*told, *sorted(snapshot.nodes)[:1000]]
    raise Problem(f"there is no job, node or nodeset {subject}; {suggest(subject, known)}")


def _circuits(snapshot: Snapshot, rows: Sequence[Row]) -> dict[str, _Told]:
    told: dict[str, _Told] = {}
    for name, reservation in snapshot.reservations.items():
        if name.startswith(actions.PREFIX):
            nodeset = actions.nodeset_of(name)
            text = (
                actions.unsigned(reservation.comment)[0]
                or f"The circuit of {nodeset} is open. Ask on the controller why."
            )
            told[nodeset] = _Told(
                reservation.nodes | (told[nodeset].nodes if nodeset in told else NO_NODES), text, True
            )
    for row in rows:
        name, limited = row.nodeset.name, row.decision.state is not State.CLOSED
        if limited or name not in told:
            idle = " Nothing is excluded for it just now." if limited and name not in told else ""
            note = f" Note: {row.note}." if row.note else ""
            told[name] = _Told(row.nodeset.names, explain(name, row.decision) + idle + note, limited)
    return told


def _node(node: str, snapshot: Snapshot, told: Mapping[str, _Told], history: Sequence[Reason]) -> list[str]:
    group = next(group for group in snapshot.groups if node in group.nodes)
    reason = f' Its reason is "{group.reason}".' if group.reason and node in snapshot.out_of_service else ""
    said = [f"Node {node} is {', '.join(sorted(group.flags)).replace('_', ' ')}.{reason}"]
    said += [one.text for one in told.values() if node in one.nodes] or ["No circuit holds it back."]
    if history:
        said.append("Its reasons, newest first:")
        said += [
            f" {when(one.time)}, {one.user or 'author unknown'}: {one.text}" for one in reversed(history)
        ]
    return said


def _job(job: Job, snapshot: Snapshot, told: Mapping[str, _Told]) -> list[str]:
    partitions = job.partitions.split(",")
    where = f"in partition {job.partitions}" if job.state == "PENDING" or not job.nodes else f"on {job.nodes}"
    said = f"Job {job.id} is {job.state.lower().replace('_', ' ')} {where}."
    said += f" It has been requeued {count(job.restarts, 'time')}." if job.restarts else ""
    nodes = union(snapshot.partitions.get(name, NO_NODES) for name in partitions)
    holding = [one.text for one in told.values() if one.holds_back and one.nodes & nodes]
    note = f' Its AdminComment is "{job.comment}".' if job.comment and not holding else ""
    if job.state != "PENDING":
        return [said + note, *(holding if job.state == "NODE_FAIL" else [])]
    if not holding or not ((job.restarts and "Held" not in job.reason) or waiting([job], snapshot.time)):
        return [f"{said} No circuit is what holds it back. Slurm's own reason is: {job.reason}.{note}"]
    own = (
        "" if job.reason.startswith(("ReqNodeNotAvail", "None")) else f" Slurm's own reason is: {job.reason}."
    )
    move = [
        f"{text} To move the job: scontrol update jobid={shlex.quote(job.id)} partition=NAME"
        for text in _elsewhere(snapshot, told, partitions, job.size)
    ]
    return [said + own, *holding, *move]


def _elsewhere(
    snapshot: Snapshot, told: Mapping[str, _Told], partitions: Sequence[str], size: int = 1
) -> list[str]:
    held = union(one.nodes for one in snapshot.reservations.values())
    held |= union(one.nodes for one in told.values() if one.holds_back)
    usable = (snapshot.ready | snapshot.warm - snapshot.busy - snapshot.withdrawn) - held
    names = [
        name
        for name, nodes in snapshot.partitions.items()
        if name not in partitions and len(nodes & usable) >= size
    ]
    return (
        [f"Partitions with nodes to spare, if their hardware suits: {', '.join(sorted(names)[:8])}."]
        if names
        else []
    )
