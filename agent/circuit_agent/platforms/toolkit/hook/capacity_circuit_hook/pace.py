"""Google's rate limits belong to the whole project. When one is met, every script on the controller slows down.

For a pause nothing of that kind is sent. Then one call goes, and if that is refused too the pause doubles.
"""

from __future__ import annotations

import fcntl
import json
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

# In seconds. Most limits are counted by the minute.
FIRST_PAUSE, LONGEST_PAUSE = 1, 20
REMEMBERED = 90  # A limit that is met again this soon goes on from its last pause.

# Google counts these apart, and a limit on one must not hide the answers to launches that have been sent.
LAUNCHES, LISTS_OF_OPERATIONS, OTHER_CALLS = KINDS = ("launches", "operations", "others")


@dataclass(frozen=True)
class Pause:
    refused: float = 0  # When Google last said that the limit was met.
    seconds: float = 0
    until: float = 0  # Nothing, once a call has been accepted since.
    format: int = 1


class Pace:
    """Of one kind of call."""

    def __init__(self) -> None:
        self._pause, self._lock = Pause(), threading.Lock()

    def paused(self, now: float) -> bool:
        pause = self._read()
        return bool(pause.until) and 0 <= now - pause.refused < REMEMBERED

    def may_send(self, now: float) -> bool:
        if not self.paused(now):
            return True
        with self._alone():
            pause = self._read()
            if now < pause.until:
                return False
            if pause.until:  # The rest wait for this one's answer.
                self._write(replace(pause, until=now + pause.seconds))
            return True

    def refused(self, sent: float, now: float) -> None:
        with self._alone():
            pause = self._read()
            if sent < pause.refused <= now:
                return  # It was on its way when the pause began.
            again = 0 <= now - pause.refused < REMEMBERED and pause.seconds
            seconds = min(LONGEST_PAUSE, 2 * pause.seconds) if again else FIRST_PAUSE
            self._write(Pause(now, seconds, now + seconds))

    def accepted(self, sent: float) -> None:
        if self.paused(sent):
            with self._alone():
                pause = self._read()
                if pause.refused <= sent:
                    self._write(replace(pause, until=0))

    def _read(self) -> Pause:
        return self._pause

    def _write(self, pause: Pause) -> None:
        self._pause = pause

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._lock:
            yield


class SharedPace(Pace):
    """It is kept in a file beside the agent's socket. A script that cannot use that keeps a pace of its own."""

    def __init__(self, socket_path: str, kind: str) -> None:
        super().__init__()
        self._path = Path(socket_path).with_name(f"pause-of-{kind}")
        self._unwritable = False

    def _read(self) -> Pause:
        if not self._unwritable:
            with suppress(OSError, TypeError, ValueError):
                return Pause(**json.loads(self._path.read_text()))
        return super()._read()

    def _write(self, pause: Pause) -> None:
        super()._write(pause)
        new = self._path.with_suffix(f".{os.getpid()}")
        try:
            new.write_text(json.dumps(vars(pause)))
            new.replace(self._path)
        except OSError:
            self._unwritable = True

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with super()._alone(), ExitStack() as stack:
            with suppress(OSError):
                folder = os.open(self._path.parent, os.O_RDONLY)
                stack.callback(os.close, folder)
                fcntl.flock(folder, fcntl.LOCK_EX)
            yield
