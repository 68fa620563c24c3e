"""The cloud store. Each document has plain fields for the Console, and one of JSON for the code."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeAlias

from google.api_core.exceptions import Aborted, Conflict, FailedPrecondition
from google.api_core.retry import Retry
from google.cloud import firestore
from google.cloud.firestore_v1 import DocumentSnapshot, FieldFilter
from google.cloud.firestore_v1.watch import Watch

from capacity_circuit.decision import Decision
from capacity_circuit.errors import Problem
from capacity_circuit.history import RETENTION, Record
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Circuit
from capacity_circuit.policy import decide
from capacity_circuit.report import Report
from capacity_circuit.store import CIRCUIT, RECORD, Merge, merged, registration
from capacity_circuit.text import moment

FORMAT = 1
_ATTEMPTS = 20
_BOUNDED: dict[str, Any] = {"timeout": 10, "retry": Retry(timeout=10)}
# The client's own retry of a query that fails half way raises AttributeError, even when given `retry=None`.
_QUERY: dict[str, Any] = {"timeout": 10, "retry": Retry(lambda _: False)}
_LONG_QUERY: dict[str, Any] = _QUERY | {"timeout": 60}

Document = dict[str, Any]
Stored: TypeAlias = "DocumentSnapshot[Any]"


class FirestoreStore:
    def __init__(self, project: str, database: str) -> None:
        self.client = firestore.Client(project=project, database=database)

    def circuits(self) -> dict[CircuitKey, Circuit]:
        return {CircuitKey(doc.id): CIRCUIT.validate_json(_json(doc)) for doc in self._all("circuits")}

    def merge(self, key: CircuitKey, circuit: Circuit, now: float) -> Merge:
        tries: list[Merge] = []

        def change(doc: Stored) -> tuple[Document | None, list[Record]]:
            tries.append(merge := merged(key, _json(doc) if doc.exists else None, circuit, now))
            if merge.json is None:
                return None, []
            shown = {key.kind: key.label, **_shown(decide(merge.after, now)), "updated": moment(now)}
            return {**shown, "json": merge.json}, merge.ended

        self._update("circuits", key, change)
        return tries[-1]

    def reports(self) -> dict[str, Report]:
        return {doc.id: Report.model_validate_json(_json(doc)) for doc in self._all("clusters")}

    def register(self, report: Report) -> None:
        def change(doc: Stored) -> tuple[Document | None, list[Record]]:
            if doc.exists and Report.model_validate_json(_json(doc)).time >= report.time:
                return None, []
            nodesets = {
                row.nodeset.name: {**_shown(row.decision), "excluded_nodes": row.excluded}
                for row in report.rows
            }
            shown = {"heartbeat": moment(report.time), "problem": report.problem, "nodesets": nodesets}
            return {**shown, "json": registration(report)}, []

        self._update("clusters", report.cluster, change)

    def record(self, records: Iterable[Record], now: float) -> None:
        if batch := self._batch(records):
            batch.commit(**_BOUNDED)

    def history(self, since: float) -> list[Record]:
        history = self.client.collection("history")  # Release 0.1.0's records have no `ended`.
        queries = [
            history.where(filter=FieldFilter(field, ">=", moment(since))) for field in ("time", "ended")
        ]
        found = {
            doc.id: RECORD.validate_json(_json(doc))
            for query in queries
            for doc in query.stream(**_LONG_QUERY)
        }
        return sorted(found.values(), key=lambda one: one.time)

    def watch(self, changed: Callable[[dict[CircuitKey, Circuit]], None]) -> Watch:
        """Call back with every circuit whenever one changes. A listener can die without a word."""

        def callback(docs: list[Stored], *_: object) -> None:
            with suppress(Problem, ValueError):  # The next timed read meets the same document, and says so.
                changed({CircuitKey(doc.id): CIRCUIT.validate_json(_json(doc)) for doc in docs})

        return self.client.collection("circuits").on_snapshot(callback)

    def _all(self, collection: str) -> Iterable[Stored]:
        return self.client.collection(collection).stream(**_QUERY)

    def _batch(self, records: Iterable[Record]) -> firestore.WriteBatch:
        batch = self.client.batch()
        for record in records:
            shown = {"circuit": record.key, "what": record.what, "cause": record.cause}
            times = {"time": moment(record.time), "expires": moment(record.time + RETENTION)}
            times |= {"ended": moment(record.end)} if record.end else {}
            document = {"format": FORMAT, **shown, **times, "json": RECORD.dump_json(record).decode()}
            batch.set(self.client.collection("history").document(record.id), document)
        return batch

    def _update(
        self,
        collection: str,
        name: str,
        change: Callable[[Stored], tuple[Document | None, list[Record]]],
    ) -> None:
        """Read, change, and write if nobody else has. Transactions would lock one another out in a storm."""
        reference = self.client.collection(collection).document(name)
        for _ in range(_ATTEMPTS):
            doc = reference.get(**_BOUNDED)
            document, records = change(doc)
            if document is None:
                return
            batch = self._batch(records)
            document["format"] = FORMAT
            if doc.exists:
                batch.update(reference, document, self.client.write_option(last_update_time=doc.update_time))
            else:
                batch.create(reference, document)
            with suppress(Aborted, Conflict, FailedPrecondition):
                batch.commit(**_BOUNDED)
                return
        raise Problem(f"{collection}/{name} changed {_ATTEMPTS} times while it was being written")


def _json(doc: Stored) -> str:
    document = doc.to_dict() or {}
    if (found := document.get("format")) != FORMAT:
        raise Problem(f"{doc.reference.path} has format {found}, not {FORMAT}: upgrade capacity-circuit")
    return str(document.get("json"))


def _shown(decision: Decision) -> Document:
    evidence = decision.evidence
    return {
        "state": decision.state.value,
        "phase": decision.phase.value,
        "allowance": "unlimited" if decision.allowance is None else decision.allowance,
        "cause": evidence and evidence.cause.value,
        "message": evidence and evidence.text,
        "seen_by": evidence and f"{evidence.cluster}: {evidence.source}",
        "since": decision.since and moment(decision.since),
        "next_probe": decision.next_probe and moment(decision.next_probe),
    }
