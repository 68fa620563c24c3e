"""Why Compute Engine would refuse an alternative, or its VM would be of no use. Such a one is never sent. Pure."""

from collections.abc import Iterator

from capacity_circuit.model import Nodeset, region_of
from capacity_circuit.offering import Offering
from circuit_agent.base.merge import Json
from circuit_agent.machines.families import (
    ATTACHES_GPUS,
    MOST_CPUS_WITH,
    NOT_ON_DEMAND,
    family_name,
    family_of,
    is_bare_metal,
)
from circuit_agent.machines.market import Market
from circuit_agent.platforms.toolkit.suiting import disk_type, disk_type_for

UNREAD = "its machine type has not been read from Compute Engine yet"


def fault(alternative: Offering, own: Nodeset, template: Json, market: Market) -> str:
    if own.flex_start:
        return "a flex-start nodeset is left to the Toolkit"
    if region_of(alternative.key.zone) not in map(region_of, own.zones):
        return "it is not in the nodeset's region, which the subnet and the template belong to"
    if own.reservation and "reservation" not in alternative.differs_in:
        return 'the nodeset\'s reservation is for one zone and one kind of VM; add reservation = ""'
    found = [*_not_sold(alternative, own, market)]
    found += _cannot_queue(alternative, market) if alternative.flex_start else _no_quota(alternative, market)
    found += _tied_to_zone(template) if "zones" in alternative.differs_in else ()
    found += _tied_to_machine(alternative, own, template, market) if alternative.machine else ()
    return next(iter(found), "")


def _not_sold(alternative: Offering, own: Nodeset, market: Market) -> Iterator[str]:
    zone, name, family = alternative.key.zone, alternative.machine_type, family_of(alternative.machine_type)
    zones, gpu = market.zones(region_of(zone)), alternative.accelerators.partition(":")[0]
    if "machine_type" in alternative.differs_in and not (zones and own.machine_type):
        yield UNREAD
    if zones and zone not in zones:
        yield f"Google has no zone {zone}"
    # A custom type is not listed, so the nodeset's own is taken to be sold everywhere.
    if zones and (name in market.machine_types or "machine_type" in alternative.differs_in):
        for sold in [name, *[gpu] * (family_name(name) == ATTACHES_GPUS and gpu in market.machine_types)]:
            if zone not in market.machine_types.get(sold, {}).get("zones", ()):
                yield f"Google does not offer {sold} in {zone}"
    if alternative.spot and family and not family.spot:
        yield f"{name} is not sold as spot"
    if alternative.bought == "on-demand" and name.startswith(NOT_ON_DEMAND):
        yield f"{name} is not sold on demand"


def _cannot_queue(alternative: Offering, market: Market) -> Iterator[str]:
    region, gpu = region_of(alternative.key.zone), gpu_quota(alternative, market)
    if not alternative.machine_type:
        yield UNREAD
    if not gpu and family_name(alternative.machine_type) != "h4d":
        yield "flex-start is only for GPUs and H4D"
    if _no_quota_to_queue(alternative, market):
        yield f"its request would only wait, since the quota PREEMPTIBLE_{gpu} is zero in {region}"


def _no_quota_to_queue(alternative: Offering, market: Market) -> bool:
    zero = market.zero_quotas.get(region_of(alternative.key.zone), ())
    return f"PREEMPTIBLE_{gpu_quota(alternative, market)}" in zero


def could_queue_but_for_quota(alternative: Offering, own: Nodeset, market: Market) -> bool:
    sold = not any(_not_sold(alternative, own, market))
    return alternative.flex_start and sold and _no_quota_to_queue(alternative, market)


