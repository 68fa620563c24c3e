"""The one message that an agent sends: everything it knows, so that the next makes up for a lost one."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from capacity_circuit.history import Record
from capacity_circuit.model import Circuit, Name, Nodeset, Text, Time
from capacity_circuit.policy import Decision

HEARTBEAT = 60
SILENCE = 3 * HEARTBEAT  # An agent that has not reported for this long is taken to be gone.
MAX_RECORDS = 200
STOPPED = "it was stopped"  # The problem in an agent's last report.


@dataclass(frozen=True)
class Row:
    nodeset: Nodeset
    decision: Decision
    waiting: int = 0  # Jobs.
    wanted: bool = False  # Whether jobs want it, or just have.
    excluded: int = 0  # Nodes.
    note: Text = ""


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
