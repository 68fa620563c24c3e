"""A change that the agent makes. Each sort is a class of its own, and code tells them apart by that."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from capacity_circuit.history import What


@dataclass(frozen=True)
class Action(ABC):
    verb: ClassVar[str]  # In the log, and a metric's label. Operators' scripts rely on it.
    vital: ClassVar[bool] = False  # If it fails, the nodeset's later actions would do harm.
    urgent: ClassVar[bool] = False  # It is taken even when the pass has run out of time.
    undoes: ClassVar[bool] = False  # It takes back a change of ours, so it is taken even with `observe_only`.
    takes: ClassVar[float] = 0  # Seconds after which it has had its effect, if that is not at once.
    routine: ClassVar[bool] = False  # It is not worth a log line, or an early pass.
    batch: ClassVar[str] = ""  # Actions of one batch may be taken in one command, if there are many in a row.

    nodeset: str = field(default="", kw_only=True)

    @property
    @abstractmethod
    def subject(self) -> str:
        """What it is done to, for the log."""

    @property
    def history(self) -> tuple[What, int] | None:
        """What it adds to the history, and how many."""
        return None

    def __str__(self) -> str:
        return f"{self.verb} {self.subject}"


@dataclass(frozen=True)
class Command(Action):
    """An action that is one run of a scheduler's tool."""

    def excused(self, error: str) -> bool:
        """Whether this error only means that it is no longer needed."""
        return False

    @property
    @abstractmethod
    def argv(self) -> tuple[str, ...]: ...


def brief(text: str) -> str:
    return text if len(text) <= 200 else f"{text[:200]}..."
