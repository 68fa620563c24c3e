"""Pub/Sub's and Firestore's clients, with deadlines that hold."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import grpc
from google.api_core.exceptions import DeadlineExceeded, GoogleAPIError
from google.auth.exceptions import GoogleAuthError
from google.pubsub_v1 import PublisherClient, PubsubMessage, ReceivedMessage, SubscriberClient
from google.pubsub_v1.services.publisher.transports import PublisherGrpcTransport
from google.pubsub_v1.services.subscriber.transports import SubscriberGrpcTransport

from capacity_circuit.errors import Problem
from capacity_circuit.firestore_store import FirestoreStore
from circuit_agent.config import Cloud

CLOUD_ERRORS = (GoogleAPIError, GoogleAuthError, Problem, ValueError)
PUBSUB_BOUNDED: dict[str, Any] = {"timeout": 10, "retry": None}
_EMPTY_PULLS = 3


def _emulator() -> grpc.Channel | None:
    """Pub/Sub's plain clients, which start no threads, do not look for it themselves."""
    host = os.environ.get("PUBSUB_EMULATOR_HOST")
    return grpc.insecure_channel(host) if host else None


def publisher() -> PublisherClient:
    channel = _emulator()
    return PublisherClient(transport=PublisherGrpcTransport(channel=channel) if channel else None)


def subscriber() -> SubscriberClient:
    channel = _emulator()
    return SubscriberClient(transport=SubscriberGrpcTransport(channel=channel) if channel else None)


def publish(client: PublisherClient, topic: str, data: bytes) -> None:
    client.publish(topic=topic, messages=[PubsubMessage(data=data)], **PUBSUB_BOUNDED)


def waiting(client: SubscriberClient, subscription: str) -> Iterator[ReceivedMessage]:
    """A pull can come back empty, or not at all, while messages wait."""
    empty = 0
    while empty < _EMPTY_PULLS:
        empty += 1
        with suppress(DeadlineExceeded):
            pulled = client.pull(subscription=subscription, max_messages=500, retry=None, timeout=3)
            empty = 0 if pulled.received_messages else empty
            yield from pulled.received_messages


@contextmanager
def firestore(cloud: Cloud) -> Iterator[FirestoreStore]:
    """The cloud's store, for a command."""
    try:
        yield FirestoreStore(cloud.project, cloud.database)
    except CLOUD_ERRORS as error:
        raise Problem(f"cannot read database {cloud.database} of {cloud.project}: {error}") from None
