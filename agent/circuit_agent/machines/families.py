"""What each machine family takes. No API says this, so it is from Google's documents and GKE's autoscaler."""

import re
from typing import NamedTuple

from circuit_agent.machines import cpus
from circuit_agent.machines.cpus import Cpu

_PERSISTENT = ("pd-balanced", "pd-ssd", "pd-standard")
_NEWER = ("pd-balanced", "pd-ssd", "hyperdisk-balanced")
_HYPERDISK = ("hyperdisk-balanced",)
# No VM boots from these.
_PD_EXTREME = ("pd-extreme",)
_EXTREME = ("hyperdisk-extreme",)
_THROUGHPUT = ("hyperdisk-throughput",)
_ML = ("hyperdisk-ml",)
_EVERY_HYPERDISK = _EXTREME + _THROUGHPUT + _ML


class Family(NamedTuple):
    cpu: Cpu  # The oldest that a VM may get.
    disks: tuple[str, ...]  # That it boots from. The first takes the place of any other.
    data_disks: tuple[str, ...] = ()  # That it takes besides.
    newest_cpu: Cpu | None = None  # If a VM can ask for a newer one, with minCpuPlatform.
    placement: bool = True  # Whether it can be in a compact placement group...
    max_distance: bool = True  # ...and in one that has a maxDistance.
    gvnic: bool = False  # Whether it takes no other network card, and its disks are NVMe.
    cpus_per_ssd: int = 0  # It takes a local SSD for at most this many. With 0, none can be attached.
    tier_1_from: int = 0  # The fewest vCPUs for Tier 1 networking. With 0, it has none.
    threads: int = 2  # For each core.
    migrates: bool = True  # During maintenance. One with GPUs never does.
    must_migrate: bool = False  # Unless it is spot.
    spot: bool = True


