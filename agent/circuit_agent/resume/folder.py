"""The folder in which the agent and the resume program meet. Only Slurm's user may enter it.

orders.json            the agent's, replaced on every pass
agent                  locked while the agent lives
news                   touched when a try has its answer
NODESET.lock           locked while a resume program chooses, so that two cannot spend one allowance
NODESET.ID.json        a record
NODESET.ID/            locked while its program or a script of its lives, with a folder for each script
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from circuit_agent.resume import orders, record
from circuit_agent.resume.orders import HEARTBEAT, Orders
from circuit_agent.resume.record import Record
from circuit_agent.resume.scripts import outcome

UNREADABLE = (OSError, ValueError, TypeError, LookupError)


class Folder:
    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / "launches"
        self._presence: int | None = None
        self._news = 0

    def publish(self, new: Orders) -> None:
        if not self.path.exists():
            self.path.mkdir(0o700)
            if os.geteuid() == 0:  # For the owner of the state folder, who is Slurm's user.
                owner = self.path.parent.stat()
                os.chown(self.path, owner.st_uid, owner.st_gid)
            self.leave()
        if self._presence is None:
            self._presence = _lock(self.path / "agent", os.O_CREAT)
        self._write("orders.json", orders.dumps(new))

    def leave(self) -> None:
        """What the agent's death does."""
        if self._presence is not None:
            os.close(self._presence)
        self._presence = None

    def agent_lives(self) -> bool:
        return _is_locked(self.path / "agent")

    def orders(self, now: float) -> Orders | None:
        """None unless they are fresh and whole."""
        with suppress(*UNREADABLE):
            found = orders.loads((self.path / "orders.json").read_text())
            return found if abs(now - found.time) < HEARTBEAT else None
        return None

    @contextmanager
    def choosing(self, nodeset: str) -> Iterator[None]:
        lock = _lock(self.path / f"{nodeset}.lock", os.O_CREAT)
        try:
            yield
        finally:
            os.close(lock)

    def begin(self, new: Record) -> int:
        """Returns the lock. Scripts inherit it, so the record is an orphan only once they too have ended."""
        (self.path / new.id).mkdir()
        lock = _lock(self.path / new.id)
        self.save(new)
        return lock

    def save(self, changed: Record) -> None:
        self._write(f"{changed.id}.json", record.dumps(changed))

    def records(self, nodeset: str = "*") -> list[Record]:
        found = []
        for path in self.path.glob(f"{nodeset}.*.json"):
            with suppress(*UNREADABLE):
                abandoned = not _is_locked(path.with_suffix(""))  # First, or it could have finished since.
                found.append(one := record.loads(path.read_text()))
                one.orphaned = abandoned and not one.done
        return found

    def with_late_answers(self, records: list[Record], now: float) -> list[Record]:
        """An orphan's script may have got its answer after the program that was waiting for it had died."""
        for request in (request for one in records if one.orphaned for request in one.requests):
            if request.tries and not request.tries[-1].ended:
                request.take(outcome(self.path / request.tries[-1].run), now)
        return records

    def announce(self) -> None:
        """Wake the agent."""
        (self.path / "news").touch()

    def has_news(self) -> bool:
        with suppress(OSError):
            before, self._news = self._news, (self.path / "news").stat().st_mtime_ns
            return self._news != before
        return False

    def remove_runs(self, record_id: str) -> None:
        """They hold copies of the Toolkit's config."""
        shutil.rmtree(self.path / record_id, ignore_errors=True)

    def remove(self, record_id: str) -> None:
        self.remove_runs(record_id)
        (self.path / f"{record_id}.json").unlink(missing_ok=True)

    def _write(self, name: str, text: str) -> None:
        (draft := self.path / f"{name}.new").write_text(text)
        draft.replace(self.path / name)


def _lock(path: Path, flags: int = 0) -> int:
    descriptor = os.open(path, os.O_RDONLY | flags, 0o644)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def _is_locked(path: Path) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
