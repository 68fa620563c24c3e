"""What the agent has to remember about a pool, because no snapshot shows it."""

from dataclasses import dataclass, field, replace

from circuit_agent.htcondor.snapshot import Size, Snapshot

MEASURED = 3600  # Seconds for which a VM's size is trusted, since a group's template can change.


@dataclass(frozen=True)
class Memory:
    # By VM. The first is reset when the VM has been created, is retired, or is being created again.
    first_seen: dict[str, float] = field(default_factory=dict)
    created: tuple[str, ...] = ()
    spare_since: dict[str, float] = field(default_factory=dict)
    retired: tuple[str, ...] = ()  # Told to take no more jobs.
    # By group.
    read: dict[str, float] = field(default_factory=dict)
    sizes: dict[str, tuple[float, Size]] = field(default_factory=dict)  # When measured, and the most seen.
    rescheduled: float = 0
    reschedule_due: bool = False

    def age(self, vm: str, now: float) -> float:
        return now - self.first_seen.get(vm, now)

    def retiring(self, vms: tuple[str, ...], now: float) -> "Memory":
        first_seen = self.first_seen | dict.fromkeys(vms, now)
        return replace(self, retired=tuple(sorted({*self.retired, *vms})), first_seen=first_seen)

    def keeping(self, vms: tuple[str, ...]) -> "Memory":
        return replace(self, retired=tuple(vm for vm in self.retired if vm not in vms))


def advance(memory: Memory, snapshot: Snapshot, *, whole: bool) -> Memory:
    """A VM is forgotten only when every group could be read, and none has it."""
    now = snapshot.time
    instances = {vm: one for group in snapshot.groups.values() for vm, one in group.instances.items()}
    known = instances.keys() | (set() if whole else memory.first_seen.keys())
    unread = known - instances.keys()
    created = {vm for vm, one in instances.items() if one.created} | unread.intersection(memory.created)
    changed = created.symmetric_difference(memory.created)
    since = {vm: now if vm in changed else memory.first_seen.get(vm, now) for vm in sorted(known)}
    return replace(
        memory,
        first_seen=since,
        created=tuple(sorted(created)),
        retired=tuple(vm for vm in memory.retired if vm in known),
        read=memory.read | dict.fromkeys(snapshot.groups, now),
        sizes=_sizes(memory, snapshot),
    )


def _sizes(memory: Memory, snapshot: Snapshot) -> dict[str, tuple[float, Size]]:
    """The most that is seen counts, since one VM may be faulty, or its slots not all up yet."""
    sizes = {group: one for group, one in memory.sizes.items() if snapshot.time - one[0] < MEASURED}
    for machine in snapshot.machines.values():
        time, most = sizes.get(machine.group, (snapshot.time, machine.total))
        sizes[machine.group] = time, Size(*map(max, most, machine.total))
    return sizes
