"""What the resume program asks Slurm."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from capacity_circuit.hostlist import expand, fold

NodeState = tuple[frozenset[str], frozenset[str]]  # Nodes, and their flags in lower case.


class Job(NamedTuple):
    id: str
    name: str  # As people write it: 12_3.
    requeues: bool
    nodes: frozenset[str]


def node_states(run: Callable[..., str], hostlist: str) -> list[NodeState]:
    rows = _rows(run("sinfo", "-ah", "-n", hostlist, "-O", "NodeList:|,StateComplete:|"))
    return [(expand(nodes), node_flags(state)) for nodes, state in rows]


def node_flags(state: str) -> frozenset[str]:
    """Of a state such as `idle+cloud`."""
    return frozenset(flag.lower().rstrip("*") for flag in state.split("+"))


def awaiting_vm(states: Sequence[NodeState]) -> frozenset[str]:
    """The nodes that are powering up, and that nobody has taken out of service."""
    waiting = (
        nodes for nodes, flags in states if "powering_up" in flags and not flags & {"down", "drain", "fail"}
    )
    return frozenset().union(*waiting)


def jobs_on(run: Callable[..., str], nodes: Collection[str]) -> list[Job]:
    fields = "JobID:|,JobArrayID:|,Requeue:|,BatchFlag:|,NodeList:|"
    rows = _rows(run("squeue", "-ah", "-t", "CONFIGURING,RUNNING", "-w", fold(nodes), "-O", fields))
    return [
        Job(job, name, "0" not in (requeue, batch), expand(its)) for job, name, requeue, batch, its in rows
    ]


def _rows(text: str) -> list[list[str]]:
    return [[cell.strip() for cell in line.split("|")[:-1]] for line in text.splitlines()]