FAMILIES = {
    "a2": Family(cpus.CASCADE_LAKE, _PERSISTENT, _ML, cpus_per_ssd=12),
    "a3": Family(cpus.SAPPHIRE_RAPIDS, _NEWER, _EVERY_HYPERDISK, gvnic=True),
    "a4": Family(cpus.EMERALD_RAPIDS, _HYPERDISK, _EXTREME + _ML, gvnic=True),
    "a4x": Family(cpus.GRACE, _HYPERDISK, _EXTREME + _ML, gvnic=True, threads=1),
    "c2": Family(cpus.CASCADE_LAKE, _PERSISTENT, cpus_per_ssd=8, tier_1_from=30),
    "c2d": Family(cpus.MILAN, _PERSISTENT, cpus_per_ssd=16, tier_1_from=32),
    "c3": Family(cpus.SAPPHIRE_RAPIDS, _NEWER, _EVERY_HYPERDISK, gvnic=True, tier_1_from=44),
    "c3d": Family(cpus.GENOA, _NEWER, _EVERY_HYPERDISK, gvnic=True, tier_1_from=30),
    "c4": Family(
        cpus.EMERALD_RAPIDS, _HYPERDISK, _EVERY_HYPERDISK, cpus.GRANITE_RAPIDS, gvnic=True, tier_1_from=48
    ),
    "c4a": Family(
        cpus.AXION, _HYPERDISK, _EVERY_HYPERDISK, placement=False, gvnic=True, tier_1_from=32, threads=1
    ),
    "c4d": Family(cpus.TURIN, _HYPERDISK, _EXTREME + _ML, gvnic=True, tier_1_from=48),
    "c4n": Family(cpus.EMERALD_RAPIDS, _HYPERDISK, _EVERY_HYPERDISK, gvnic=True),
    "e2": Family(cpus.EITHER, _PERSISTENT, placement=False, must_migrate=True),
    "f1": Family(cpus.SANDY_BRIDGE, _PERSISTENT, placement=False),
    "g1": Family(cpus.SANDY_BRIDGE, _PERSISTENT, placement=False),
    "g2": Family(cpus.CASCADE_LAKE, ("pd-balanced", "pd-ssd"), _THROUGHPUT + _ML, cpus_per_ssd=32),
    "g4": Family(cpus.TURIN, _HYPERDISK, _EXTREME + _THROUGHPUT, gvnic=True),
    "h3": Family(
        cpus.SAPPHIRE_RAPIDS,
        ("pd-balanced", *_HYPERDISK),
        _THROUGHPUT,
        gvnic=True,
        threads=1,
        migrates=False,
        spot=False,
    ),
    "h4d": Family(cpus.TURIN, _HYPERDISK, gvnic=True, threads=1, migrates=False),
    "m1": Family(cpus.BROADWELL, _PERSISTENT + _HYPERDISK, _PD_EXTREME + _EXTREME, placement=False),
    "m2": Family(
        cpus.CASCADE_LAKE, _PERSISTENT + _HYPERDISK, _PD_EXTREME + _EXTREME, placement=False, spot=False
    ),
    "m3": Family(cpus.ICE_LAKE, _NEWER, _PD_EXTREME + _EXTREME + _THROUGHPUT, placement=False, gvnic=True),
    "m4": Family(cpus.EMERALD_RAPIDS, _HYPERDISK, _EXTREME, gvnic=True),
    "n1": Family(cpus.SANDY_BRIDGE, _PERSISTENT, (), cpus.SKYLAKE, placement=False, cpus_per_ssd=96),
    "n2": Family(
        cpus.CASCADE_LAKE,
        _PERSISTENT,
        _PD_EXTREME + _THROUGHPUT,
        cpus.ICE_LAKE,
        max_distance=False,
        cpus_per_ssd=10,
        tier_1_from=32,
    ),
    "n2d": Family(cpus.MILAN, _PERSISTENT, _THROUGHPUT, max_distance=False, cpus_per_ssd=16, tier_1_from=48),
    "n4": Family(cpus.EMERALD_RAPIDS, _HYPERDISK, _THROUGHPUT + _ML, placement=False, gvnic=True),
    "n4a": Family(cpus.AXION_N3, _HYPERDISK, _THROUGHPUT + _ML, placement=False, gvnic=True, threads=1),
    "n4d": Family(cpus.TURIN, _HYPERDISK, placement=False, gvnic=True),
    "t2a": Family(cpus.ALTRA, _PERSISTENT, placement=False, gvnic=True, threads=1),
    "t2d": Family(cpus.MILAN, _PERSISTENT, _THROUGHPUT, placement=False, threads=1),
    "z3": Family(
        cpus.SAPPHIRE_RAPIDS, _NEWER, _EXTREME + _THROUGHPUT, placement=False, gvnic=True, tier_1_from=44
    ),
}
# Machine types that are only ever on one of their family's newer CPUs.
_NEWER_CPUS = {
    r"n1-\w+-96|m1-megamem-96": cpus.SKYLAKE,
    r"n2-\w+-(96|128)": cpus.ICE_LAKE,
    r"c4-\w+-(24|144|288)|c4-.*-(lssd|metal)": cpus.GRANITE_RAPIDS,
}
ATTACHES_GPUS = "n1"  # Every other family has its GPUs built in.
# The most vCPUs that it may have, by the GPU and then by how many of those.
MOST_CPUS_WITH = {
    "nvidia-tesla-p4": {1: 24, 2: 48},
    "nvidia-tesla-p100": {1: 16, 2: 32},
    "nvidia-tesla-t4": {1: 48, 2: 48},
    "nvidia-tesla-v100": {1: 12, 2: 24, 4: 48},
}
NOT_ON_DEMAND = ("a3-highgpu-1g", "a3-highgpu-2g", "a3-highgpu-4g", "a3-ultragpu", "a4-", "a4x-")


def family_name(machine_type: str) -> str:
    return machine_type.partition("-")[0]


def family_of(machine_type: str) -> Family | None:
    return FAMILIES.get(family_name(machine_type))


def oldest_cpu(machine_type: str) -> Cpu | None:
    """The one whose instructions a VM of this type is sure to have."""
    for pattern, cpu in _NEWER_CPUS.items():
        if re.fullmatch(pattern, machine_type):
            return cpu
    family = family_of(machine_type)
    return family.cpu if family else None


def is_tpu(machine_type: str) -> bool:
    return bool(re.match(r"tpu\d|ct\d", machine_type))


def is_bare_metal(machine_type: str) -> bool:
    return "metal" in machine_type.split("-")
