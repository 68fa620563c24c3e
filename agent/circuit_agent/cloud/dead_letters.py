"""Messages that the functions could not store."""

from collections.abc import Iterator
from dataclasses import dataclass

from google.api_core.exceptions import DeadlineExceeded
from google.pubsub_v1 import SubscriberClient
from google.pubsub_v1.services.subscriber.transports import SubscriberGrpcTransport

from capacity_circuit.errors import Problem
from circuit_agent.cloud.link import CLOUD_ERRORS, publish, publisher, pubsub_channel

SUFFIX = ".dead"
MAX_LETTERS = 10_000  # For each sender, in one run.
_BATCH = 500


@dataclass(frozen=True)
class Letter:
    topic: str
    published: float
    data: bytes


def dead_letters(project: str, prefix: str, *, resend: bool) -> Iterator[Letter]:
    """Each goes back to the topic that it came from, and is removed only once it is there."""
    try:
        channel, sender = pubsub_channel(), publisher()
        client = SubscriberClient(transport=SubscriberGrpcTransport(channel=channel) if channel else None)
        start = f"projects/{project}/subscriptions/{prefix}-"
        listed = client.list_subscriptions(project=f"projects/{project}", retry=None, timeout=20)
        names = [one.name for one in listed if one.name.startswith(start) and one.name.endswith(SUFFIX)]
        if not names:
            raise Problem(f"no subscription is named {prefix}-*{SUFFIX}; check --project and --prefix")
        for name in sorted(names):
            topic, held = name.rpartition("/")[2].removesuffix(SUFFIX), list[str]()
            try:
                for ack, letter in _pull(client, name, topic):
                    if resend:
                        publish(sender, sender.topic_path(project, topic), letter.data)
                        client.acknowledge(subscription=name, ack_ids=[ack], timeout=20)
                    else:
                        held.append(ack)
                    yield letter
            finally:
                for first in range(0, len(held), _BATCH):
                    acks = held[first : first + _BATCH]
                    client.modify_ack_deadline(
                        subscription=name, ack_ids=acks, ack_deadline_seconds=0, timeout=20
                    )
    except CLOUD_ERRORS as error:
        raise Problem(f"cannot read the dead letters of {project}: {error}") from None


def _pull(client: SubscriberClient, subscription: str, topic: str) -> Iterator[tuple[str, Letter]]:
    for _ in range(MAX_LETTERS // _BATCH):
        try:
            batch = client.pull(
                subscription=subscription, max_messages=_BATCH, retry=None, timeout=5
            ).received_messages
        except DeadlineExceeded:
            return
        if not batch:
            return
        for one in batch:
            yield one.ack_id, Letter(topic, one.message.publish_time.timestamp(), one.message.data)
