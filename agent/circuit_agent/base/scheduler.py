"""What the loop needs from a scheduler."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from capacity_circuit.decision import Decision
from capacity_circuit.events import Event
from capacity_circuit.model import Nodeset
from capacity_circuit.report import Row
from circuit_agent.base.fault import Fault

T = TypeVar("T")

QUIET = 25  # Seconds between passes when nothing is happening.
ALERT = 5  # When a circuit is not closed.
SOON = 1  # When a change is under way.

NodesetEvent = tuple[Nodeset, Event]


@dataclass(frozen=True)
class Action:
    verb: str
    subject: str  # For the log: what it is done to.
    argv: tuple[str, ...]
    nodeset: str = ""
    targets: tuple[str, ...] = ()
    vital: bool = False  # If it fails, the nodeset's later actions would do harm.
    moved: int = 0  # Jobs that this moves for the first time.


@dataclass(frozen=True)
class Plan:
    actions: list[Action] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    stranded: list[str] = field(default_factory=list)
    again: float = QUIET
    problems: list[str] = field(default_factory=list)


class Notes(Protocol):
    """Values that outlive the process. A note's type is a dataclass whose fields all have defaults."""

    def recall(self, name: str, sort: type[T]) -> T: ...

    def remember(self, name: str, value: object) -> None: ...


class Scheduler(Protocol):
    @property
    def aftermath(self) -> str:
        """What becomes of the agent's changes once it has stopped."""

    def observe(self, nodesets: Sequence[Nodeset], now: float) -> list[NodesetEvent]:
        """Read everything, and return the launches seen to fail or succeed."""

    def plan(self, decisions: Mapping[str, Decision], now: float) -> Plan:
        """What would bring the scheduler, as last observed, into line with the decisions."""

    def intend(self, actions: Sequence[Action], now: float, /) -> None:
        """Note what is about to be done. The notes are saved first, so a crash cannot forget it."""

    def apply(self, action: Action) -> None: ...

    def has_news(self) -> bool:
        """Whether something has happened that is worth an early pass. It has to be cheap."""

    def release(self) -> list[Action]:
        """What would undo everything that the agent has in place."""

    def why(self, subject: str, rows: Sequence[Row], now: float) -> list[str]:
        """Explain a job, a node or a nodeset. Away from the controller there are no rows."""

    def examine(self, nodesets: Sequence[Nodeset], now: float) -> Iterator[Fault]: ...
