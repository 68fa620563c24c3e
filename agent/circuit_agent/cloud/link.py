"""The link to Firestore and Pub/Sub. It has a thread of its own, so the cloud can never hold up a pass."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from math import inf

import grpc
from google.api_core.exceptions import GoogleAPIError
from google.auth.exceptions import GoogleAuthError
from google.cloud.firestore_v1.watch import Watch
from google.pubsub_v1 import PublisherClient, PubsubMessage
from google.pubsub_v1.services.publisher.transports import PublisherGrpcTransport

from capacity_circuit.errors import Problem
from capacity_circuit.firestore_store import FirestoreStore
from capacity_circuit.history import Record, What
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Circuit
from capacity_circuit.report import HEARTBEAT, SILENCE, Report
from circuit_agent.cloud.sharing import CloudKnowledge
from circuit_agent.config import Cloud

REREAD = 30
RETRY = 5
CLOUD_ERRORS = (GoogleAPIError, GoogleAuthError, Problem, ValueError)


def pubsub_channel() -> grpc.Channel | None:
    """Pub/Sub's plain clients, which start no threads, do not look for the emulator themselves."""
    host = os.environ.get("PUBSUB_EMULATOR_HOST")
    return grpc.insecure_channel(host) if host else None


def publish(client: PublisherClient, topic: str, data: bytes) -> None:
    client.publish(topic=topic, messages=[PubsubMessage(data=data)], retry=None, timeout=10)


def publisher() -> PublisherClient:
    channel = pubsub_channel()
    return PublisherClient(transport=PublisherGrpcTransport(channel=channel) if channel else None)


@contextmanager
def firestore(cloud: Cloud) -> Iterator[FirestoreStore]:
    """The cloud's store, for a command."""
    try:
        yield FirestoreStore(cloud.project, cloud.database)
    except CLOUD_ERRORS as error:
        raise Problem(f"cannot read database {cloud.database} of {cloud.project}: {error}") from None


def round_trip(cloud: Cloud, cluster: str, patience: float) -> None:
    """Send a record by the cluster's topic, and wait to read it from Firestore."""
    record = Record(time.time(), CircuitKey.of_nodeset(cluster, "-"), What.PING)
    ping = Report(cluster=cluster, time=record.time, ping=True, records=[record])
    try:
        client = publisher()
        publish(client, client.topic_path(cloud.project, cloud.topic), ping.model_dump_json().encode())
    except CLOUD_ERRORS as error:
        raise Problem(f"cannot publish to {cloud.topic}: {error}") from None
    with firestore(cloud) as store:
        while time.time() < record.time + patience:
            time.sleep(0.5)
            if record in store.history(record.time - 1):
                return
    raise Problem(f"the message was not in database {cloud.database} after {patience:.0f} s")


class CloudLink:
    def __init__(self, cloud: Cloud, cluster: str, *, mute: bool = False) -> None:
        self.cloud, self.cluster, self.mute = cloud, cluster, mute
        self._stopped = False
        self.shared: CloudKnowledge | None = None
        self.problem = ""
        self._watch: Watch | None = None
        self._report: Report | None = None
        self._sent: Report | None = None
        self._sent_at = self._pulled_at = -inf
        self._wake = threading.Event()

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
            except Exception as error:  # Whatever it is, the thread has to live to try again.
                problems.append(f"the cloud is out of reach, so only local evidence is new: {error}")
        self.problem = problems[0] if problems else ""

    def _run(self) -> None:
        while not self._stopped:
            self._wake.clear()
            self.exchange(listen=True)
            self._wake.wait(RETRY)
        if self._watch:
            self._watch.unsubscribe()

    def _publish(self) -> None:
        report, sent = self._report, self._sent
        if report is None or report is sent or self.mute:
            return
        if sent and _news(sent) == _news(report) and time.monotonic() - self._sent_at < HEARTBEAT:
            return
        # History is sent once. It is stored locally too, and a later report does not depend on it.
        records = [record for record in report.records if not sent or record not in sent.records]
        data = report.model_copy(update={"records": records}).model_dump_json().encode()
        publish(self._publisher, self._publisher.topic_path(self.cloud.project, self.cloud.topic), data)
        self._sent, self._sent_at = report, time.monotonic()

    def _pull(self) -> None:
        if time.monotonic() - self._pulled_at < REREAD:
            return
        demand = defaultdict(list)
        for report in self._store.reports().values():
            if abs(time.time() - report.time) < SILENCE and not report.observe_only:
                wanted = {pool for row in report.rows if row.wanted for pool in row.nodeset.pools.values()}
                for pool in wanted:
                    demand[pool].append(report.cluster)
        self.shared = CloudKnowledge(self._store.circuits(), dict(demand))
        self._pulled_at = time.monotonic()

    def _listen(self) -> None:
        if self._watch is None or not self._watch.is_active:
            if self._watch:
                self._watch.unsubscribe()
            self._watch = self._store.watch(self._heard)

    def _heard(self, circuits: dict[CircuitKey, Circuit]) -> None:
        self.shared = CloudKnowledge(circuits, self.shared.demand if self.shared else {})


def _news(report: Report) -> object:
    """The parts of a report that others should hear of without waiting for the heartbeat."""
    rows = [(row.nodeset, row.decision.state, row.wanted) for row in report.rows]
    return rows, report.circuits, report.records, report.stranded
