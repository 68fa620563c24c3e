"""Putting nodes whose launch has failed back into service. Pure."""

from collections.abc import Iterator

from capacity_circuit.events import TIMED_OUT
from circuit_agent.base.actions import Action
from circuit_agent.slurm.actions import ResumeNodes, ReturnNodes
from circuit_agent.slurm.failover.facts import Facts
from circuit_agent.slurm.ledger.launch import Stage
from circuit_agent.slurm.snapshot import Group, union

SUSPEND_SETTLE = 10  # Seconds. The platform's suspend script has to finish before the node is launched again.


def returns(facts: Facts) -> Iterator[Action]:
    situation = facts.situation
    snapshot, ledger, platform = situation.snapshot, situation.ledger, situation.site.platform
    unclaimed = [one for one in snapshot.groups if not one.reason or platform.from_launch(one.reason)]
    # One that timed out may have a VM, and a platform that frees nodes knows when that has gone.
    failed = [
        one for one in unclaimed if _failed(one) and not (platform.frees_nodes and TIMED_OUT in one.reason)
    ]
    yield from ReturnNodes.of(
        union(one.nodes & facts.nodes for one in failed) - snapshot.withdrawn, nodeset=facts.name
    )
    # The hook has had its VM deleted, and not restarted in place, so that the next launch is chosen for.
    if facts.name in situation.outlooks:
        preempted = (
            facts.nodes.intersection(situation.preemptions.down) - snapshot.static - snapshot.withdrawn
        )
        yield from ReturnNodes.of(
            preempted and preempted - snapshot.having("power_down", "powering_down", "powered_down"),
            nodeset=facts.name,
        )
    # These are powering down, though they have no VM to delete.
    resting = union(
        one.nodes & facts.nodes
        for one in unclaimed
        if "powering_down" in one.flags and "down" not in one.flags
    )
    rested = [
        node
        for node, launch in ledger.of(resting - snapshot.withdrawn)
        if launch.stage is Stage.FAILED
        and not launch.may_have_vm
        and situation.now - launch.since >= SUSPEND_SETTLE
    ]
    yield from ResumeNodes.of(rested, nodeset=facts.name)


def _failed(group: Group) -> bool:
    """Until a node is DOWN, the platform's own `down` is still to come."""
    # On an exclusive partition a power-down is pending from the start, but Slurm puts it off while the node boots.
    stuck = "powering_up" in group.flags or (
        "powered_down" in group.flags and "power_down" not in group.flags
    )
    return "down" in group.flags and stuck and bool(group.reason)
