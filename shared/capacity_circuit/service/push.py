"""A Pub/Sub push: unwrapping it, logging, and deciding whether to acknowledge it."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Protocol, Self

from pydantic import AwareDatetime, Base64Bytes, BaseModel, Field, ValidationError

from capacity_circuit.entries import MAX_ENTRY
from capacity_circuit.errors import first_error

SKEW = 300  # How far ahead of Pub/Sub's clock a sender's may be.
_starting, _logging = threading.Lock(), threading.Lock()


class Malformed(Exception):
    """Sending this message again would not help."""


class TooSoon(Exception):
    """It can be understood once another message has come, so it is to be sent again."""


class Sender(BaseModel):
    project: str
    subscription: str


class FunctionSettings(BaseModel):
    """Terraform passes these as JSON in CAPACITY_CIRCUIT."""

    project: str
    database: str
    entries_subscription: str
    clusters: dict[str, Sender]

    @classmethod
    def from_environment(cls) -> Self:
        return cls.model_validate_json(os.environ["CAPACITY_CIRCUIT"])


class Message(BaseModel):
    data: Base64Bytes
    published: AwareDatetime | None = Field(default=None, alias="publishTime")


class Push(BaseModel):
    message: Message
    subscription: str  # Pub/Sub sets this, so it says who sent the message. The body cannot.

    def came_by(self, subscription: str) -> bool:
        return self.subscription.rpartition("/")[2] == subscription

    def refuse_future(self, claimed: float, now: float) -> None:
        sent = self.message.published.timestamp() if self.message.published else now
        if claimed > sent + SKEW:
            raise Malformed(f"it is dated {claimed - sent:.0f} s in the future: check the sender's clock")


class Service(Protocol):
    def handle(self, push: Push, now: float) -> None: ...


def log(severity: str, event: str, message: str, **fields: object) -> None:
    """One structured entry. Cloud Logging reads it from standard output."""
    line = json.dumps({"severity": severity, "event": event, "message": message, **fields})
    with _logging:  # On Cloud Run the framework wraps the stream, and writes a line and its newline apart.
        sys.stdout.write(f"{line}\n")
        sys.stdout.flush()


def serve(body: bytes, service: Callable[[], Service]) -> tuple[str, int]:
    try:
        if len(body) > 2 * MAX_ENTRY:  # Base64 and the envelope add to it.
            raise Malformed(f"it is larger than the limit of {MAX_ENTRY:,} bytes")
        try:
            push = Push.model_validate_json(body)
        except ValidationError as error:
            raise Malformed(f"not a Pub/Sub push: {first_error(error)}") from None
        with _starting:  # A storm's first requests arrive together, and have to share one service.
            handler = service()
        handler.handle(push, time.time())
    except Malformed as error:
        log("WARNING", "malformed", f"Dropped a message: {error}")
    except TooSoon:
        return "", 429
    except Exception as error:  # Whatever it was, the message has to come again.
        log("ERROR", "failed", f"Could not store a message, so it will be sent again: {error!r}")
        return "", 503
    return "", 204
