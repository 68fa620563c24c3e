"""What happened, kept for the report."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Annotated, Literal

from pydantic import Field

from capacity_circuit.model import Circuit, Text, Time
from capacity_circuit.policy import LAPSE, failing, failures, outage_start

RETENTION = 90 * 86400


@dataclass(frozen=True)
class Record:
    time: Time
    key: Text
    what: Literal["outage", "moved", "probe", "opened", "closed", "ping"]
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


def outage(key: str, circuit: Circuit, end: float) -> Record | None:
    """The circuit's unanswered outage, up to `end` or until its evidence lapsed."""
    failure = failures(circuit)
    if failure.latest is None or not failing(circuit):
        return None
    start, last = outage_start(circuit), failure.latest
    end = max(start, min(end, failure.last + LAPSE))
    return Record(start, key, "outage", end, cause=last.cause.value, zone=last.zone, text=last.text)


def ended(key: str, before: Circuit, after: Circuit) -> list[Record]:
    """The outage that a merge ended, if it ended one."""
    last = failures(before).last
    answers = [*after.success.after(last), *after.closed.after(last)]
    if failing(after) and (start := outage_start(after)) > last:  # It had lapsed, and another has begun.
        answers.append(start)
    record = outage(key, before, min(answers)) if answers else None
    return [record] if record else []
