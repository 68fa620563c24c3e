"""What the pass and the commands need from a scheduler."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from capacity_circuit.model import Nodeset
from capacity_circuit.report import Row
from circuit_agent.base.actions import Action
from circuit_agent.base.fault import Fault
from circuit_agent.base.reconciler import R, Reconciler


class Scheduler(Protocol[R]):
    @property
    def aftermath(self) -> str:
        """What becomes of the agent's changes once it has stopped."""

    @property
    def reconcilers(self) -> Sequence[Reconciler[R]]:
        """Failover is the first."""

    @property
    def problem(self) -> str:
        """With what it does between passes."""

    def start(self, now: float) -> None:
        """Begin what only an agent that keeps running can do."""

    def read(self, nodesets: Sequence[Nodeset], now: float) -> R: ...

    def has_news(self) -> bool:
        """Whether something has happened that is worth an early pass. It has to be cheap."""

    def release(self, reading: R) -> Sequence[tuple[Reconciler[R], Action]]:
        """What its reconcilers would have to do to undo everything that they have in place."""

    def close(self) -> None:
        """Let go of its files, so that one with a new config can have them."""

    def why(self, subject: str, rows: Sequence[Row], now: float, *, running: bool) -> list[str]:
        """Explain a job, a node or a nodeset. Away from the controller there are no rows.

        `running` is False only if the agent is known to have stopped.
        """

    def examine(self, nodesets: Sequence[Nodeset], now: float) -> Iterator[Fault]: ...
