"""`open` and `close`: an operator's word, kept as evidence like any other.

Each is a small file, which stays until no override is in force. So it needs no lock, and outlives a corrupt database.
"""

import os
import pwd
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from capacity_circuit.errors import Problem
from capacity_circuit.history import Record, What
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import MAX_TEXT, Cause, Circuit, Evidence
from capacity_circuit.offering import nodeset_named
from circuit_agent.base.files import for_the_agent, write_whole
from circuit_agent.config import Config

FOLDER = "overrides"


class Override(BaseModel, frozen=True):
    format: Literal[1] = 1
    circuits: dict[CircuitKey, Circuit]
    records: list[Record] = []

    def save(self, state_dir: Path) -> None:
        (folder := state_dir / FOLDER).mkdir(parents=True, exist_ok=True)
        folder.chmod(0o755)
        for_the_agent(folder)
        write_whole(folder / f"{time.time_ns()}.json", self.model_dump_json().encode(), 0o644)


def files(state_dir: Path) -> list[Path]:
    with suppress(OSError):
        return sorted((state_dir / FOLDER).iterdir())
    return []


def in_force(circuit: Circuit, now: float) -> bool:
    opened = circuit.opened.latest
    return bool(opened and circuit.closed.last < opened.time and now < opened.until)


def override(
    config: Config, name: str, reason: str, now: float, until: float = 0, known: Iterable[CircuitKey] = ()
) -> None:
    """Open the circuit until then. With no `until`, close it, and those of its alternatives that are `known`."""
    if len(reason) > MAX_TEXT:
        raise Problem(f"the reason is longer than the limit of {MAX_TEXT:,} characters")
    key, who, reason = (
        CircuitKey.of_nodeset(config.cluster, name),
        _user(),
        reason.encode(errors="replace").decode(),
    )
    cause, what = (Cause.OPENED, What.OPENED) if until else (Cause.CLOSED, What.CLOSED)
    circuit = Circuit.of(Evidence(now, cause, text=reason, source=who, cluster=config.cluster, until=until))
    others = [
        one for one in known if not until and nodeset_named(one.nodeset_in(config.cluster) or "") == name
    ]
    record = Record(now, key, what, until or None, text=reason, by=who)
    try:
        Override(circuits=dict.fromkeys([key, *others], circuit), records=[record]).save(config.state_dir)
    except PermissionError:
        raise Problem(
            f"only root and the agent's own user can do this: you cannot write to {config.state_dir}"
        ) from None


def _user() -> str:
    try:
        return os.environ.get("SUDO_USER", "")[:64] or pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid {os.getuid()}"
