"""The one message that an agent sends: everything it knows, so that the next makes up for a lost one.

Agents and functions are upgraded apart, and `status --all` reads every cluster's report. So a reader
ignores what it does not know, and what is sent is spelled out here and not taken from the model.
"""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, GetCoreSchemaHandler, GetPydanticSchema, PlainSerializer
from pydantic_core import CoreSchema, core_schema

from capacity_circuit.alternatives import Alternative
from capacity_circuit.decision import Decision, Phase, State
from capacity_circuit.history import Record
from capacity_circuit.model import Circuit, Evidence, Hostlist, Name, Nodeset, Text, Time

HEARTBEAT = 60
SILENCE = 3 * HEARTBEAT  # An agent that has not reported for this long is taken to be gone.
MAX_RECORDS = 200
MAX_REPORT = 900_000  # Bytes. It has to fit in a Firestore document.
STOPPED = "it was stopped"  # The problem in an agent's last report.

# Release 0.1.0 refuses a nodeset with any other member. Say anything new about one in its `Row`.
_NODESET_MEMBERS = {
    "name", "nodes", "instance_prefix", "machine_type", "accelerators", "local_ssds",
    "zones", "spot", "reservation", "flex_start", "placement",
}  # fmt: skip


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


def _sent_nodeset(nodeset: Nodeset) -> dict[str, Any]:
    return nodeset.model_dump(include=_NODESET_MEMBERS)


def _as_sent(_: object, handler: GetCoreSchemaHandler) -> CoreSchema:
    sent = handler.generate_schema(_SentDecision)
    read = core_schema.no_info_after_validator_function(_SentDecision.received, sent)
    write = core_schema.plain_serializer_function_ser_schema(_SentDecision.of, return_schema=sent)
    return core_schema.json_or_python_schema(read, read, serialization=write)


@dataclass(frozen=True)
class AlternativeRow:
    alternative: Alternative
    decision: Annotated[Decision, GetPydanticSchema(_as_sent)]
    nodes: Hostlist = ""  # Those whose VMs it made.
    node_seconds: float = 0  # Since it was first used.
    unused_because: Text = ""


@dataclass(frozen=True)
class Row:
    nodeset: Annotated[Nodeset, PlainSerializer(_sent_nodeset)]
    decision: Annotated[Decision, GetPydanticSchema(_as_sent)]
    waiting: int = 0  # Jobs.
    wanted: bool = False  # Whether jobs want it, or just have.
    excluded: int = 0  # Nodes.
    note: Text = ""
    alternatives: Annotated[tuple[AlternativeRow, ...], Field(max_length=100)] = ()
    masked_nodes: Hostlist = ""
    # In a day, by pool.
    preemptions: Annotated[dict[Text, int], Field(max_length=101)] = field(default_factory=dict)

    def masked(self) -> "Row":
        """Release 0.1.0's functions take any VM with one of its nodes' names for the nodeset's own choice."""
        if not self.alternatives:
            return self
        return replace(self, nodeset=self._with_nodes(""), masked_nodes=self.nodeset.nodes)

    @cached_property
    def unmasked(self) -> Nodeset:
        return self._with_nodes(self.masked_nodes) if self.masked_nodes else self.nodeset

    @property
    def choices(self) -> list[Nodeset]:
        """The nodeset's own, and then its alternatives."""
        return [self.unmasked, *(one.alternative for one in self.alternatives)]

    def _with_nodes(self, nodes: str) -> Nodeset:
        return Nodeset.model_validate(_sent_nodeset(self.nodeset) | {"nodes": nodes})


class Report(BaseModel, frozen=True):
    format: Literal[1] = 1
    cluster: Name
    time: Time
    ping: bool = False  # From `doctor`: only its records are kept, and it is no heartbeat.
    version: Text = ""
    observe_only: bool = False
    problem: Text = ""
    rows: list[Row] = Field(default=[], max_length=500)
    stranded: list[Text] = Field(default=[], max_length=500)  # Partitions with no capacity left.
    circuits: dict[Name, Circuit] = Field(default={}, max_length=500)  # Its own evidence, by nodeset.
    records: list[Record] = Field(default=[], max_length=MAX_RECORDS)
    # Those that are not `known_to_all`.
    later_records: list[Record] = Field(default=[], max_length=MAX_RECORDS)

    @property
    def stopped(self) -> bool:
        return self.problem.startswith(STOPPED)

    def silent(self, now: float) -> bool:
        return now - self.time > SILENCE

    def healthy(self, now: float) -> bool:
        return not self.problem and not self.silent(now)
