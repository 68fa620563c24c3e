"""Which nodes are chosen for together. A job's VMs have to be in one zone, so its nodes cannot be taken one by one."""

from collections import defaultdict
from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from capacity_circuit.hostlist import ordered
from capacity_circuit.model import Nodeset
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.snapshot import NO_NODES, Job, Nodes, names, union


class Party(NamedTuple):
    """Nodes of one nodeset that wait together."""

    nodeset: Nodeset
    nodes: list[str]
    jobs: list[Job]
    others: Nodes = NO_NODES  # Their jobs' other nodes.


def parties(nodeset: Nodeset, nodes: Nodes, picture: Picture, ledger: Ledger) -> Iterator[Party]:
    """Jobs that share a node are one party. So are the nodes of one request that have no job."""
    jobless, placed = defaultdict(list), set[str]()
    for node in ordered(nodes):
        if node not in picture.jobs_on:
            launch, static = ledger.launches[node], node in picture.snapshot.static
            jobless[launch.request, launch.attempts, launch.probe, launch.job, static].append(node)
        elif node not in placed:
            jobs, reached = _linked_to(node, picture)
            placed |= reached
            yield Party(nodeset, ordered(reached & nodes), jobs, reached - nodes)
    for alike in jobless.values():
        yield Party(nodeset, alike, [])


def _linked_to(first: str, picture: Picture) -> tuple[list[Job], Nodes]:
    """The node's jobs, their other nodes, those nodes' jobs, and so on."""
    jobs, reached, new = dict[str, Job](), NO_NODES, frozenset([first])
    while new:
        reached |= new
        jobs |= {job.id: job for node in new for job in picture.jobs_on.get(node, ())}
        new = union(names(job.nodes) for job in jobs.values()) - reached
    return list(jobs.values()), reached


def partners(party: Party, without_vm: Nodes, picture: Picture) -> list[Party]:
    """The parts of its jobs that are in other nodesets, and have yet to get VMs."""
    nodes = (party.others & without_vm) - party.nodeset.names
    if not nodes:
        return []
    return [
        Party(nodeset, ordered(nodeset.names & nodes), party.jobs)
        for nodeset in picture.nodesets
        if not nodeset.names.isdisjoint(nodes)
    ]


def place_in_line(party: Party, picture: Picture, ledger: Ledger) -> tuple[float, float]:
    """By Slurm's priority. Nodes with no job come last."""
    rank = min((picture.rank[job.id] for job in party.jobs), default=inf)
    return rank, ledger.launches[party.nodes[0]].began
