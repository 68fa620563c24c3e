"""What one pass has read of a pool and its instance groups, for both its reconcilers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from capacity_circuit.policy import Circumstances
from capacity_circuit.tracks import BURST
from circuit_agent.base.reconciler import QUIET, NodesetEvent
from circuit_agent.htcondor.snapshot import InstanceGroup, PoolSnapshot, Size

MEASURED = 3600  # Seconds for which a VM's size is trusted, since a group's template can change.


@dataclass(frozen=True)
class PoolReading:
    snapshot: PoolSnapshot
    launches: Sequence[NodesetEvent] = ()
    circumstances: Mapping[str, Circumstances] = field(default_factory=dict)
    problems: Sequence[str] = ()  # One for each group that could not be read.

    def rested(self, wait: float, now: float) -> float:
        """A long queue is slow to list, so the next pass waits for at least five times as long as that took."""
        return max(wait, min(QUIET, 5 * (now - self.snapshot.time)))


@dataclass(frozen=True)
class GroupNotes:
    NAME: ClassVar[str] = "htcondor groups 1"

    created: tuple[str, ...] = ()  # VMs.
    # By group.
    read_at: dict[str, float] = field(default_factory=dict)
    vm_sizes: dict[str, tuple[float, Size]] = field(default_factory=dict)  # When measured, and the most seen.
    # By VM.
    creating_since: dict[str, float] = field(default_factory=dict)
    created_since: dict[str, float] = field(default_factory=dict)  # Only while it is new.


def advance(notes: GroupNotes, snapshot: PoolSnapshot, *, whole: bool) -> GroupNotes:
    """`whole` is whether every group could be read."""
    read_at = notes.read_at | dict.fromkeys(snapshot.groups, snapshot.time)
    creating = [vm for vm, one in snapshot.instances.items() if one.creating]
    creating_since = {vm: notes.creating_since.get(vm, snapshot.time) for vm in creating}
    created = created_vms(notes.created, snapshot, whole=whole)
    first_seen = dict.fromkeys(set(created).difference(notes.created), snapshot.time) | notes.created_since
    created_since = {vm: time for vm, time in first_seen.items() if 0 <= snapshot.time - time < BURST}
    return GroupNotes(created, read_at, _sizes(notes, snapshot), creating_since, created_since)


def circumstances(group: InstanceGroup, notes: GroupNotes) -> Circumstances:
    began = {time for vm, time in notes.creating_since.items() if vm in group.instances}
    return Circumstances(creating=tuple(sorted(began)))


def created_vms(before: Sequence[str], snapshot: PoolSnapshot, *, whole: bool) -> tuple[str, ...]:
    """A VM is forgotten only when every group could be read, and none has it."""
    unread = set() if whole else set(before) - snapshot.instances.keys()
    return tuple(sorted(unread | {vm for vm, one in snapshot.instances.items() if one.created}))


def new_vms(group: InstanceGroup, notes: GroupNotes) -> tuple[str, ...]:
    """While another is failing they do not show that capacity is back.

    A group retries by itself, so it can succeed too soon after a failure to count. So a VM stays new for a while.
    """
    if any(one.creating and one.failing for one in group.instances.values()):
        return ()
    old = set(notes.created).difference(notes.created_since)
    return tuple(vm for vm, one in group.instances.items() if one.created and vm not in old)


def _sizes(notes: GroupNotes, snapshot: PoolSnapshot) -> dict[str, tuple[float, Size]]:
    """The most that is seen counts, since one VM may be faulty, or its slots not all up yet."""
    sizes = {group: one for group, one in notes.vm_sizes.items() if snapshot.time - one[0] < MEASURED}
    for machine in snapshot.machines.values():
        time, most = sizes.get(machine.group, (snapshot.time, machine.total))
        sizes[machine.group] = time, Size(*map(max, most, machine.total))
    return sizes
