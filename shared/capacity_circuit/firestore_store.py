"""The cloud store. Each document has plain fields for the Console, and one of JSON for the code."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

from google.api_core.exceptions import Aborted, Conflict, FailedPrecondition
from google.api_core.retry import Retry
from google.cloud import firestore
from google.cloud.firestore_v1 import DocumentSnapshot, FieldFilter
from google.cloud.firestore_v1.watch import DocumentChange, Watch

from capacity_circuit.decision import Decision
from capacity_circuit.errors import Problem
from capacity_circuit.history import RETENTION, Record
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import MAX_TEXT, Circuit
from capacity_circuit.policy import decide
from capacity_circuit.report import SILENCE, Report
from capacity_circuit.store import CIRCUIT, RECORD, Merge, merged, registration
from capacity_circuit.text import moment

FORMAT = 1
_ATTEMPTS = 20
_ID, _MOST_IN = "__name__", 30  # A query can list this many ids.
_ALL_MESSAGES = 30_000  # Characters in a cluster's plain fields, since a document holds only 1 MiB.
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
        return _circuits(self._all("circuits"))

    def changed_since(self, since: float) -> dict[CircuitKey, Circuit]:
        query = self.client.collection("circuits").where(filter=FieldFilter("updated", ">=", moment(since)))
        return _circuits(query.stream(**_QUERY))

    def circuits_of(self, cluster: str, pools: Collection[CircuitKey]) -> dict[CircuitKey, Circuit]:
        return _circuits(doc for query in self._queries(cluster, pools) for doc in query.stream(**_QUERY))

    def watch(
        self,
        cluster: str,
        pools: Collection[CircuitKey],
        changed: Callable[[dict[CircuitKey, Circuit]], None],
    ) -> list[Watch]:
        """Call back with those of `circuits_of` that have changed. A listener can die without a word."""

        def callback(_: object, changes: list[DocumentChange], __: object) -> None:
            with suppress(Problem, ValueError):  # The next timed read meets the same document, and says so.
                changed(_circuits(change.document for change in changes))

        return [query.on_snapshot(callback) for query in self._queries(cluster, pools)]

    def _queries(self, cluster: str, pools: Collection[CircuitKey]) -> Iterator[firestore.Query]:
        """For the cluster's own circuits, whose ids all start alike, and for its pools'."""
        circuits, start = self.client.collection("circuits"), CircuitKey.of_nodeset(cluster, "")
        first, last = circuits.document(start), circuits.document(f"{start}~")
        yield circuits.where(filter=FieldFilter(_ID, ">=", first)).where(filter=FieldFilter(_ID, "<", last))
        documents = [circuits.document(pool) for pool in sorted(pools)]
        for place in range(0, len(documents), _MOST_IN):
            yield circuits.where(filter=FieldFilter(_ID, "in", documents[place : place + _MOST_IN]))

    def demand(self, pools: Collection[CircuitKey], now: float) -> dict[CircuitKey, list[str]]:
        """The clusters whose jobs want each of these pools while it is out."""
        references = [self.client.document("demand", pool) for pool in pools]
        docs = self.client.get_all(references, **_QUERY) if references else ()
        return {
            CircuitKey(doc.id): [
                name for name, time in _checked(doc)["clusters"].items() if abs(now - time) < SILENCE
            ]
            for doc in docs
            if doc.exists
        }

    def heartbeat(self, cluster: str) -> float:
        """The time of its latest report that was stored."""
        doc = self.client.document("clusters", cluster).get(["heartbeat"], **_BOUNDED)
        return float(doc.get("heartbeat").timestamp()) if doc.exists else 0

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
            most = _ALL_MESSAGES // max(1, len(report.rows))
            nodesets = {
                row.nodeset.name: {**_shown(row.decision, most), "excluded_nodes": row.excluded}
                for row in report.rows
            }
            shown = {"heartbeat": moment(report.time), "problem": report.problem, "nodesets": nodesets}
            return {**shown, "json": registration(report)}, []

        self._update("clusters", report.cluster, change)
        self._note_demand(report)

    def _note_demand(self, report: Report) -> None:
        """Apart from the reports and the circuits, so that no agent has to read, or hear from, every other."""
        out = [row for row in report.rows if row.decision.out and not report.observe_only]
        wanted = {pool for row in out if row.wanted for pool in row.nodeset.pools.values()}
        batch = self.client.batch()
        for pool in {pool for row in out for pool in row.nodeset.pools.values()}:
            document = {"format": FORMAT, "clusters": {report.cluster: report.time if pool in wanted else 0}}
            batch.set(self.client.document("demand", pool), document, merge=True)
        if batch:
            batch.commit(**_BOUNDED)

    def record(self, records: Iterable[Record], now: float) -> None:
        if batch := self._batch(records):
            batch.commit(**_BOUNDED)

    def history(self, since: float) -> list[Record]:
        history = self.client.collection("history")  # What release 0.1.0 stored has `time`, and no `ended`.
        queries = [
            history.where(filter=FieldFilter(field, ">=", moment(since))) for field in ("time", "ended")
        ]
        found = {
            doc.id: RECORD.validate_json(_json(doc))
            for query in queries
            for doc in query.stream(**_LONG_QUERY)
        }
        return sorted(found.values(), key=lambda one: one.time)

    def _all(self, collection: str) -> Iterable[Stored]:
        return self.client.collection(collection).stream(**_QUERY)

    def _batch(self, records: Iterable[Record]) -> firestore.WriteBatch:
        batch = self.client.batch()
        for record in records:
            shown = {"circuit": record.key, "what": record.what, "cause": record.cause}
            times = {"ended": moment(record.end or record.time), "expires": moment(record.time + RETENTION)}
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


def _checked(doc: Stored) -> Document:
    document = doc.to_dict() or {}
    if (found := document.get("format")) != FORMAT:
        raise Problem(f"{doc.reference.path} has format {found}, not {FORMAT}: upgrade capacity-circuit")
    return document


def _json(doc: Stored) -> str:
    return str(_checked(doc).get("json"))


def _circuits(docs: Iterable[Stored]) -> dict[CircuitKey, Circuit]:
    return {CircuitKey(doc.id): CIRCUIT.validate_json(_json(doc)) for doc in docs}


def _shown(decision: Decision, most: int = MAX_TEXT) -> Document:
    evidence = decision.evidence
    return {
        "state": decision.state.value,
        "phase": decision.phase.value,
        "allowance": "unlimited" if decision.allowance is None else decision.allowance,
        "cause": evidence and evidence.cause.value,
        "message": evidence and evidence.text[:most],
        "seen_by": evidence and f"{evidence.cluster}: {evidence.source}",
        "since": decision.since and moment(decision.since),
        "next_probe": decision.next_probe and moment(decision.next_probe),
    }
