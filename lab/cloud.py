"""Google's Firestore and Pub/Sub emulators, and the functions served as Cloud Run serves them."""

import json
import os
import secrets
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import grpc
from google.pubsub_v1 import PublisherClient, SubscriberClient
from google.pubsub_v1.services.publisher.transports import PublisherGrpcTransport
from google.pubsub_v1.services.subscriber.transports import SubscriberGrpcTransport

from capacity_circuit.firestore_store import FirestoreStore
from circuit_agent.cloud.clients import publish
from lab.compute import Compute
from lab.processes import Process, free_port
from lab.tools import EMULATORS, emulator_jars

MAIN = Path(__file__).parents[1] / "functions/main.py"
DATABASE = "capacity-circuit"
CLOUD_RUN = {"LOG_EXECUTION_ID": "true", "PYTHONUNBUFFERED": "1", "THREADS": "80"}


class Emulators(ExitStack):
    def __enter__(self) -> Self:
        found = emulator_jars()
        if found is None:
            raise SystemExit(f"Google's emulators are missing: {EMULATORS}.")
        java = ["java", "-Duser.language=en", "-Xmx1g", "-XX:TieredStopAtLevel=1"]
        firestore = [
            *java,
            "-cp",
            str(found[0]),
            "com.google.cloud.datastore.emulator.firestore.CloudFirestore",
            "start",
        ]
        self.env = {}
        for name, argv in (("FIRESTORE", firestore), ("PUBSUB", [*java, "-jar", str(found[1])])):
            port = free_port()
            self.enter_context(Process([*argv, "--host=127.0.0.1", f"--port={port}"], {})).await_port(port)
            self.env[f"{name}_EMULATOR_HOST"] = f"127.0.0.1:{port}"
        os.environ.update(self.env, NO_GCE_CHECK="true")  # For the clients in this process.
        channel = self.enter_context(grpc.insecure_channel(self.env["PUBSUB_EMULATOR_HOST"]))
        self.publisher = PublisherClient(transport=PublisherGrpcTransport(channel=channel))
        self.subscriber = SubscriberClient(transport=SubscriberGrpcTransport(channel=channel))
        self._warm_up()
        return self

    def _warm_up(self) -> None:
        """Java loads its classes during the first call. On a busy machine that outlasts the product's timeout."""
        collection = FirestoreStore("warm-up", DATABASE).client.collection("warm-up")
        collection.document("one").set({}, timeout=180)
        collection.document("one").get(timeout=180)
        collection.get(timeout=180)
        self.publisher.create_topic(name="projects/warm-up/topics/warm-up", timeout=180)


class Deployment(ExitStack):
    """What Terraform makes, in a project of its own on the emulators."""

    def __init__(
        self,
        emulators: Emulators,
        compute: Compute,
        clusters: Mapping[str, str],
        code: Mapping[str, str] | None = None,
    ) -> None:
        """`clusters` gives each one's project. `code` is an environment that runs another release's functions."""
        super().__init__()
        self.code = dict(code or {})
        self.emulators, self.clusters = emulators, clusters
        self.project = f"ops-{secrets.token_hex(4)}"
        self.env = {**emulators.env, "CAPACITY_CIRCUIT_GOOGLE_ENDPOINT": compute.url}
        senders = {
            name: {"project": project, "subscription": f"agent-{name}"} for name, project in clusters.items()
        }
        self.settings = {
            "project": self.project,
            "database": DATABASE,
            "entries_subscription": "entries",
            "clusters": senders,
        }
        self.store = FirestoreStore(self.project, DATABASE)

    def __enter__(self) -> Self:
        main = Path(self.code.get("RELEASED_FUNCTIONS", MAIN))
        self.entries, self.entries_url = self.function("on_entry", main, sys.executable, **self.code)
        self.reports, self.reports_url = self.function("on_report", main, sys.executable, **self.code)
        self.topic("entries", self.entries_url)
        for name in self.clusters:
            self.topic(f"agent-{name}", self.reports_url)
        return self

    def function(
        self, target: str, main: Path = MAIN, python: str = sys.executable, **env: str
    ) -> tuple[Process, str]:
        port = free_port()
        argv = [
            python,
            "-m",
            "functions_framework",
            f"--source={main}",
            f"--target={target}",
            "--host=127.0.0.1",
        ]
        env = {**self.env, **CLOUD_RUN, "CAPACITY_CIRCUIT": json.dumps(self.settings), **env}
        process = self.enter_context(Process([*argv, f"--port={port}"], env, fork=python == sys.executable))
        process.await_port(port)
        return process, f"http://127.0.0.1:{port}"

    def topic(self, name: str, push_to: str = "", **terms: Any) -> None:
        """A topic, and a subscription of the same name."""
        topic = self.emulators.publisher.create_topic(name=f"projects/{self.project}/topics/{name}").name
        path = f"projects/{self.project}/subscriptions/{name}"
        request = {
            "name": path,
            "topic": topic,
            "push_config": {"push_endpoint": push_to},
            "ack_deadline_seconds": 60,
        }
        self.emulators.subscriber.create_subscription(request=request | terms)
        self.callback(self.emulators.subscriber.delete_subscription, subscription=path)

    def publish(self, message: object, topic: str = "entries") -> None:
        publish(
            self.emulators.publisher, f"projects/{self.project}/topics/{topic}", json.dumps(message).encode()
        )

    def config(self, cluster: str) -> str:
        """An agent's [cloud] section."""
        return f'[cloud]\nproject = "{self.project}"\ndatabase = "{DATABASE}"\ntopic = "agent-{cluster}"\n'

    def logged(self, event: str) -> list[dict[str, Any]]:
        """The functions' structured entries of one sort."""
        lines = (self.entries.output() + self.reports.output()).splitlines()
        return [
            entry for line in lines if line.endswith("}") and (entry := json.loads(line))["event"] == event
        ]
