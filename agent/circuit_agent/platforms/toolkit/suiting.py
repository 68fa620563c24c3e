"""What a nodeset's template needs of another machine type: its CPU, its disks and its placement. Pure."""

from circuit_agent.base.merge import Json
from circuit_agent.machines.cpus import Cpu, cpu_named
from circuit_agent.machines.families import Family, family_of, oldest_cpu

# The only two types of disk that are of one class. Any other is kept, since jobs rely on its speed or its price.
_SAME_CLASS = {"pd-balanced": "hyperdisk-balanced", "hyperdisk-balanced": "pd-balanced"}


def needed_cpu(template: Json) -> Cpu | None:
    """Sites build their code for the CPU that their nodes are sure to have. None, if that is not known."""
    usual = oldest_cpu((template.get("machineType") or "").rpartition("/")[2])
    asked = template.get("minCpuPlatform") or "Automatic"
    if asked.lower() == "automatic":
        return usual
    floor = cpu_named(asked)
    return usual if usual and usual.runs_code_for(floor) else floor


def has_cpu(machine_type: str, needed: Cpu) -> bool:
    """Whether it is sure to have that one's instructions, without being asked to."""
    oldest = oldest_cpu(machine_type)
    return bool(oldest and oldest.runs_code_for(needed))


def can_ask_for_cpu(machine_type: str, needed: Cpu) -> bool:
    """Whether minCpuPlatform could make sure of them."""
    family = family_of(machine_type)
    return bool(family and family.newest_cpu and family.newest_cpu.runs_code_for(needed))


def disk_type(disk: Json) -> str:
    """Nothing, for a local SSD or for a disk that exists already."""
    if disk.get("type") == "SCRATCH" or "initializeParams" not in disk:
        return ""
    return str(disk["initializeParams"].get("diskType", "pd-standard").rpartition("/")[2])


def disk_type_for(disk: Json, family: Family) -> str | None:
    """The type that a new disk would have on this family. None, if the family has nothing of its class."""
    own = disk_type(disk)
    if disk.get("boot"):
        return own if own in family.disks else family.disks[0]
    if own in family.disks or own in family.data_disks:
        return own
    tuned = any(key.startswith("provisioned") and value for key, value in disk["initializeParams"].items())
    return _SAME_CLASS[own] if _SAME_CLASS.get(own) in family.disks and not tuned else None


def takes_placement(machine_type: str, template: Json) -> bool:
    """Whether it can be in the nodeset's compact placement groups."""
    family = family_of(machine_type)
    return family is None or (family.placement and (family.max_distance or not template.get("maxDistance")))
