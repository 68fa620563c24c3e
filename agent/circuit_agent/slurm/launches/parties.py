"""Which nodes are chosen for together. A job's VMs have to be in one zone, so its nodes cannot be taken one by one."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from math import inf
from typing import NamedTuple

from capacity_circuit.hostlist import ordered
from capacity_circuit.model import Nodeset
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Stage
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


def cannot_be_in_one_zone(party: Party, picture: Picture, ledger: Ledger) -> bool:
    """Slurm has given a job of several nodesets an alternative's VM that was up, and the rest can never join it.

    That VM cannot be given back, so the job would wait for ever. Instead, each of its nodesets gets its own zone.
    A stockout does not count, since it comes and goes, and every part of the job has to get the same answer.
    """
    if party.others <= party.nodeset.names:
        return False
    up = {node: launch for node, launch in ledger.of(party.others) if launch.stage is Stage.UP}
    if ledger.away.isdisjoint(up) or _requeue_frees(up.keys(), party.jobs, picture):
        return False
    zones = {launch.zone or launch.offering.zone for launch in up.values()} - {""}
    to_come = party.others.union(party.nodes).difference(up)
    nodesets = [nodeset for nodeset in picture.nodesets if not nodeset.names.isdisjoint(to_come)]
    not_ours = to_come.difference(*(nodeset.names for nodeset in nodesets))
    if len(zones) > 1 or not_ours:
        return True
    return any(zones - _zones_open_to(party.jobs, nodeset, picture) for nodeset in nodesets)


def _requeue_frees(nodes: Collection[str], jobs: Sequence[Job], picture: Picture) -> bool:
    """The job then starts afresh, and can have all its VMs in one zone."""
    return all(job.batch for job in jobs) and not picture.snapshot.shared(nodes)


def _zones_open_to(jobs: Sequence[Job], nodeset: Nodeset, picture: Picture) -> set[str]:
    barred = {key for job in jobs for key in picture.barred(nodeset.name, job.needs)}
    usable = (offering for offering in picture.offerings[nodeset.name] if not offering.fault)
    return {zone for offering in usable if offering.key not in barred for zone in offering.zones}


def place_in_line(party: Party, picture: Picture, ledger: Ledger) -> tuple[float, float]:
    """By Slurm's priority. Nodes with no job come last."""
    rank = min((picture.rank[job.id] for job in party.jobs), default=inf)
    return rank, ledger.launches[party.nodes[0]].began
