"""The one message that an agent sends: everything it knows, so that the next makes up for a lost one.

Agents and functions are upgraded apart, and `status --all` reads every cluster's report. So a reader
ignores what it does not know, and what is sent is spelled out here and not taken from the model.
"""

from dataclasses import dataclass, field, fields
from math import inf
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, GetCoreSchemaHandler, GetPydanticSchema
from pydantic_core import CoreSchema, core_schema

from capacity_circuit.decision import Decision, Phase, State
from capacity_circuit.history import Record
from capacity_circuit.model import Circuit, Evidence, Hostlist, Name, Nodeset, Text, Time
from capacity_circuit.offering import Offering

HEARTBEAT = 60
SILENCE = 3 * HEARTBEAT  # An agent that has not reported for this long is taken to be gone.
MAX_RECORDS = 200
MAX_ATTEMPTS = 50
MAX_ACCOUNTS = 500
MAX_NODESETS = 5000
MAX_REPORT = 900_000  # Bytes. It has to fit in a Firestore document.
STOPPED = "it was stopped"  # Format 1 has no member for this, and says it in the last report's problem.


@dataclass(frozen=True)
class _SentDecision:
    state: State = State.CLOSED
    allowance: int | None = None
    evidence: Evidence | None = None
    since: Time | None = None
    next_probe: Time | None = None
    refused: int | None = None
    refused_until: Time | None = None
    borrowed: bool = False
    unknown_errors: int = 0

    @classmethod
    def of(cls, decision: Decision) -> "_SentDecision":
        return cls(**{member.name: getattr(decision, member.name) for member in fields(cls)})

    def received(self) -> Decision:
        """The phase is not sent. It follows from the state, and from whether a probe is to come."""
        phase = {
            State.CLOSED: Phase.HEALTHY,
            State.OPEN: Phase.BLOCKED if self.next_probe else Phase.OVERRIDDEN,
            State.HALF_OPEN: Phase.PROBING if self.next_probe else Phase.RECOVERING,
        }[self.state]
        return Decision(phase, **{name: value for name, value in vars(self).items() if name != "state"})


def _as_sent(_: object, handler: GetCoreSchemaHandler) -> CoreSchema:
    sent = handler.generate_schema(_SentDecision)
    read = core_schema.no_info_after_validator_function(_SentDecision.received, sent)
    write = core_schema.plain_serializer_function_ser_schema(_SentDecision.of, return_schema=sent)
    return core_schema.json_or_python_schema(read, read, serialization=write)


@dataclass(frozen=True)
class AlternativeRow:
    alternative: Offering
    decision: Annotated[Decision, GetPydanticSchema(_as_sent)]
    nodes: Hostlist = ""  # Those whose VMs it made.
    node_seconds: float = 0  # Since it was first used.
    unused_because: Text = ""
    dollars: float = 0  # Above the own choice, since it was first used.
    queued: Hostlist = ""  # Nodes whose flex-start requests wait at Google.
    set_aside: bool = False  # A launch has shown a fault in it, which `unused_because` gives.
    worked_at: Time | None = None  # When a VM of it last registered with Slurm.


@dataclass(frozen=True)
class Share:
    """Estimates, in dollars above what the nodesets' own choices would have cost."""

    spent: float = 0  # This month.
    committed: float = 0  # What VMs may yet spend, up to their jobs' time limits.
    per_month: float | None = None
    holds_jobs_back: bool = False

    @property
    def nearly_used(self) -> bool:
        return self.holds_jobs_back or (self.per_month is not None and self.left < self.per_month / 10)

    @property
    def left(self) -> float:
        return inf if self.per_month is None else self.per_month - self.spent - self.committed


@dataclass(frozen=True)
class Spending(Share):
    """The whole cluster's."""

    accounts: Annotated[dict[Text, Share], Field(max_length=2 * MAX_ACCOUNTS)] = field(default_factory=dict)
    private: bool = False  # Slurm's PrivateData hides from ordinary users what others have used.
    unknown: bool = False  # The record of the month has been lost, so more than `spent` may have been.
    most_per_day: float = 0  # With no budget, if every node had its most expensive alternative.


@dataclass(frozen=True)
class SentAttempt:
    """So that the functions can tell which of a zone's offerings an audit entry is about."""

    offering: Text
    nodes: Hostlist
    began: Time


def _with_its_nodes(row: Any) -> Any:
    """In a report that release 0.2.0 stored, a nodeset that has alternatives has its nodes beside it."""
    if isinstance(row, dict) and row.get("masked_nodes") and isinstance(row.get("nodeset"), dict):
        return row | {"nodeset": row["nodeset"] | {"nodes": row["masked_nodes"]}}
    return row


@dataclass(frozen=True)
class Row:
    nodeset: Nodeset
    decision: Annotated[Decision, GetPydanticSchema(_as_sent)]
    waiting: int = 0  # Jobs.
    wanted: bool = False  # Whether jobs want it, or just have.
    excluded: int = 0  # Nodes.
    note: Text = ""
    alternatives: Annotated[tuple[AlternativeRow, ...], Field(max_length=100)] = ()
    attempts: Annotated[tuple[SentAttempt, ...], Field(max_length=MAX_ATTEMPTS)] = ()
    # In a day, by pool.
    preemptions: Annotated[dict[Text, int], Field(max_length=101)] = field(default_factory=dict)
    saved: int = 0  # Jobs that would have met a failed launch, since the ledger began.
    unhooked: bool = False  # Whether Slurm launched its latest nodes without the hook.
    held_back: int | None = None  # Jobs, each counted for one nodeset only.
    # Launches go on between a pass's reading and its report, so `attempts` lacks any that began after this.
    attempts_until: Time | None = None

    @property
    def short_for(self) -> int:
        """How many jobs wait because of its shortage. An administrator who took a nodeset out knows that jobs wait."""
        if self.held_back is not None:
            return self.held_back
        return self.waiting if self.decision.out and self.decision.phase is not Phase.OVERRIDDEN else 0

    @property
    def offerings(self) -> list[Nodeset]:
        """The nodeset's own choice, and then its alternatives."""
        return [self.nodeset, *(one.alternative for one in self.alternatives)]


class Report(BaseModel, frozen=True):
    format: Literal[1] = 1
    cluster: Name
    time: Time
    ping: bool = False  # From `doctor`: only its records are kept, and it is no heartbeat.
    version: Text = ""
    observe_only: bool = False
    problem: Text = ""
    rows: list[Annotated[Row, BeforeValidator(_with_its_nodes)]] = Field(default=[], max_length=MAX_NODESETS)
    stranded: list[Text] = Field(default=[], max_length=500)  # Partitions with no capacity left.
    spending: Spending = Spending()
    circuits: dict[Name, Circuit] = Field(
        default={}, max_length=MAX_NODESETS
    )  # Its own evidence, by nodeset.
    records: list[Record] = Field(default=[], max_length=MAX_RECORDS)

    @property
    def stopped(self) -> bool:
        return self.problem.startswith(STOPPED)

    def silent(self, now: float) -> bool:
        return now - self.time > SILENCE

    def running(self, now: float) -> bool:
        return not (self.stopped or self.silent(now))

    def acting(self, now: float) -> bool:
        return self.running(now) and not self.observe_only

    def healthy(self, now: float) -> bool:
        return not self.problem and not self.silent(now)
