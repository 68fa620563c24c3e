"""From the decisions to the resume program's orders. Pure."""

from collections import defaultdict
from collections.abc import Mapping

from capacity_circuit.hostlist import fold
from capacity_circuit.model import Nodeset
from circuit_agent.platforms.toolkit.alternatives import changes
from circuit_agent.resume.orders import Choice, NodesetOrders
from circuit_agent.slurm.choices import Choices
from circuit_agent.slurm.snapshot import Snapshot

BOOT_MARGIN = 1.25


def for_nodeset(choices: Choices) -> NodesetOrders:
    nodeset, snapshot = choices.nodeset, choices.snapshot
    own = Choice(nodeset.name, nodeset.zones, allowance=choices.own.allowance, refused=choices.own.refused)
    by_origin = defaultdict(list)
    for node, vm in choices.vms.by_nodeset.get(nodeset.name, {}).items():
        by_origin[vm.origin].append(node)
    timeout = resume_timeout(nodeset, snapshot)
    return NodesetOrders(
        nodeset.nodes,
        [own, *_alternatives(choices)],
        time_to_try=timeout - boot_time(nodeset, timeout, choices.vms.boot_times),
        static=fold(nodeset.names & snapshot.static),
        one_zone=bool(choices.alternatives or by_origin) and choices.one_zone,
        vms=[(origin, fold(nodes)) for origin, nodes in by_origin.items()],
    )


def _alternatives(choices: Choices) -> list[Choice]:
    return [
        Choice(
            one.name,
            one.zones,
            one.label,
            changes(one),
            one.dearer,
            not choices.forbidden(one),
            choices.decisions[one.name].allowance,
            choices.decisions[one.name].refused,
            one.max_nodes,
            choices.counted_with(one),
        )
        for one in choices.alternatives
    ]


def resume_timeout(nodeset: Nodeset, snapshot: Snapshot) -> float:
    """A node has the longest of its partitions' that set one."""
    rules = snapshot.settings.partitions
    homes = snapshot.partitions_of(nodeset.names)
    longest = max((rules[name].resume_timeout for name in homes if name in rules), default=0)
    return longest or float(snapshot.settings.values.get("ResumeTimeout", "60").split()[0])


def boot_time(nodeset: Nodeset, timeout: float, seen: Mapping[str, float]) -> float:
    """The time to leave for a try and its VM's boot. Until one has been seen, a third of ResumeTimeout."""
    return (
        min(timeout * 2 / 3, 10 + BOOT_MARGIN * seen[nodeset.name]) if nodeset.name in seen else timeout / 3
    )
