"""Asking the agent. Each message is one line of JSON, on a connection of its own."""

from __future__ import annotations

import json
import socket
import time

from .messages import Json


def ask(path: str, version: str, message: object, patience: float) -> Json:
    """The agent's reply. Raises OSError or ValueError if there is none."""
    with socket.socket(socket.AF_UNIX) as agent:
        agent.settimeout(patience)
        agent.connect(path)
        agent.sendall(as_line(message, version, time.time()))
        return dict(json.loads(agent.makefile("rb").readline()))


def as_line(message: object, version: str, now: float) -> bytes:
    envelope = {"hook": version, "time": now, "kind": type(message).__name__, "message": message}
    return json.dumps(envelope, default=vars).encode() + b"\n"
