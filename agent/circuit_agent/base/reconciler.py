"""One of the agent's jobs. Each has its own notes, plan and wake time, and its errors stop no other."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

from capacity_circuit.decision import Decision
from capacity_circuit.errors import Problem
from capacity_circuit.events import Event
from capacity_circuit.history import Tally
from capacity_circuit.model import Nodeset
from capacity_circuit.policy import Circumstances
from capacity_circuit.report import Row, Spending
from circuit_agent.base.actions import Action, Command
from circuit_agent.base.notes import Note, Notes

QUIET = 25  # Seconds between passes when nothing is happening.
ALERT = 5  # When a circuit is not closed.
SOON = 1  # When a change is under way.

R = TypeVar("R")  # What a scheduler reads, once in each pass, for all its reconcilers.
NodesetEvent = tuple[Nodeset, Event]


@dataclass(frozen=True)
class Observation:
    """What a reconciler has seen of launches."""

    events: Sequence[NodesetEvent] = ()
    circumstances: Mapping[str, Circumstances] = field(default_factory=dict)  # By circuit.
    tallies: Sequence[Tally] = ()
    seconds: Sequence[Tally] = ()  # Likewise, but they come on every pass, and so are added up first.


@dataclass(frozen=True)
class Plan:
    actions: Sequence[Action] = ()
    again: float = QUIET  # Seconds until it needs another pass.
    problems: Sequence[str] = ()
    notes: Note | None = None  # Its notes from now on, if the plan has worked out something to keep.
    gauges: Sequence[Tally] = ()  # How many jobs or VMs there are now, of a sort whose time is added up.
    # Only failover has these, for `status`.
    rows: list[Row] = field(default_factory=list)
    stranded: list[str] = field(default_factory=list)
    spending: Spending = field(default_factory=Spending)


class Reconciler(ABC, Generic[R]):
    """The methods are in the order in which a pass calls them."""

    name: ClassVar[str]

    def __init__(self, notes: Notes, run: Callable[..., str]) -> None:
        self.notes, self.run = notes, run

    def observe(self, reading: R) -> Observation | None:
        """Bring its notes up to date. It reads nothing itself."""
        return None

    def prepare(self, reading: R, now: float) -> None:
        """Read what it alone needs. Failover has acted by now, so a slow source cannot delay that."""

    @abstractmethod
    def plan(self, reading: R, decisions: Mapping[str, Decision], now: float) -> Plan:
        """What would close the gap. It reads nothing and changes nothing."""

    def intend(self, reading: R, actions: Sequence[Action], now: float) -> None:
        """Note what it, or another reconciler, is about to do. Notes are saved first, in case of a crash."""

    def apply(self, action: Action) -> None:
        """Carry out one of its own actions. Raises Problem."""
        if not isinstance(action, Command):
            raise TypeError(f"{self.name} cannot {action}")
        try:
            self.run(*action.argv)
        except Problem as failure:
            if not action.excused(str(failure)):
                raise

    def apply_together(self, actions: Sequence[Action]) -> bool:
        """Carry out many at once, if it has a way to. A Problem means that any of them may have failed."""
        return False
