"""What the agent has to remember about a pool, because no snapshot shows it."""

from dataclasses import dataclass, field, replace

from circuit_agent.htcondor.snapshot import Snapshot


@dataclass(frozen=True)
class Memory:
    first_seen: dict[str, float] = field(default_factory=dict)  # By VM, as are the next three.
    created: tuple[str, ...] = ()
    spare_since: dict[str, float] = field(default_factory=dict)
    retired: tuple[str, ...] = ()  # Told to take no more jobs.
    read: dict[str, float] = field(default_factory=dict)  # When each group last was.
    rescheduled: float = 0
    reschedule_due: bool = False


def advance(memory: Memory, snapshot: Snapshot, *, whole: bool) -> Memory:
    """A VM is forgotten only when every group could be read, and none has it."""
    instances = {vm: one for group in snapshot.groups.values() for vm, one in group.instances.items()}
    known = instances.keys() | (set() if whole else memory.first_seen.keys())
    unread = known - instances.keys()
    created = {vm for vm, one in instances.items() if one.created} | unread.intersection(memory.created)
    return replace(
        memory,
        first_seen={vm: memory.first_seen.get(vm, snapshot.time) for vm in sorted(known)},
        created=tuple(sorted(created)),
        retired=tuple(vm for vm in memory.retired if vm in known),
        read=memory.read | dict.fromkeys(snapshot.groups, snapshot.time),
    )
