"""Whether the agent is running, as any user can tell. It takes no room on the disk, which may be full."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from circuit_agent.base.files import for_the_agent

FILE = "agent.running"


def announce(state_dir: Path) -> None:
    """The file is locked until this process ends. It is a new one, so that nobody else can be holding it."""
    path = state_dir / FILE
    draft = path.with_name(f".{FILE}")
    with suppress(OSError):  # Then only the age of the last report tells.
        path.unlink(missing_ok=True)
        draft.unlink(missing_ok=True)
        file = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        fcntl.flock(file, fcntl.LOCK_EX)
        os.fchmod(file, 0o644)
        for_the_agent(draft)
        draft.replace(path)


def withdraw(state_dir: Path) -> None:
    """With `agent --once`, no process is expected between passes."""
    with suppress(OSError):
        (state_dir / FILE).unlink()


def has_ended(state_dir: Path) -> bool:
    with suppress(OSError), (state_dir / FILE).open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    return False
