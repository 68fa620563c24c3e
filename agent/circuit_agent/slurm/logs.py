"""Following slurmctld's log and the platform's, and which of their lines can be believed."""

import os
import re
import stat
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, ClassVar

from capacity_circuit.loglines import REASON_SET, Line, parse_line

BACKLOG = 1_000_000  # Bytes read at the start, for what happened while the agent was away.
MAX_READ = 8_000_000  # Further behind than this, the follower skips ahead.
QUIET = 0.2  # Seconds with no write, after which no message is half written.
_SEAM = 64
_ZONE_STEP = 900  # Time zones differ by multiples of this many seconds.
_STAMPED = re.compile(r"\[(?:[^\[\]]|\[\d+\]){1,100}\] (.*)", re.DOTALL)  # In any LogTimeFormat.
# Messages that hold no text of a job owner's.
_HARMLESS = re.compile(
    r"(update_node|drain_nodes): node |[Nn]ode \S+ (now responding|returned to service)|powering (up|down) node "
    r"|(_slurm_rpc_submit_batch_job:|_job_complete:|sched: Allocate|requeue job|Requeuing) JobId=\d|SchedulerParameters="
)


@dataclass(frozen=True)
class Position:
    """A place in slurmctld's log at which a message starts."""

    NAME: ClassVar[str] = "slurm log position 1"

    inode: int = 0
    offset: int = 0


class Follower:
    """A file's new lines, through rotation and truncation."""

    def __init__(self, path: Path, start: Position | None = None) -> None:
        self.path, self._start = path, start
        self.written = 0.0  # When the file last was.
        self.position: Position | None = None  # Of the next line, unless that is half read.
        self.jumped = False  # Whether the last read did not go on from the one before, or from `start`.
        self._file: BinaryIO | None = None
        self._seam = b""  # The last bytes read. If they are no longer there, the file was truncated.
        self._partial = b""

    @property
    def following(self) -> bool:
        return self._file is not None

    def read(self) -> list[str]:
        self.jumped = False
        data = self._new_bytes()
        *whole, self._partial = (self._partial + data).split(b"\n")
        self._partial = self._partial[:BACKLOG]
        if self._partial:
            self.position = None
        return [raw.decode(errors="replace") for raw in whole]

    def _new_bytes(self) -> bytes:
        data = b""
        with suppress(OSError):  # A missing or unreadable log only makes the agent poll.
            if self._file:
                data = self._rest(self._file, MAX_READ)
                if os.path.samestat(os.fstat(self._file.fileno()), self.path.stat()):
                    return data
                self.close()
            found = self.path.stat()
            if stat.S_ISREG(found.st_mode):  # Some sites log to /dev/null.
                self._file, self._seam = self.path.open("rb", buffering=0), b""
                start, self._start = self._start, None
                if start and start.inode == found.st_ino and start.offset <= found.st_size:
                    self._file.seek(start.offset)
                else:
                    self.jumped = True
                data += self._rest(self._file, BACKLOG)
        return data

    def _rest(self, file: BinaryIO, most: int) -> bytes:
        if os.pread(file.fileno(), len(self._seam), file.tell() - len(self._seam)) != self._seam:
            self._jump(file, 0)
        if (start := os.fstat(file.fileno()).st_size - most) > file.tell():
            self._jump(file, start)
        data, found = file.read(), os.fstat(file.fileno())
        self._seam = (self._seam + data[-_SEAM:])[-_SEAM:]
        self.written, self.position = found.st_mtime, Position(found.st_ino, file.tell())
        return data

    def _jump(self, file: BinaryIO, offset: int) -> None:
        file.seek(offset)
        self._seam, self._partial, self.jumped = b"", b"", True

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


class PlatformLog(Follower):
    """The platform's own log, in which no user can write."""

    def lines(self) -> list[Line]:
        """Text that does not start like a line belongs to the one before."""
        entries: list[tuple[float, list[str]]] = []
        for text in self.read():
            with suppress(ValueError):
                if line := parse_line(text, self.written):
                    entries.append((line.time, [line.message]))
                elif entries:
                    entries[-1][1].append(text)
        if not entries:
            return []
        # The lines name no time zone, and one hour comes twice when summer time ends. The file's own time tells.
        error = round((entries[-1][0] - self.written) / _ZONE_STEP) * _ZONE_STEP
        return [Line(time - error, "\n".join(texts)) for time, texts in entries]


class ControllerLog(Follower):
    """slurmctld's log, in which any user can write whole lines.

    Slurm logs a job's name with its newlines, so the lines after one of its messages may be part of
    it. A line is believed only if every message since the log was last quiet was harmless.
    """

    def __init__(self, path: Path, start: Position | None = None) -> None:
        super().__init__(path, start)
        self._believing = start is not None

    @property
    def believed_position(self) -> Position:
        return self.position if self._believing and self.position else Position()

    def lines(self) -> tuple[str, list[Line]]:
        """All that is new, which may only wake the loop, and the lines that can be believed."""
        began, texts, messages = time.time(), self.read(), list[list[str]]()
        self._believing &= not self.jumped
        for text in texts:
            if not self._believing:
                break
            stamped = _STAMPED.match(text)
            if stamped and _HARMLESS.match(stamped[1]):
                messages.append([stamped[1]])
            elif not stamped and messages and REASON_SET.match(messages[-1][0]):
                messages[-1].append(text)
            else:
                self._believing = False
        if self.position and began - self.written >= QUIET:
            self._believing = True
        return "\n".join(texts), [Line(self.written, "\n".join(message)) for message in messages]
