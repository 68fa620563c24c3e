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
from capacity_circuit.events import Event
from circuit_agent.replay.reader import Reader

MAX_COMPLAINTS = 20


def from_file(name: str, warn: Callable[[str], None]) -> Iterator[Event]:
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
    if not reader.recognised and not reader.bad:
        raise Problem(f"{shown}: nothing recognisable, since it has no entries")
    if not reader.recognised:
        raise Problem(
            f"{shown}: nothing recognisable; expected UTF-8 text with log entries as JSON"
            " (gcloud logging read --format=json), an Operation, slurmctld.log or resume.log"
        )
