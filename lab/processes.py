"""Programs of this machine's that a lab runs: they end when it does."""

import os
import random
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from lab import forks
from lab.wait import until

# Google's clients must not look for a metadata server, nor Terraform for an update.
OFFLINE = {"NO_GCE_CHECK": "true", "CHECKPOINT_DISABLE": "1", "TZ": "UTC"}


def free_port() -> int:
    """Below the ports that the kernel hands out, so that nothing takes it while a slow server starts."""
    while listening(port := random.SystemRandom().randrange(10_000, 32_000)):
        pass
    return port


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    def __init__(
        self,
        argv: Sequence[str | Path],
        env: Mapping[str, str],
        *,
        prefix: Sequence[str] = (),
        fork: bool = False,
    ) -> None:
        """With `fork`, it is a program of this Python's, which the fork server may start."""
        self._output = tempfile.TemporaryFile("ab+")  # noqa: SIM115
        self.popen: subprocess.Popen[bytes] | forks.Forked
        if fork and not prefix and forks.can_start(env):
            self.popen = forks.Forked(argv, {**os.environ, **OFFLINE, **env}, self._output, self._output)
            return
        self.popen = subprocess.Popen(
            [*prefix, "setpriv", "--pdeathsig=KILL", *argv],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            env={**os.environ, **OFFLINE, **env},
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._output.close()

    def output(self) -> str:
        return os.pread(self._output.fileno(), 10**9, 0).decode(errors="replace")

    def await_port(self, port: int) -> None:
        until(lambda: listening(port) or self.popen.poll() is not None, f"port {port}", 180)
        if self.popen.returncode is not None:
            raise RuntimeError(self.output())

    def await_output(self, text: str, timeout: float = 120) -> None:
        until(lambda: text in self.output(), f"{text!r} in the output", timeout)

    def stop(self) -> int:
        self.popen.terminate()
        return self.popen.wait(90)

    def kill(self) -> None:
        if self.popen.poll() is None:
            self.popen.kill()  # One that has only just been forked may not lead its group yet.
            with suppress(ProcessLookupError):
                os.killpg(self.popen.pid, 9)
            self.popen.wait()
