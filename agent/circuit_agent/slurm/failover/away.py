"""Which VMs take no new job just now, on a shared partition.

Slurm gives a VM that is up to any job, without calling the script. So an alternative's VM is open only while jobs
wait, and those that may not have it are being kept off it. A job that arrives is then seen before it can take one.
"""

from collections.abc import Mapping

from capacity_circuit.hostlist import ordered
from capacity_circuit.offering import OWN
from circuit_agent.slurm.failover.facts import Facts
from circuit_agent.slurm.failover.off_limits import ABOUT_TO_START, can_launch
from circuit_agent.slurm.failover.zones import Closed, with_room
from circuit_agent.slurm.launches import home
from circuit_agent.slurm.ledger.launch import Stage
from circuit_agent.slurm.restrictions import InForce
from circuit_agent.slurm.snapshot import NO_NODES, Job, Nodes, union


def closed(facts: Facts, off_limits: Mapping[Job, Nodes]) -> Closed:
    return _of_alternatives(facts) | _in_the_way(facts, off_limits) | _not_kept_off_yet(facts, off_limits)


def _about_to_start(facts: Facts) -> list[Job]:
    soon = facts.situation.now + ABOUT_TO_START
    return [job for want in facts.waiting for job in want.waiting if job.eligible <= soon]


def _of_alternatives(facts: Facts) -> Closed:
    snapshot, ledger = facts.situation.snapshot, facts.situation.ledger
    away = facts.nodes & ledger.away
    if not away or not snapshot.shared(facts.nodes):
        return Closed()
    retired = _retired(facts)
    note = "its more expensive VMs are given up as their jobs end" if retired else ""
    given_up = Closed(retired, (retired & snapshot.idle) - snapshot.static, note)
    rest = away - retired - ledger.at(Stage.ENDING)
    if not rest or _about_to_start(facts):
        return given_up
    # If the nodes with no VM were left open, the next job would buy a VM while one stood idle.
    cold = (
        NO_NODES if with_room(snapshot).isdisjoint(rest) else facts.nodes - snapshot.warm - snapshot.booting
    )
    return given_up | Closed(
        cold | rest, note="VMs of alternatives are opened to each job once it has been seen"
    )


def _retired(facts: Facts) -> Nodes:
    """The more expensive VMs, once home has room or the budget has none. A flex-start VM ends soon after its own job."""
    situation = facts.situation
    at_home = home.has_room(facts.name, situation.picture.decisions[facts.name], situation.ledger)
    preempts_early = OWN in situation.picture.churn(facts.name)
    return frozenset(
        node
        for node, launch in home.expensive_vms(facts.nodeset, situation.ledger, situation.snapshot).items()
        if launch.offering.flex_start
        or (at_home and (not preempts_early or launch.offering.spot is False))
        or (launch.extra and situation.spending.left < 0)
    )


def _not_kept_off_yet(facts: Facts, off_limits: Mapping[Job, Nodes]) -> Closed:
    """Usually for one pass, until the job is seen to have been restricted."""
    picture = facts.situation.picture
    vms = facts.nodes & (picture.snapshot.warm | picture.snapshot.booting) if off_limits else NO_NODES
    nodes = vms & union(
        nodes
        for job, nodes in off_limits.items()
        if not picture.restricted.get(job.id, InForce()).keeps_off(
            nodes & vms & picture.demand.want_of(job).usable, picture.now + ABOUT_TO_START
        )
    )
    return Closed(nodes, note="a job that waits may not have some of its VMs") if nodes else Closed()


def _in_the_way(facts: Facts, off_limits: Mapping[Job, Nodes]) -> Closed:
    """VMs that keep every node from the first job in Slurm's order, which may not have them.

    As many as it needs are given up, if it could then get its own or if no other job wants them.
    """
    picture, snapshot = facts.situation.picture, facts.situation.snapshot
    jobs = _about_to_start(facts) if off_limits else []
    first = min(jobs, key=lambda job: picture.rank[job.id], default=None)
    if first is None or first not in off_limits:
        return Closed()
    vms = (off_limits[first] & snapshot.warm) - snapshot.static
    lacking = first.size - len(facts.nodes - vms - snapshot.out_of_service - snapshot.static)
    if not can_launch(first, facts):
        vms = frozenset(
            node for node in vms & snapshot.idle if all(node in off_limits.get(job, ()) for job in jobs)
        )
    nodes = frozenset(sorted(ordered(vms), key=lambda node: node not in snapshot.idle)[: max(0, lacking)])
    return (
        Closed(nodes, nodes & snapshot.idle, "VMs are given up for a job that may not have them")
        if nodes
        else Closed()
    )
