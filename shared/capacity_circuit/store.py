"""What the two stores have in common."""

from collections.abc import Iterable
from typing import Protocol

from pydantic import TypeAdapter

from capacity_circuit.history import Record
from capacity_circuit.model import Circuit
from capacity_circuit.report import Report

CIRCUIT = TypeAdapter(Circuit)
RECORD = TypeAdapter(Record)


class Store(Protocol):
    def circuits(self) -> dict[str, Circuit]: ...

    def merge(self, key: str, circuit: Circuit, now: float) -> tuple[Circuit, Circuit]:
        """Merge atomically, record the outage that this ends, and return the circuit before and after."""

    def reports(self) -> dict[str, Report]:
        """Each cluster's latest report."""

    def register(self, report: Report) -> None:
        """Keep a report, unless its cluster has sent a later one."""

    def record(self, records: Iterable[Record], now: float) -> None: ...

    def history(self, since: float) -> list[Record]:
        """Oldest first."""


def registration(report: Report) -> str:
    """A report as it is stored. Its circuits and records have places of their own."""
    return report.model_dump_json(exclude={"circuits", "records"})
