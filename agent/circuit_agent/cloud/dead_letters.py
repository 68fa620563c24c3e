"""Messages that the functions could not store."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from google.pubsub_v1 import SubscriberClient

from capacity_circuit.errors import Problem
from circuit_agent.cloud.clients import CLOUD_ERRORS, PUBSUB_BOUNDED, publish, publisher, subscriber, waiting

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
        client, sender = subscriber(), publisher()
        start = f"projects/{project}/subscriptions/{prefix}-"
        names = [
            one for one in _subscriptions(client, project) if one.startswith(start) and one.endswith(SUFFIX)
        ]
        if not names:
            raise Problem(f"no subscription is named {prefix}-*{SUFFIX}; check --project and --prefix")
        for name in sorted(names):
            topic, held = name.rpartition("/")[2].removesuffix(SUFFIX), list[str]()
            try:
                for one in islice(waiting(client, name), MAX_LETTERS):
                    letter = Letter(topic, one.message.publish_time.timestamp(), one.message.data)
                    if resend:
                        publish(sender, sender.topic_path(project, topic), letter.data)
                        client.acknowledge(subscription=name, ack_ids=[one.ack_id], **PUBSUB_BOUNDED)
                    else:
                        held.append(one.ack_id)
                    yield letter
            finally:
                for first in range(0, len(held), _BATCH):
                    acks = held[first : first + _BATCH]
                    client.modify_ack_deadline(
                        subscription=name, ack_ids=acks, ack_deadline_seconds=0, **PUBSUB_BOUNDED
                    )
    except CLOUD_ERRORS as error:
        raise Problem(f"cannot read the dead letters of {project}: {error}") from None


def _subscriptions(client: SubscriberClient, project: str) -> Iterator[str]:
    """The client's own pager asks for the later pages with no deadline."""
    request = {"project": f"projects/{project}", "page_token": ""}
    while True:
        page = next(iter(client.list_subscriptions(request, **PUBSUB_BOUNDED).pages))
        yield from (one.name for one in page.subscriptions)
        if not page.next_page_token:
            return
        request["page_token"] = page.next_page_token
