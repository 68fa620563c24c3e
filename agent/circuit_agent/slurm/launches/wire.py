"""From a line on the agent's socket to a validated message, and from the reply back to a line."""

import json
from typing import Any

from pydantic import BaseModel, TypeAdapter

from circuit_agent.platforms.toolkit.hook import installing
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import (
    Installed,
    Leaving,
    Listing,
    Progress,
    Restarting,
    Telling,
)
from circuit_agent.slurm.launches.dispatch import Dispatcher, Message
from circuit_agent.slurm.launches.trials import Trials

# Seconds. The hook has all but given up on a message this old, and must not be taken to have obeyed the reply.
STALE = 4

_KINDS: dict[str, TypeAdapter[Message]] = {
    kind.__name__: TypeAdapter(kind)
    for kind in (Progress, Telling, Listing, Installed, Leaving, Restarting, Trials)
}


class _Envelope(BaseModel):
    """The hook of any release has the first two."""

    hook: str
    time: float
    kind: str = ""
    message: dict[str, Any] = {}


def reply_to(line: bytes, dispatcher: Dispatcher, now: float) -> bytes:
    """An empty reply leaves the launch to the Toolkit. Raises ValueError, before anything has been changed."""
    envelope = _Envelope.model_validate_json(line)
    if envelope.hook != installing.version() or now - envelope.time >= STALE:
        return b""
    if envelope.kind not in _KINDS:
        raise ValueError(f"there is no message of the kind {envelope.kind!r}")
    reply = dispatcher.answer(_KINDS[envelope.kind].validate_python(envelope.message), now)
    return json.dumps(reply, default=vars).encode() + b"\n" if reply else b""
