"""Whether another machine type can stand in for a nodeset's nodes."""

from capacity_circuit.offering import Machine, Offering
from circuit_agent.slurm.snapshot import Hardware, Nodes, Settings


def misfit(offering: Offering, nodes: Nodes, settings: Settings, *, budgeted: bool = False) -> str:
    """Why it is never launched, if so."""
    if offering.fault:
        return offering.fault
    if offering.only_for_jobs and nodes <= settings.static:
        return "it is only for jobs, and every node is static, so it would keep that VM for ever"
    if budgeted and offering.extra is None:
        return (
            "the budget cannot bound it, since a price is not known; add it and the nodeset's own to [prices]"
        )
    for definition, defined in settings.hardware.items():
        if (
            offering.machine
            and not defined.isdisjoint(nodes)
            and (why := _shortfall(offering.machine, definition))
        ):
            return why
    return ""


def _shortfall(machine: Machine, node: Hardware) -> str:
    """Slurm drains a node that registers with less than its definition."""
    gpus = [(model, count) for name, model, count in node.gres if name == "gpu"]
    sizes = (
        ("CPUs", machine.cpus, node.cpus),
        ("MiB of memory", machine.memory, node.memory),
        ("GPUs", machine.gpus, sum(count for _, count in gpus)),
    )
    for what, has, needs in sizes:
        if has < needs:
            return f"it has {has:,} {what}, and Slurm's nodes are defined with {needs:,.0f}"
    for model, _ in gpus:
        if model.lower().replace("_", "-").removeprefix("nvidia-") not in machine.gpu_type:
            return f"its GPUs are {machine.gpu_type}, and Slurm's nodes are defined with {model}"
    return ""
