"""Asking the agent. Each message is one line of JSON, on a connection of its own. One file stands in for its answer."""

from __future__ import annotations

import json
import socket
import time
from pathlib import Path

from .messages import Holders, Json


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


def holders_path(socket_path: str) -> Path:
    return Path(socket_path).with_name("holders.json")


def read_holders(socket_path: str) -> Holders:
    try:
        holders = Holders(**json.loads(holders_path(socket_path).read_text()))
    except (OSError, TypeError, ValueError):
        return Holders()
    return holders if time.time() < holders.until else Holders()
