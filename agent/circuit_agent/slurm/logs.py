"""Following log files through rotation and truncation, and reasons that run over several lines."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from capacity_circuit.loglines import REASON_SET, Line, parse_line

BACKLOG = 1_000_000  # Bytes read at the start, for what happened while the agent was away.
MAX_READ = 8_000_000  # Further behind than this, the follower skips ahead.
_SEAM = 64


class Follower:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: BinaryIO | None = None
        self._seam = b""  # The last bytes read. If they are no longer there, the file was truncated.
        self._partial = b""

    @property
    def following(self) -> bool:
        return self._file is not None

    def read(self) -> list[Line]:
        """The new lines. Text that does not start like a line belongs to the one before."""
        lines: list[Line] = []
        *whole, self._partial = (self._partial + self._new_bytes()).split(b"\n")
        self._partial = self._partial[:BACKLOG]
        for raw in whole:
            text = raw.decode(errors="replace")
            with suppress(ValueError):
                if line := parse_line(text):
                    lines.append(line)
                elif lines:
                    lines[-1] = lines[-1]._replace(message=f"{lines[-1].message}\n{text}")
        return lines

    def _new_bytes(self) -> bytes:
        data = b""
        with suppress(OSError):  # A missing or unreadable log only makes the agent poll.
            if self._file:
                data = self._rest(self._file, MAX_READ)
                if os.path.samestat(os.fstat(self._file.fileno()), self.path.stat()):
                    return data
                self.close()
            self._file, self._seam = self.path.open("rb", buffering=0), b""
            data += self._rest(self._file, BACKLOG)
        return data

    def _rest(self, file: BinaryIO, most: int) -> bytes:
        if os.pread(file.fileno(), len(self._seam), file.tell() - len(self._seam)) != self._seam:
            file.seek(0)
            self._seam = self._partial = b""
        start = os.fstat(file.fileno()).st_size - most
        if start > file.tell():
            file.seek(start)
            self._seam = self._partial = b""
        data = file.read()
        self._seam = (self._seam + data[-_SEAM:])[-_SEAM:]
        return data

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


def genuine(lines: Sequence[Line], known: Iterable[str]) -> list[Line]:
    """Slurm logs a reason as it is, so one with a newline can imitate a line. Rejoin any of the known ones."""
    reasons = {reason for reason in known if "\n" in reason} if lines else set()
    kept: list[Line] = []
    whole = ""
    for line in lines:
        start = line.message.partition("\n")[0]
        if any(rest.endswith(f" {start}") for rest in whole.split("\n")[1:]):
            continue
        written = REASON_SET.match(line.message) if reasons else None
        whole = next((one for one in reasons if written and one.startswith(written[2] + "\n")), "")
        if written and whole:
            line = line._replace(message=line.message[: written.start(2)] + whole)
        kept.append(line)
    return kept
