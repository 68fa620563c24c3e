"""What happened, kept for the report."""

from dataclasses import dataclass
from enum import StrEnum
from hashlib import sha256
from typing import Annotated, NamedTuple

from pydantic import Field

from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Text, Time

RETENTION = 90 * 86400
DRILL = "capacity-circuit-drill-"  # The start of the name of the VM that the cloud drill asks for.


class What(StrEnum):
    OUTAGE = "outage"
    MOVED = "moved"  # Jobs.
    PROBE = "probe"
    # Jobs whose launch failed, by what became of them.
    REQUEUED = "requeued"
    KILLED = "killed"
    SAVED = "saved"  # A later try succeeded, and Slurm never heard of the failure.
    PREEMPTED = "preempted"  # VMs.
    WORKED = "worked"  # Signs that an offering gave a VM. One launch can give several.
    # Seconds, summed over jobs or over VMs.
    WAITED = "waited"
    PROBE_TIME = "probe time"
    ALTERNATIVE = "alternative"
    VM_TIME = (
        "vm time"  # Of a nodeset's own choice, if a reservation could take the place of its alternatives.
    )
    EXTRA = "extra"  # Cents that alternatives cost above the own choice.
    # From when to when the agent ran, and in which mode.
    ACTING = "acting"
    OBSERVING = "observing"
    OPENED = "opened"  # By an operator, as is the next.
    CLOSED = "closed"
    PING = "ping"  # From `doctor`.


# The records of these are only numbers, so they can be added together.
_ONE_OF_A_KIND = (What.OUTAGE, What.ACTING, What.OBSERVING, What.OPENED, What.CLOSED, What.PING)
SUMMABLE = [what for what in What if what not in _ONE_OF_A_KIND]


class Tally(NamedTuple):
    """Something counted, for the history."""

    circuit: str  # The name of a nodeset or an alternative.
    what: What
    number: int = 1


@dataclass(frozen=True)
class Record:
    time: Time
    key: CircuitKey
    what: Text  # One of `What`, unless a later release wrote it.
    end: Time | None = None
    count: Annotated[int, Field(ge=0, le=10**9)] = 1
    cause: Text = ""
    zone: Text = ""
    text: Text = ""
    by: Text = ""

    @property
    def seconds(self) -> float:
        return (self.end or self.time) - self.time

    @property
    def id(self) -> str:
        """The same for a duplicate, so that storing it twice does no harm."""
        return sha256(f"{self.time:.3f} {self.key} {self.what}".encode()).hexdigest()[:24]


def drill_key(vm: str) -> CircuitKey:
    """Of the record that a drill leaves. No cluster has this name."""
    return CircuitKey.of_nodeset("-", vm[:63])
