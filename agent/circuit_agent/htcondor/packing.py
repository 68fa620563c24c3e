"""Fitting jobs onto VMs by CPU, memory and GPU."""

from collections.abc import Iterable

from circuit_agent.config import NodesetSection
from circuit_agent.htcondor.snapshot import Kind, Size


def vm_size(nodeset: NodesetSection) -> Size:
    return Size(nodeset.cpus, nodeset.memory, nodeset.gpus)


def how_many(job: Size, room: Size) -> int:
    return int(min(have // need for need, have in zip(job, room, strict=True) if need))


def suits(kind: Kind, home: NodesetSection, other: NodesetSection) -> bool:
    return other.os == home.os and kind.spot in (None, other.spot) and how_many(kind.size, vm_size(other)) > 0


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
