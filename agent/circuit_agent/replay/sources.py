"""Reading a file, or standard input."""

import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import cast

from capacity_circuit.errors import Problem
from circuit_agent.replay.reader import Found, Reader

MAX_COMPLAINTS = 20
_WHAT_IS_READ = (
    "Give it resume.log or slurmctld.log as they are, or entries from"
    " `gcloud logging read --format=json`, in UTF-8"
)


class Empty(Problem):
    """A log that has just been rotated is, so that is a fault only if there is nothing else to read."""


def from_file(name: str, warn: Callable[[str], None]) -> Iterator[Found]:
    shown = "standard input" if name == "-" else name

    def complain(line: int, what: str) -> None:
        if reader.bad <= MAX_COMPLAINTS:
            warn(f"{shown}:{line}: {what}")

    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb") as stream:
            raw = io.BufferedReader(cast(io.RawIOBase, stream))
            data = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            reader = Reader(io.TextIOWrapper(data, encoding="utf-8-sig", errors="replace"), complain)
            yield from reader
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise Problem(f"{shown}: the gzip data is damaged ({error})") from None
    except OSError as error:
        raise Problem(f"{shown}: {error.strerror}") from None
    if reader.bad > MAX_COMPLAINTS:
        warn(f"{shown}: {reader.bad - MAX_COMPLAINTS:,} more bad lines")
    if reader.first_error and not reader.saw_failure:
        raise Problem(
            f"{shown}:{reader.first_error}: this names an error of Google's, but no failed launch could be read"
            f" from the file. {_WHAT_IS_READ}"
        )
    if not reader.recognised and not reader.bad:
        raise Empty(f"{shown}: nothing recognisable, since it has no entries")
    if not reader.recognised:
        raise Problem(f"{shown}: nothing recognisable. {_WHAT_IS_READ}")
