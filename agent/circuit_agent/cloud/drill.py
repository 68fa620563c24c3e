"""The cloud drill: one launch that Google must refuse, followed from its audit entry to Firestore."""

import json
import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice

from google.api_core.exceptions import ClientError

from capacity_circuit.compute import API_ERRORS, BOUNDED, client
from capacity_circuit.entries import Json
from capacity_circuit.errors import Problem
from capacity_circuit.history import DRILL, drill_key
from capacity_circuit.text import iso
from circuit_agent.base.fault import Fault
from circuit_agent.cloud import logs
from circuit_agent.cloud.clients import CLOUD_ERRORS, PUBSUB_BOUNDED, firestore, subscriber, waiting
from circuit_agent.config import Cloud

SKEW = 300  # Seconds by which this machine's clock may be ahead of Google's.
MOST_PULLED = 20_000  # In a storm, messages never stop coming.
_PRIVATE = ("authenticationInfo", "callerIp", "callerNetwork")


@dataclass(frozen=True)
class Hop:
    name: str
    look: Callable[[], object]  # Whether the entry got here. It raises Problem if that cannot be seen.
    fix: str


class Drill:
    def __init__(self, cloud: Cloud, cluster: str, project: str, zone: str) -> None:
        self.cloud, self.project, self.zone = cloud, project, zone
        self.prefix = cloud.topic.removesuffix(f"-agent-{cluster}")
        self.vm, self.since = DRILL + secrets.token_hex(4), time.time() - SKEW
        self.entry: Json | None = None

    def run(self, patience: float, say: Callable[[str], None]) -> Iterator[Fault]:
        with self._tap() as on_topic:
            try:
                say(f"Compute Engine refused the launch, as it should: {self._launch()[:200]}")
            except Problem as problem:
                yield Fault(
                    "cloud",
                    f"The drill stopped at Compute Engine: {problem}.",
                    "Check your credentials.",
                    fatal=True,
                )
                return
            deadline = time.monotonic() + patience
            while time.monotonic() < deadline:
                with suppress(Problem):  # It is looked at again below.
                    if self._in_firestore():
                        break
                time.sleep(2)
            function = f"{self.prefix}-entries"
            hops = [
                Hop(
                    "the audit log", self._in_audit_log, "Google may not log this refusal. Please report it."
                ),
                Hop(
                    "the sink",
                    on_topic,
                    f"Check that sink {self.prefix} covers {self.project}, and that its writer may publish.",
                ),
                Hop(
                    "the function",
                    self._in_functions_log,
                    f"Look at subscription {function}'s errors, and run terraform apply.",
                ),
                Hop(
                    "Firestore",
                    self._in_firestore,
                    f"Read the errors of function {function}, and check [cloud] in the config.",
                ),
            ]
            yield from _judge(hops, say)

    def _launch(self) -> str:
        """It has no disk and no network, and its machine type does not exist."""
        instance = {"name": self.vm, "machine_type": f"zones/{self.zone}/machineTypes/no-such-machine"}
        try:
            client("Instances").insert_unary(
                project=self.project, zone=self.zone, instance_resource=instance, **BOUNDED
            )
        except API_ERRORS as error:
            if isinstance(error, ClientError) and error.code in (400, 403, 404):
                return str(error.message)
            raise Problem(str(error)) from None
        return "it took the request, which can only fail"

    @contextmanager
    def _tap(self) -> Iterator[Callable[[], object]]:
        """A subscription of the drill's own shows what the sink delivers, and takes nothing from the function."""
        name, refusal = f"projects/{self.cloud.project}/subscriptions/{self.vm}", ""
        topic = f"projects/{self.cloud.project}/topics/{self.prefix}-entries"
        try:
            pubsub = subscriber()
            request = {
                "name": name,
                "topic": topic,
                "ack_deadline_seconds": 600,
                "message_retention_duration": {"seconds": 3600},
            }
            pubsub.create_subscription(
                request | {"expiration_policy": {"ttl": {"seconds": 86400}}}, **PUBSUB_BOUNDED
            )
        except CLOUD_ERRORS as error:
            refusal = f"cannot subscribe to {topic}: {error}"

        def look() -> object:
            if refusal:
                raise Problem(refusal)
            try:
                ours = next(
                    (
                        one.message.data
                        for one in islice(waiting(pubsub, name), MOST_PULLED)
                        if self.vm.encode() in one.message.data
                    ),
                    None,
                )
            except CLOUD_ERRORS as error:
                raise Problem(f"cannot pull from {name}: {error}") from None
            self.entry = json.loads(ours) if ours else self.entry
            return ours

        try:
            yield look
        finally:
            if not refusal:
                with suppress(*CLOUD_ERRORS):  # It expires in a day.
                    pubsub.delete_subscription(subscription=name, **PUBSUB_BOUNDED)

    def _logged(self, project: str, query: str) -> Json | None:
        return next(logs.entries(project, f'timestamp>="{iso(self.since)}" AND {query}'), None)

    def _in_audit_log(self) -> object:
        self.entry = self._logged(
            self.project, f'protoPayload.resourceName:"/instances/{self.vm}" AND severity>=ERROR'
        )
        return self.entry

    def _in_functions_log(self) -> object:
        return self._logged(self.cloud.project, f'jsonPayload.event="drill" AND jsonPayload.vm="{self.vm}"')

    def _in_firestore(self) -> object:
        with firestore(self.cloud) as store:
            return any(record.key == drill_key(self.vm) for record in store.history(self.since))

    def anonymous_entry(self) -> str:
        """Without the projects' names and numbers, or who asked and from where."""
        entry = json.loads(
            json.dumps(self.entry),
            object_hook=lambda one: one | dict.fromkeys(one.keys() & _PRIVATE, "removed"),
        )
        text = json.dumps(entry, indent=2)
        for project in sorted({self.project, self.cloud.project}, key=len, reverse=True):
            text = re.sub(rf"(?<![\w-]){re.escape(project)}(?![\w-])", "PROJECT", text)
        return (
            re.sub(r"(?<=projects/)\d+", "0", re.sub(r"[\w.+-]+@[\w.-]+", "someone@example.com", text)) + "\n"
        )


def _judge(hops: list[Hop], say: Callable[[str], None]) -> Iterator[Fault]:
    """An entry that is seen at one hop has passed all those before it, whether or not they could be looked at."""
    reached, unseen = 0, {}
    for number, hop in enumerate(hops, 1):
        try:
            reached = number if hop.look() else reached
        except Problem as problem:
            unseen[hop.name] = problem
    for hop in hops[:reached]:
        say(f"Its entry got through {hop.name}.")
    for name in (hop.name for hop in hops[reached:] if hop.name in unseen):
        say(f"Could not look at {name}: {unseen[name]}")
    suspects = []
    for hop in hops[reached:]:
        suspects.append(hop)
        if hop.name not in unseen:
            break
    if suspects:
        text = f"The drill stopped at {' or '.join(hop.name for hop in suspects)}."
        yield Fault("cloud", text, " ".join(hop.fix for hop in suspects), fatal=True)