def _no_quota(alternative: Offering, market: Market) -> Iterator[str]:
    """A spot VM uses the ordinary quota, unless the project has a preemptible one."""
    region, zero = (
        region_of(alternative.key.zone),
        market.zero_quotas.get(region_of(alternative.key.zone), ()),
    )
    quotas = {f"{family_name(alternative.machine_type).upper()}_CPUS": "PREEMPTIBLE_CPUS"}
    if gpu := gpu_quota(alternative, market):
        quotas = {gpu: f"PREEMPTIBLE_{gpu}"}  # A machine with GPUs needs no quota for its CPUs.
    for ordinary, preemptible in quotas.items():
        if ordinary in zero and (preemptible in zero or not alternative.spot):
            yield f"the quota {ordinary} is zero in {region}"


def gpu_quota(vm: Nodeset, market: Market) -> str:
    built_in = market.machine_types.get(vm.machine_type, {}).get("accelerators")
    gpu = built_in[0]["guestAcceleratorType"] if built_in else vm.accelerators.partition(":")[0]
    model = gpu.replace("-tesla", "").removesuffix("-80gb" if "h100" in gpu else "")
    return model and f"{model.replace('-', '_').upper()}_GPUS"


def _has_rdma(template: Json) -> bool:
    return any("RDMA" in (card.get("nicType") or "") for card in template.get("networkInterfaces") or ())


def _tied_to_zone(template: Json) -> Iterator[str]:
    if _has_rdma(template):
        yield "the nodeset's RDMA network is in one zone"
    if any(disk.get("source") for disk in template.get("disks") or ()):
        yield "the nodeset's template attaches a disk that is in one zone"


def _tied_to_machine(alternative: Offering, own: Nodeset, template: Json, market: Market) -> Iterator[str]:
    name = alternative.machine_type
    family, cpus = family_of(name), market.machine_types[name]["guestCpus"]
    if _is_arm(name, market) != _is_arm(own.machine_type, market):
        yield "the nodeset's image is for another CPU architecture"
    if is_bare_metal(name) != is_bare_metal(own.machine_type):
        yield "bare metal needs another network card and image than a VM"
    if _has_rdma(template):
        yield "the nodeset's RDMA network cards need its own machine type"
    if family_name(name) != family_name(own.machine_type):
        yield from _tied_to_family(name, template)
    if not _takes_local_ssds(name, own, market):
        yield f"{name} does not take the nodeset's local SSDs"
    tier_1 = (template.get("networkPerformanceConfig") or {}).get("totalEgressBandwidthTier") == "TIER_1"
    if tier_1 and family and not 0 < family.tier_1_from <= cpus:
        yield f"{name} does not have the nodeset's Tier 1 networking"
    if (gpus := alternative.machine) and family_name(name) == ATTACHES_GPUS:
        most = MOST_CPUS_WITH.get(gpus.gpu_type, {}).get(gpus.gpus, cpus)
        if cpus > most:
            yield f"a VM with {gpus.gpus} {gpus.gpu_type} has at most {most} vCPUs"


def _tied_to_family(name: str, template: Json) -> Iterator[str]:
    if any((template.get("confidentialInstanceConfig") or {}).values()):
        yield "the nodeset is a Confidential VM, which needs its own family"
    family = family_of(name)
    for disk in template.get("disks") or ():
        if family and disk_type(disk) and disk_type_for(disk, family) is None:
            yield f"{name} does not take the nodeset's {disk_type(disk)} data disk"


def _takes_local_ssds(name: str, own: Nodeset, market: Market) -> bool:
    def bundled(machine_type: str) -> int:
        facts = market.machine_types.get(machine_type, {})
        return int(facts.get("bundledLocalSsds", {}).get("partitionCount", 0))

    if bundled(own.machine_type):
        return bundled(name) == bundled(own.machine_type)
    if not own.local_ssds:
        return True
    family = family_of(name)
    if family is None or bundled(name) or own.local_ssds not in (1, 2, 4, 8):
        return False
    return bool(own.local_ssds * family.cpus_per_ssd >= market.machine_types[name]["guestCpus"])


def _is_arm(name: str, market: Market) -> bool:
    family = family_of(name)
    return (
        family.cpu.vendor == "arm"
        if family
        else market.machine_types.get(name, {}).get("architecture") == "ARM64"
    )
