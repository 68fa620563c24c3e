"""What an access point and Compute Engine can tell `init`."""

from capacity_circuit.compute import API_ERRORS, BOUNDED, DEADLINE, client, pages
from capacity_circuit.errors import Problem
from capacity_circuit.model import Nodeset
from circuit_agent.base.instance_templates import read_templates, shape
from circuit_agent.base.merge import Json
from circuit_agent.config import NodesetConfig
from circuit_agent.platforms.toolkit.htcondor import instance_groups

HINTS = [
    '# os = "windows"',
    "# Where its idle jobs go when it runs out, best first:",
    '# fallbacks = ["another-group"]',
]


def describe_pool(project: str) -> tuple[dict[str, object], list[Nodeset], list[str]]:
    names = instance_groups()
    try:
        listed = pages(
            client("InstanceGroupManagers").aggregated_list, {"project": project}, timeout=4 * DEADLINE
        )
        groups = {
            group["name"]: group
            for page in listed
            for scope in page["items"].values()
            for group in scope["instanceGroupManagers"]
        }
        nodesets = [_nodeset(project, groups[name]) for name in sorted(groups) if name in names]
    except API_ERRORS as error:
        raise Problem(f"cannot read the instance groups of {project}: {error}") from None
    return {"cluster": "htcondor", "scheduler": "htcondor", "project": project}, nodesets, HINTS


def _nodeset(project: str, group: Json) -> Nodeset:
    template = read_templates([group["instanceTemplate"]])[group["instanceTemplate"]]
    links = [one["zone"] for one in group.get("distributionPolicy", {}).get("zones", ())] or [group["zone"]]
    zones, pool = [link.rpartition("/")[2] for link in links], shape(template)
    machine = client("MachineTypes").get(
        project=project, zone=zones[0], machine_type=pool["machine_type"], **BOUNDED
    )
    attached = sum(gpu["acceleratorCount"] for gpu in template["guestAccelerators"] or ())
    return NodesetConfig(
        name=group["name"],
        instance_prefix=group["baseInstanceName"],
        region=group.get("region", "").rpartition("/")[2],
        zones=tuple(zones),
        cpus=machine.guest_cpus,
        memory=int(machine.memory_mb * 0.95),  # The operating system keeps the rest from HTCondor.
        gpus=attached or sum(gpu.guest_accelerator_count for gpu in machine.accelerators),
        **pool,
    )
