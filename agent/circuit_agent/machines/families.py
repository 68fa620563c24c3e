"""What each machine family takes. No API says this, so it is from Google's documents and GKE's autoscaler."""

from typing import NamedTuple

_PERSISTENT = ("pd-balanced", "pd-ssd", "pd-standard")
_NEWER = ("pd-balanced", "pd-ssd", "hyperdisk-balanced")
_HYPERDISK = ("hyperdisk-balanced",)


class Family(NamedTuple):
    cpu: str  # Its vendor, or arm.
    disks: tuple[str, ...]  # That it boots from. The first takes the place of any other.
    placement: bool = True  # Whether it can be in a compact placement group.
    gvnic: bool = False  # Whether it takes no other network card, and its disks are NVMe.
    cpus_per_ssd: int = 0  # It takes a local SSD for at most this many. With 0, none can be attached.
    tier_1_from: int = 0  # The fewest vCPUs for Tier 1 networking. With 0, it has none.
    threads: int = 2  # For each core.
    migrates: bool = True  # During maintenance. One with GPUs never does.
    must_migrate: bool = False  # Unless it is spot.
    spot: bool = True


FAMILIES = {
    "a2": Family("intel", _PERSISTENT, cpus_per_ssd=12),
    "a3": Family("intel", _NEWER, gvnic=True),
    "a4": Family("intel", _HYPERDISK, gvnic=True),
    "a4x": Family("arm", _HYPERDISK, gvnic=True, threads=1),
    "c2": Family("intel", _PERSISTENT, cpus_per_ssd=8, tier_1_from=30),
    "c2d": Family("amd", _PERSISTENT, cpus_per_ssd=16, tier_1_from=32),
    "c3": Family("intel", _NEWER, gvnic=True, tier_1_from=44),
    "c3d": Family("amd", _NEWER, gvnic=True, tier_1_from=30),
    "c4": Family("intel", _HYPERDISK, gvnic=True, tier_1_from=48),
    "c4a": Family("arm", _HYPERDISK, placement=False, gvnic=True, tier_1_from=32, threads=1),
    "c4d": Family("amd", _HYPERDISK, gvnic=True, tier_1_from=48),
    "e2": Family("intel or amd", _PERSISTENT, placement=False, must_migrate=True),
    "g2": Family("intel", ("pd-balanced", "pd-ssd"), cpus_per_ssd=32),
    "g4": Family("amd", _HYPERDISK, gvnic=True),
    "h3": Family("intel", ("pd-balanced", *_HYPERDISK), gvnic=True, threads=1, migrates=False, spot=False),
    "h4d": Family("amd", _HYPERDISK, gvnic=True, threads=1, migrates=False),
    "m1": Family("intel", (*_PERSISTENT, *_HYPERDISK), placement=False),
    "m3": Family("intel", _NEWER, placement=False, gvnic=True),
    "m4": Family("intel", _HYPERDISK, gvnic=True),
    "n1": Family("intel", _PERSISTENT, placement=False, cpus_per_ssd=96),
    "n2": Family("intel", _PERSISTENT, cpus_per_ssd=10, tier_1_from=32),
    "n2d": Family("amd", _PERSISTENT, cpus_per_ssd=16, tier_1_from=48),
    "n4": Family("intel", _HYPERDISK, placement=False, gvnic=True),
    "n4a": Family("arm", _HYPERDISK, placement=False, gvnic=True, threads=1),
    "t2a": Family("arm", _PERSISTENT, placement=False, gvnic=True, threads=1),
    "t2d": Family("amd", _PERSISTENT, placement=False, threads=1),
    "z3": Family("intel", _NEWER, placement=False, gvnic=True, tier_1_from=44),
}
ATTACHES_GPUS = "n1"  # Every other family has its GPUs built in.
NOT_ON_DEMAND = ("a3-ultragpu", "a4-", "a4x-")


def family_name(machine_type: str) -> str:
    return machine_type.partition("-")[0]


def family_of(machine_type: str) -> Family | None:
    return FAMILIES.get(family_name(machine_type))
