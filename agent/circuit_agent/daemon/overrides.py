"""`open` and `close`: an operator's word, kept as evidence like any other."""

import os
import pwd
import sqlite3

from capacity_circuit.errors import Problem
from capacity_circuit.history import Record, What
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import MAX_TEXT, Cause, Circuit, Evidence
from capacity_circuit.offering import nodeset_named
from circuit_agent.cloud.sharing import CloudKnowledge
from circuit_agent.config import Config
from circuit_agent.daemon.database import FILE, open_database


def override(config: Config, name: str, reason: str, now: float, until: float = 0) -> None:
    """Open the circuit until then, or with no `until`, close it and its alternatives'."""
    if len(reason) > MAX_TEXT:
        raise Problem(f"the reason is longer than the limit of {MAX_TEXT:,} characters")
    folder = config.state_dir
    if any(path.exists() and not os.access(path, os.W_OK) for path in (folder, folder / FILE)):
        raise Problem(f"only root and the agent's own user can do this: you cannot write to {folder}")
    key = CircuitKey.of_nodeset(config.cluster, name)
    who = _user()
    reason = reason.encode(errors="replace").decode()
    cause = Cause.OPENED if until else Cause.CLOSED
    database = open_database(folder)
    evidence = Evidence(now, cause, text=reason, source=who, cluster=config.cluster, until=until)
    known = [*database.circuits, *database.recall(CloudKnowledge).circuits]
    its_others = [
        one for one in known if not until and nodeset_named(one.nodeset_in(config.cluster) or "") == name
    ]
    for one in {key, *its_others}:
        database.add(one, Circuit.of(evidence))
    database.record(
        [Record(now, key, What.OPENED if until else What.CLOSED, until or None, text=reason, by=who)]
    )
    try:
        database.save(now)
    except sqlite3.Error as error:
        raise Problem(f"{folder / FILE}: {error}") from None


def _user() -> str:
    try:
        return os.environ.get("SUDO_USER", "")[:64] or pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid {os.getuid()}"
