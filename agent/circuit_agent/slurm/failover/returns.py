"""Putting nodes whose launch has failed back into service."""

from collections.abc import Iterator, Sequence

from capacity_circuit.events import TIMED_OUT
from circuit_agent.base.actions import Action
from circuit_agent.slurm.actions import ResumeNodes, ReturnNodes
from circuit_agent.slurm.failover.facts import Facts
from circuit_agent.slurm.ledger.launch import Stage
from circuit_agent.slurm.snapshot import NO_NODES, Group, Nodes, union

SUSPEND_SETTLE = 10  # Seconds. The platform's suspend script has to finish before the node is launched again.


def returns(facts: Facts) -> Iterator[Action]:
    platform = facts.situation.site.platform
    groups = facts.situation.snapshot.groups
    unclaimed = [group for group in groups if not group.reason or platform.from_launch(group.reason)]
    yield from ReturnNodes.of(_failed_nodes(unclaimed, facts), nodeset=facts.name)
    yield from ReturnNodes.of(_preempted(facts), nodeset=facts.name)
    yield from ResumeNodes.of(_rested(unclaimed, facts), nodeset=facts.name)


def _failed_nodes(unclaimed: Sequence[Group], facts: Facts) -> Nodes:
    # One that timed out may have a VM, and a platform that frees nodes knows when that has gone.
    frees_nodes = facts.situation.site.platform.frees_nodes
    failed = (
        group for group in unclaimed if _failed(group) and not (frees_nodes and TIMED_OUT in group.reason)
    )
    return union(group.nodes & facts.nodes for group in failed) - facts.situation.snapshot.withdrawn


def _preempted(facts: Facts) -> Nodes:
    """The hook has had their VMs deleted, and not restarted in place, so that the next launch is chosen for."""
    situation, snapshot = facts.situation, facts.situation.snapshot
    nodes = facts.nodes.intersection(situation.picture.preemptions.down)
    if not nodes or facts.name not in situation.outlooks:
        return NO_NODES
    return (
        nodes
        - snapshot.static
        - snapshot.withdrawn
        - snapshot.having("power_down", "powering_down", "powered_down")
    )


def _rested(unclaimed: Sequence[Group], facts: Facts) -> list[str]:
    """These are powering down, though they have no VM to delete."""
    situation = facts.situation
    resting = union(
        group.nodes & facts.nodes
        for group in unclaimed
        if "powering_down" in group.flags and "down" not in group.flags
    )
    return [
        node
        for node, launch in situation.ledger.of(resting - situation.snapshot.withdrawn)
        if launch.stage is Stage.FAILED
        and not launch.may_have_stray_vm
        and situation.now - launch.since >= SUSPEND_SETTLE
    ]


def _failed(group: Group) -> bool:
    """Until a node is DOWN, the platform's own `down` is still to come."""
    # On an exclusive partition a power-down is pending from the start, but Slurm puts it off while the node boots.
    stuck = "powering_up" in group.flags or (
        "powered_down" in group.flags and "power_down" not in group.flags
    )
    return "down" in group.flags and stuck and bool(group.reason)
