"""From the config's alternatives to offerings."""

from collections.abc import Iterator, Mapping, Sequence

from capacity_circuit.model import Nodeset
from capacity_circuit.offering import Machine, Offering
from circuit_agent.base.merge import Json
from circuit_agent.config import AlternativeConfig

UNREAD = "its machine type has not been read from Compute Engine yet"
_ONE_THREAD_A_CORE = ("t2a", "t2d", "h3", "h4d", "c4a", "n4a", "a4x")


def resolve(
    own: Nodeset, tables: Sequence[AlternativeConfig], template: Json, machine_types: Mapping[str, Json]
) -> list[Offering]:
    """One for each zone, so that it is always known which pool was tried and where a VM is."""
    found: dict[str, Offering] = {}
    for number, table in enumerate(tables, 1):
        for alternative in _by_zone(own, table, number, template, machine_types):
            found.setdefault(alternative.name, alternative)
    return list(found.values())[:100]


def _by_zone(
    own: Nodeset, table: AlternativeConfig, number: int, template: Json, machine_types: Mapping[str, Json]
) -> Iterator[Offering]:
    given = {"machine_type": table.machine_type or None, "spot": table.spot, "reservation": table.reservation}
    # Until its template has been read, it is not known whether the nodeset is spot.
    unknown = () if own.machine_type else ("spot",)
    changes = {
        key: value
        for key, value in given.items()
        if value is not None and (key in unknown or value != getattr(own, key))
    }
    facts = machine_types.get(table.machine_type) if "machine_type" in changes and own.machine_type else None
    machine = _machine(table.machine_type, facts, own, template) if facts and facts["zones"] else None
    gpus = (
        {"accelerators": f"{machine.gpu_type}:{machine.gpus}"}
        if machine and machine.gpus and own.accelerators
        else {}
    )
    for zone in table.zones or own.zones:
        differs_in = frozenset(changes if zone in own.zones else [*changes, "zones"])
        if differs_in:
            keys: Json = (
                own.model_dump(include=set(Nodeset.model_fields) - {"name", "nodes"}) | changes | gpus
            )
            keys["zones"] = (zone,)
            made = Offering(
                **keys,
                name=own.name,
                of=own.name,
                number=number,
                differs_in=differs_in,
                **table.model_dump(include={"after", "max_nodes", "features", "accounts", "qos"}),
                machine=machine,
            )
            yield made.model_copy(
                update={"name": made.key.circuit_name(own.name), "fault": _fault(made, own, facts)}
            )


def _fault(alternative: Offering, own: Nodeset, facts: Json | None) -> str:
    (zone,), differs_in = alternative.zones, alternative.differs_in
    if own.flex_start:
        return "a flex-start nodeset is left to the Toolkit"
    if region_of(zone) not in map(region_of, own.zones):
        return "it is not in the nodeset's region, which the subnet and the template belong to"
    if own.reservation and "reservation" not in differs_in:
        return 'the nodeset\'s reservation is for one zone and one kind of VM; add reservation = ""'
    if "machine_type" in differs_in and not facts:
        return UNREAD
    if facts and zone not in facts["zones"]:
        return f"Google does not offer {alternative.machine_type} in {zone}"
    return ""


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


def _machine(name: str, facts: Json, own: Nodeset, template: Json) -> Machine:
    """As the Toolkit would define a node of this type with the nodeset's template."""
    features = template.get("advancedMachineFeatures") or {}
    cpus = facts["guestCpus"]
    memory = facts["memoryMb"]
    threads = 1 if name.partition("-")[0] in _ONE_THREAD_A_CORE or cpus == 1 else 2
    cores = min(cpus // threads, features.get("visibleCoreCount") or cpus)
    gpu_type, _, gpus = own.accelerators.partition(".")[0].partition(":")
    if built_in := facts.get("accelerators"):
        gpu_type, gpus = built_in[0]["guestAcceleratorType"], built_in[0]["guestAcceleratorCount"]
    elif not name.startswith("n1-"):  # No other family takes GPUs that are attached.
        gpu_type, gpus = "", "0"
    return Machine(
        cpus=cores * min(threads, features.get("threadsPerCore") or threads),
        memory=memory - 400 - 30 * (memory // 1024),  # The kernel's share.
        gpus=int(gpus or 0),
        gpu_type=gpu_type,
    )
