"""`why` on Slurm. The reservations' comments carry the explanation to every login node."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from capacity_circuit.decision import Decision
from capacity_circuit.errors import Problem
from capacity_circuit.report import Row
from capacity_circuit.text import count, when
from circuit_agent.base.explain import explain, explain_alternatives
from circuit_agent.config import suggest
from circuit_agent.slurm import exclusions
from circuit_agent.slurm.matching import waits_for_nodes
from circuit_agent.slurm.reasons import Reason
from circuit_agent.slurm.snapshot import NO_NODES, Job, Nodes, Snapshot, union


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
    if jobs := list(_named(subject, snapshot.jobs)):
        return _job(min(jobs, key=lambda job: job.state != "PENDING"), snapshot, told)
    if subject in snapshot.partitions:
        return _holding(told, snapshot.partitions[subject]) or [f"No circuit holds partition {subject} back."]
    if subject[:1].isdigit():
        raise Problem(f"Slurm has no job {subject}: it may have ended, or be hidden from you")
    # With no config, a nodeset that is not excluded is known only by its nodes' names.
    stems = {node.rstrip("0123456789").rstrip("-") for node in snapshot.nodes}
    if not rows and any(stem == subject or stem.endswith(f"-{subject}") for stem in stems):
        return [explain(subject, Decision())]
    known = [*told, *sorted(snapshot.nodes)[:1000]]
    raise Problem(f"there is no job, node or nodeset {subject}; {suggest(subject, known)}")


def _named(subject: str, jobs: Sequence[Job]) -> Iterator[Job]:
    """A job, all the parts of an array or a heterogeneous job, or one task."""
    task = re.fullmatch(r"([0-9]+_)([0-9]{1,9})", subject)
    for job in jobs:
        if job.id == subject or job.id.startswith((f"{subject}_", f"{subject}+")):
            yield job
        elif task and job.id.startswith(task[1]) and any(int(task[2]) in span for span in job.tasks):
            yield job._replace(id=subject)


def _holding(told: Mapping[str, _Told], nodes: Nodes) -> list[str]:
    return [one.text for one in told.values() if one.holds_back and one.nodes & nodes]


def _circuits(snapshot: Snapshot, rows: Sequence[Row]) -> dict[str, _Told]:
    told: dict[str, _Told] = {}
    for name, reservation in exclusions.in_place(snapshot).items():
        nodeset, text = exclusions.nodeset_of(name), exclusions.unsigned(reservation.comment)[0]
        nodes = reservation.nodes | (told[nodeset].nodes if nodeset in told else NO_NODES)
        text = text or f"The circuit of {nodeset} is open. Ask on the controller why."
        told[nodeset] = _Told(nodes, text, True)
    for row in rows:
        name, limited = row.nodeset.name, row.decision.limited
        if limited or name not in told:
            idle = " Nothing is excluded for it just now." if limited and name not in told else ""
            note = f" Note: {row.note}." if row.note else ""
            text = " ".join([explain(name, row.decision) + idle + note, *explain_alternatives(row)])
            told[name] = _Told(row.nodeset.names, text, limited)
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
    holding = _holding(told, nodes)
    note = f' Its AdminComment is "{job.comment}".' if job.comment and not holding else ""
    if job.state != "PENDING":
        return [said + note, *(holding if job.state == "NODE_FAIL" else [])]
    if not holding or not (
        (job.restarts and "Held" not in job.reason) or waits_for_nodes(job, snapshot.time)
    ):
        return [f"{said} No circuit is what holds it back. Slurm's own reason is: {job.reason}.{note}"]
    if not job.reason.startswith(("ReqNodeNotAvail", "None")):
        said += f" Slurm's own reason is: {job.reason}."
    move = [
        f"{text} To move the job: scontrol update jobid={shlex.quote(job.id)} partition=NAME"
        for text in _elsewhere(snapshot, told, partitions, job.size)
    ]
    return [said, *holding, *move]


def _elsewhere(
    snapshot: Snapshot, told: Mapping[str, _Told], partitions: Sequence[str], size: int = 1
) -> list[str]:
    held = union(one.nodes for one in snapshot.reservations.values())
    held |= union(one.nodes for one in told.values() if one.holds_back)
    usable = (snapshot.ready | snapshot.warm - snapshot.busy - snapshot.withdrawn) - held
    roomy = {name for name, nodes in snapshot.partitions.items() if len(nodes & usable) >= size}
    others = ", ".join(sorted(roomy.difference(partitions))[:8])
    return [f"Partitions with nodes to spare, if their hardware suits: {others}."] if others else []
