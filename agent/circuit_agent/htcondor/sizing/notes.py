"""What sizing has to remember about each VM, because no snapshot shows it."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from circuit_agent.htcondor.reading import created_vms
from circuit_agent.htcondor.snapshot import PoolSnapshot


@dataclass(frozen=True)
class SizingNotes:
    NAME: ClassVar[str] = "htcondor sizing 1"

    # When it was first listed, was created, began to be created again, or was retired.
    changed_at: dict[str, float] = field(default_factory=dict)
    created: tuple[str, ...] = ()
    spare_since: dict[str, float] = field(default_factory=dict)
    retired: tuple[str, ...] = ()  # Told to take no more jobs.

    def age(self, vm: str, now: float) -> float:
        return now - self.changed_at.get(vm, now)

    def retiring(self, vm: str, now: float) -> Self:
        return replace(
            self, retired=tuple(sorted({*self.retired, vm})), changed_at=self.changed_at | {vm: now}
        )

    def keeping(self, vm: str) -> Self:
        return replace(self, retired=tuple(one for one in self.retired if one != vm))


def advance(notes: SizingNotes, snapshot: PoolSnapshot, *, whole: bool) -> SizingNotes:
    """A VM is forgotten only when every group could be read, and none has it."""
    now, created = snapshot.time, created_vms(notes.created, snapshot, whole=whole)
    known = snapshot.instances.keys() | (set() if whole else notes.changed_at.keys())
    changed = set(created).symmetric_difference(notes.created)
    return replace(
        notes,
        changed_at={vm: now if vm in changed else notes.changed_at.get(vm, now) for vm in sorted(known)},
        created=created,
        retired=tuple(vm for vm in notes.retired if vm in known),
    )
