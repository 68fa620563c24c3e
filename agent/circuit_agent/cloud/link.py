"""The link to Firestore and Pub/Sub. It has a thread of its own, so the cloud can never hold up a pass."""

import threading
import time
from collections.abc import Collection
from functools import cached_property
from math import inf

from google.cloud.firestore_v1.watch import Watch
from google.pubsub_v1 import PublisherClient

from capacity_circuit.errors import Problem
from capacity_circuit.firestore_store import FirestoreStore
from capacity_circuit.keys import POOL, CircuitKey
from capacity_circuit.model import Circuit
from capacity_circuit.report import HEARTBEAT, MAX_RECORDS, Report
from capacity_circuit.text import when
from capacity_circuit.tracks import failing
from circuit_agent.cloud.clients import publish, publisher
from circuit_agent.cloud.packing import pack
from circuit_agent.cloud.sharing import CloudKnowledge
from circuit_agent.config import Cloud

# In seconds.
REREAD = 30
RETRY = 5
STORED_WITHIN = 60  # A report that is not in Firestore by then has been refused, or is stuck.


class CloudLink:
    def __init__(self, cloud: Cloud, cluster: str, *, mute: bool = False) -> None:
        self.cloud, self.cluster, self.mute = cloud, cluster, mute
        self.shared: CloudKnowledge | None = None
        self.problem = ""
        self._stopped = False
        self._wake, self._sharing = threading.Event(), threading.Lock()
        # Reading.
        self._pools = frozenset[CircuitKey]()
        self._pulled_for = self._watched_for = self._pools
        self._pulled_at = -inf
        self._watches: list[Watch] = []
        # Sending.
        self._report: Report | None = None
        self._sent: Report | None = None
        self._sent_at = -inf
        self._sent_circuits: dict[str, Circuit] = {}  # The longest ago first.
        # The time of a report not seen stored yet, and when it went.
        self._awaited: tuple[float, float] | None = None
        self._unstored = ""

    # Made on first use, since finding credentials can be slow, and can fail for a while.
    @cached_property
    def _store(self) -> FirestoreStore:
        return FirestoreStore(self.cloud.project, self.cloud.database)

    @cached_property
    def _publisher(self) -> PublisherClient:
        return publisher()

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    def follow(self, pools: Collection[CircuitKey]) -> None:
        self._pools = frozenset(pools)

    def send(self, report: Report) -> None:
        self._report = report
        self._wake.set()

    def exchange(self, *, listen: bool = False) -> None:
        """Publish and re-read, each if it is due. A failure of one does not prevent the other."""
        steps = [self._publish, self._pull, self._listen] if listen else [self._publish, self._pull]
        problems = []
        for step in steps:
            try:
                step()
            except Problem as problem:
                problems.append(f"the cloud cannot be used: {problem}")
            except Exception as error:  # Whatever it is, the thread has to live to try again.
                problems.append(f"the cloud is out of reach, so only local evidence is new: {error}")
        self.problem = problems[0] if problems else self._unstored

    def _run(self) -> None:
        while not self._stopped:
            self._wake.clear()
            self.exchange(listen=True)
            self._wake.wait(RETRY)
        self._stop_listening()

    def _publish(self) -> None:
        report, sent = self._report, self._sent
        if report is None or report is sent or self.mute:
            return
        if sent and _news(sent) == _news(report) and time.monotonic() - self._sent_at < HEARTBEAT:
            return
        # History is sent once. It is stored locally too, and a later report does not depend on it.
        known = set(sent.records if sent else ())
        records = [record for record in report.records if record not in known]
        while True:
            self._publish_part(report.model_copy(update={"records": records[:MAX_RECORDS]}))
            del records[:MAX_RECORDS]
            if not records and report.circuits.items() <= self._sent_circuits.items():
                break
        self._sent, self._sent_at = report, time.monotonic()
        self._awaited = self._awaited or (report.time, self._sent_at)

    def _publish_part(self, report: Report) -> None:
        part = pack(report, self._sent_circuits)
        topic = self._publisher.topic_path(self.cloud.project, self.cloud.topic)
        publish(self._publisher, topic, part.model_dump_json().encode())
        earlier = {name: one for name, one in self._sent_circuits.items() if name not in part.circuits}
        self._sent_circuits = earlier | part.circuits

    def _pull(self) -> None:
        pools = self._pools
        if pools == self._pulled_for and time.monotonic() - self._pulled_at < REREAD:
            return
        circuits = self._store.circuits_of(self.cluster, pools)
        demand = self._store.demand(
            [key for key in pools if key.kind == POOL and failing(circuits.get(key, Circuit()))], time.time()
        )
        self._heard(circuits, demand)
        self._check_stored()
        self._pulled_for, self._pulled_at = pools, time.monotonic()

    def _check_stored(self) -> None:
        """Pub/Sub takes any report. Only Firestore shows whether the function did."""
        if self._awaited:
            dated, sent_at = self._awaited
            if self._store.heartbeat(self.cluster) >= dated - 0.001:
                self._awaited, self._unstored = None, ""
            elif time.monotonic() - sent_at > STORED_WITHIN:
                self._unstored = (
                    f"the cloud has stored no report since {when(dated)}; the reports function's log says why"
                )

    def _listen(self) -> None:
        pools = self._pools
        if pools != self._watched_for or not self._watches or not all(one.is_active for one in self._watches):
            self._stop_listening()
            self._watches, self._watched_for = self._store.watch(self.cluster, pools, self._heard), pools

    def _stop_listening(self) -> None:
        while self._watches:
            self._watches.pop().unsubscribe()

    def _heard(
        self, circuits: dict[CircuitKey, Circuit], demand: dict[CircuitKey, list[str]] | None = None
    ) -> None:
        with self._sharing:
            known = self.shared or CloudKnowledge()
            self.shared = CloudKnowledge(
                known.circuits | circuits, known.demand if demand is None else demand
            )


def _news(report: Report) -> object:
    """The parts of a report that others should hear of without waiting for the heartbeat."""
    rows = [(row.nodeset, row.decision.state, row.wanted, row.attempts) for row in report.rows]
    return rows, report.circuits, report.records, report.stranded
