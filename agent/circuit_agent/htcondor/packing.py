"""Fitting jobs onto VMs by CPU, memory, GPU and disk."""

from collections.abc import Iterable

from circuit_agent.config import NodesetConfig
from circuit_agent.htcondor.snapshot import Kind, PoolSnapshot, Size

_ANY_DISK = 1e15


def vm_size(nodeset: NodesetConfig, snapshot: PoolSnapshot) -> Size:
    """No more than its VMs really have. A job that fits only on paper would have them made for ever."""
    configured = Size(nodeset.cpus, nodeset.memory, nodeset.gpus, _ANY_DISK)
    return Size(*map(min, configured, snapshot.sizes.get(nodeset.name, configured)))


def how_many(job: Size, room: Size) -> int:
    return int(min(have // need for need, have in zip(job, room, strict=True) if need))


def fits(kind: Kind, nodeset: NodesetConfig, snapshot: PoolSnapshot) -> bool:
    """Whether it is worth starting a VM of this group for the job."""
    if nodeset.name in kind.refused:
        return False
    return kind.spot in (None, nodeset.spot) and how_many(kind.size, vm_size(nodeset, snapshot)) > 0


class Room:
    """What is left on some VMs. Each job goes on the first that has room for it."""

    def __init__(self, vms: Iterable[Size]) -> None:
        self.vms = list(vms)
        self.used: set[int] = set()
        self._first: dict[Size, int] = {}  # No earlier VM has room for a job of this size.

    def take(self, job: Size, number: int = 1) -> int:
        """Place up to this many jobs, and return how many there was room for."""
        place, left = self._first.get(job, 0), number
        while left and place < len(self.vms):
            if placed := min(left, how_many(job, self.vms[place])):
                self.vms[place] = self.vms[place].plus(job, -placed)
                self.used.add(place)
                left -= placed
            if left:
                place += 1
        self._first[job] = place
        return number - left
