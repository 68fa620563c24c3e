"""What happened, kept for the report."""

from dataclasses import dataclass
from enum import StrEnum
from hashlib import sha256
from typing import Annotated

from pydantic import Field

from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Text, Time

RETENTION = 90 * 86400


class What(StrEnum):
    OUTAGE = "outage"
    MOVED = "moved"  # Jobs.
    PROBE = "probe"
    ALTERNATIVE = "alternative"  # Seconds, summed over its VMs.
    OPENED = "opened"  # By an operator, as is the next.
    CLOSED = "closed"
    PING = "ping"  # From `doctor`.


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
