"""The real functions in this process, on the embedded store, with a direct call in place of Pub/Sub."""

import base64
import json
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from unittest.mock import patch

from capacity_circuit.classify import Diagnosis
from capacity_circuit.events import Event
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Circuit
from capacity_circuit.report import Report
from capacity_circuit.service import push
from capacity_circuit.service.entries import EntryService
from capacity_circuit.service.push import FunctionSettings, Push, Sender, Service, TooSoon
from capacity_circuit.service.reports import ReportService
from capacity_circuit.sqlite_store import SqliteStore
from circuit_agent.cloud.sharing import CloudKnowledge
from lab.shapes import Json

WHERE = "in this process and on the embedded store, with no Pub/Sub"


class Functions:
    def __init__(
        self, projects: Mapping[str, str], clock: Callable[[], float], look_up: Callable[[Event], Diagnosis]
    ) -> None:
        """`look_up` reads a failure's Operation."""
        senders = {name: Sender(project=project, subscription=name) for name, project in projects.items()}
        settings = FunctionSettings(
            project="ops", database="demo", entries_subscription="entries", clusters=senders
        )
        self.store, self.clock, self._lock = SqliteStore(), clock, threading.Lock()
        self.circuits: dict[CircuitKey, Circuit] = {}
        self._entries = EntryService(settings, self.store, look_up)
        self._reports = ReportService(settings, self.store)

    def audit_entry(self, entry: Json) -> None:
        self._deliver(self._entries, "entries", json.dumps(entry))

    def report(self, report: Report) -> None:
        self._deliver(
            self._reports, report.cluster, report.model_copy(update={"records": []}).model_dump_json()
        )

    def _deliver(self, service: Service, subscription: str, message: str) -> None:
        """Their log is for the Console, and is not shown."""
        body = {"message": {"data": base64.b64encode(message.encode())}, "subscription": subscription}
        with (
            self._lock,
            patch.object(push, "sys"),
            patch("capacity_circuit.service.writer.PACE", 0),
            suppress(TooSoon),
        ):
            service.handle(Push.model_validate(body), self.clock())
            if (circuits := self.store.circuits()) != self.circuits:
                self.circuits = circuits


class DirectLink:
    """An agent's way to them."""

    problem = ""

    def __init__(self, functions: Functions) -> None:
        self.functions = functions
        self.shared: CloudKnowledge | None = None

    def follow(self, pools: Collection[CircuitKey]) -> None:
        """It is given every circuit."""

    def send(self, report: Report) -> None:
        self.functions.report(report)

    def exchange(self) -> None:
        if self.shared is None or self.shared.circuits is not self.functions.circuits:
            self.shared = CloudKnowledge(self.functions.circuits)

    start = stop = exchange
