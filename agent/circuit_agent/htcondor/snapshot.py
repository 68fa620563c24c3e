"""An HTCondor pool and its managed instance groups at one moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

JobId = tuple[int, int]
# Job attributes. The agent sets the first four, and a job's owner may set the last.
HOME, AWAY, MOVED, WHY, STAY = (f"CapacityCircuit{name}" for name in ("Home", "Away", "Moved", "Why", "Stay"))
# Where its owner pinned a job. One that is no longer where the agent put it has been pinned anew by hand.
OWNERS_PIN = f"ifThenElse(({AWAY} ?: RequireId) == RequireId, {HOME} ?: RequireId, RequireId)"
# The jobs that concern us. Those of the scheduler, grid and local universes never run on an execute point.
PINNED = "RequireId isnt undefined && !member(JobUniverse, {7, 9, 12})"
# Why a job must not be moved.
OPTED_OUT = f"it has opted out with {STAY}"
TIED = "its own Requirements say where it runs"
COMPUTED = "its RequireId is an expression, which a move would overwrite"


class Size(NamedTuple):
    cpus: float
    memory: float  # MiB
    gpus: float
    disk: float = 0  # KiB

    def plus(self, other: "Size", times: int = 1) -> "Size":
        return Size(*(mine + times * theirs for mine, theirs in zip(self, other, strict=True)))


class Kind(NamedTuple):
    """What jobs have in common, as far as the plan cares. Thousands share one."""

    at: str  # RequireId
    home: str  # Where its owner pinned it.
    size: Size
    spot: bool | None = None
    stays: str = ""  # Why it must not be moved.
    moved: float = 0
    told: str = ""
    placed: bool = False  # The agent is known to have put it there. Release 0.2.0 left no such mark.
    refused: frozenset[str] = frozenset()  # Fallbacks on which HTCondor does not start it.


class IdleJob(NamedTuple):
    id: JobId
    kind: Kind


class Factory(NamedTuple):
    cluster: int
    kind: Kind
    to_come: int  # Jobs not yet materialised that could run now.
    present: int


class ExecutePoint(NamedTuple):
    name: str  # As HTCondor knows it. Up to the first dot, it is the VM's name.
    group: str
    free: Size
    busy: bool
    total: Size = Size(0, 0, 0)


class Instance(NamedTuple):
    link: str  # Its URL, or its name while it is queued.
    created: bool
    creating: bool
    failing: bool  # The last attempt to create it failed.


class InstanceGroup(NamedTuple):
    instances: Mapping[str, Instance]
    target: int


@dataclass(frozen=True)
class PoolSnapshot:
    time: float
    jobs: Sequence[IdleJob] = ()  # The idle ones, in order. For `release`, the others too.
    factories: Sequence[Factory] = ()
    machines: Mapping[str, ExecutePoint] = field(default_factory=dict)  # By VM.
    working: frozenset[str] = frozenset()  # VMs on which the schedd has a job. Only sizing has them read.
    groups: Mapping[str, InstanceGroup] = field(default_factory=dict)  # Those that could be read.
    # By group, the most that its VMs have lately had.
    sizes: Mapping[str, Size] = field(default_factory=dict)

    @cached_property
    def instances(self) -> dict[str, Instance]:
        return {vm: one for group in self.groups.values() for vm, one in group.instances.items()}
