"""Reading one of the agent's SQLite files with no lock, since a user who held one could hold up the agent's writes."""

import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import apsw

T = TypeVar("T")
_TRIES = 100


def read_unlocked(path: Path, read: Callable[[apsw.Connection], T]) -> T:
    """It is read again if it has changed meanwhile, so `read` has to be quick."""
    for _ in range(_TRIES - 1):
        before = _untouched(path)
        try:
            found = _read(path, read)
        except (apsw.Error, UnicodeDecodeError):
            if before and before == _untouched(path):
                raise
        else:
            if before and before == _untouched(path):
                return found
        time.sleep(0.02)
    return _read(path, read)


def _read(path: Path, read: Callable[[apsw.Connection], T]) -> T:
    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    with closing(apsw.Connection(f"{path.absolute().as_uri()}?immutable=1", flags)) as db:
        return read(db)


def _untouched(path: Path) -> bytes:
    """The file's header, which counts its changes. Nothing, while one is being made."""
    with path.open("rb") as file:
        return b"" if path.with_name(f"{path.name}-journal").exists() else b"header " + file.read(100)
