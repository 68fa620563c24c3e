"""CPU platforms, and whether code that is built for one runs on another."""

from typing import NamedTuple


class Cpu(NamedTuple):
    name: str  # As minCpuPlatform spells it.
    vendor: str  # Or arm, whoever makes it.
    level: int  # It has every instruction of its vendor's CPUs of this level or below.

    def runs_code_for(self, other: "Cpu") -> bool:
        return self.vendor == other.vendor and self.level >= other.level


SANDY_BRIDGE = Cpu("Intel Sandy Bridge", "intel", 1)
IVY_BRIDGE = Cpu("Intel Ivy Bridge", "intel", 2)
HASWELL = Cpu("Intel Haswell", "intel", 3)  # AVX2
BROADWELL = Cpu("Intel Broadwell", "intel", 4)
SKYLAKE = Cpu("Intel Skylake", "intel", 5)  # AVX-512
CASCADE_LAKE = Cpu("Intel Cascade Lake", "intel", 6)  # VNNI
ICE_LAKE = Cpu("Intel Ice Lake", "intel", 7)
SAPPHIRE_RAPIDS = Cpu("Intel Sapphire Rapids", "intel", 8)  # AMX, and 16-bit floats
EMERALD_RAPIDS = Cpu("Intel Emerald Rapids", "intel", 8)  # It adds no instruction.
GRANITE_RAPIDS = Cpu("Intel Granite Rapids", "intel", 9)
ROME = Cpu("AMD Rome", "amd", 1)
MILAN = Cpu("AMD Milan", "amd", 2)
GENOA = Cpu("AMD Genoa", "amd", 3)  # AVX-512
TURIN = Cpu("AMD Turin", "amd", 4)
ALTRA = Cpu("Ampere Altra", "arm", 1)
AXION = Cpu("Google Axion", "arm", 2)  # SVE2
GRACE = Cpu("NVIDIA Grace", "arm", 2)
AXION_N3 = Cpu("Google Axion N3", "arm", 3)
EITHER = Cpu("Intel or AMD", "intel or amd", 0)  # Google chooses for each VM.

_CAN_BE_ASKED_FOR = (
    SANDY_BRIDGE, IVY_BRIDGE, HASWELL, BROADWELL, SKYLAKE, CASCADE_LAKE, ICE_LAKE, SAPPHIRE_RAPIDS, EMERALD_RAPIDS,
    GRANITE_RAPIDS, ROME, MILAN, GENOA, TURIN, ALTRA, AXION,
)  # fmt: skip


def cpu_named(min_cpu_platform: str) -> Cpu:
    """No CPU runs code for one that is not known here."""
    wanted = " ".join(min_cpu_platform.lower().split())
    known = (cpu for cpu in _CAN_BE_ASKED_FOR if cpu.name.lower() == wanted)
    return next(known, Cpu(min_cpu_platform, "unknown", 0))
