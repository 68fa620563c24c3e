"""Whether another machine type can stand in for a nodeset's nodes. Pure."""

from capacity_circuit.offering import Offering
from circuit_agent.slurm.snapshot import Nodes, Settings


def misfit(offering: Offering, nodes: Nodes, settings: Settings, *, budgeted: bool = False) -> str:
    """Why it is never launched, if so. Slurm drains a node that registers with less than its definition."""
    machine = offering.machine
    if offering.only_for_jobs and nodes <= settings.static and not offering.fault:
        return "it is only for jobs, and every node is static, so it would keep that VM for ever"
    if budgeted and offering.extra is None and not offering.fault:
        return (
            "the budget cannot bound it, since a price is not known; add it and the nodeset's own to [prices]"
        )
    if offering.fault or not machine:
        return offering.fault
    for node in (one for one, some in settings.hardware.items() if not some.isdisjoint(nodes)):
        gpus = [(sort, count) for name, sort, count in node.gres if name == "gpu"]
        sizes = (
            ("CPUs", machine.cpus, node.cpus),
            ("MiB of memory", machine.memory, node.memory),
            ("GPUs", machine.gpus, sum(count for _, count in gpus)),
        )
        for what, has, needs in sizes:
            if has < needs:
                return f"it has {has:,} {what}, and Slurm's nodes are defined with {needs:,.0f}"
        for sort, _ in gpus:
            if sort.lower().replace("_", "-").removeprefix("nvidia-") not in machine.gpu_type:
                return f"its GPUs are {machine.gpu_type}, and Slurm's nodes are defined with {sort}"
    return ""
