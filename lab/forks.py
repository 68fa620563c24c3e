"""Starting Python programs through `lab.fork_server`, where one is running. Only the tests run one."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from lab.fork_server import Request

VARIABLE = "CAPACITY_CIRCUIT_LAB_FORK_SERVER"  # Its socket.


@contextmanager
def serving() -> Iterator[None]:
    """Runs a server for this process, and for those that it starts."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(f"{folder}/socket")
            listener.listen(1024)
            server = subprocess.Popen(
                [
                    "setpriv",
                    "--pdeathsig=KILL",
                    sys.executable,
                    "-m",
                    "lab.fork_server",
                    str(listener.fileno()),
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                cwd=Path(__file__).parents[1],
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        os.environ[VARIABLE] = f"{folder}/socket"
        try:
            yield
        finally:
            del os.environ[VARIABLE]
            server.kill()
            server.wait()


def can_start(env: Mapping[str, str]) -> bool:
    """`env` has a program's own variables. With PYTHONPATH, it wants other code than the server has imported."""
    return VARIABLE in os.environ and "PYTHONPATH" not in env


class Forked:
    """As much of Popen as the lab uses. The program leads a session of its own, and has no standard input."""

    def __init__(
        self,
        argv: Sequence[str | Path],
        env: Mapping[str, str],
        stdout: IO[Any],
        stderr: IO[Any],
        *,
        namespaces: Path | None = None,
        site_packages: Path | None = None,
    ) -> None:
        """`argv` begins with a Python script, or with this Python."""
        self.args = [str(word) for word in argv]
        self.returncode: int | None = None
        words = self.args[1:] if self.args[0] == sys.executable else self.args
        request = Request(words, dict(env), str(Path.cwd()), str(namespaces or ""), str(site_packages or ""))
        self._server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._server.connect(os.environ[VARIABLE])
        socket.send_fds(self._server, [json.dumps(request).encode()], [stdout.fileno(), stderr.fileno()])
        self.pid = self._answer()
        if self.pid < 0:
            self._server.close()
            raise ChildProcessError(f"{self.args[0]} could not be started: {os.strerror(-self.pid)}")

    def _answer(self) -> int:
        if answer := self._server.recv(100):
            return int(answer)
        raise RuntimeError("the fork server has ended")

    def poll(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)
        return None

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            answers = select.poll()
            answers.register(self._server, select.POLLIN)
            if not answers.poll(None if timeout is None else 1000 * timeout):
                raise subprocess.TimeoutExpired(self.args, timeout or 0)
            self.returncode = self._answer()
            self._server.close()
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


def run(
    argv: Sequence[str | Path], env: Mapping[str, str], timeout: float
) -> subprocess.CompletedProcess[str]:
    """Like subprocess.run, with the output captured as text."""
    with tempfile.TemporaryFile("a+") as stdout, tempfile.TemporaryFile("a+") as stderr:
        program = Forked(argv, env, stdout, stderr)
        try:
            code = program.wait(timeout)
        finally:
            program.kill()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(program.args, code, stdout.read(), stderr.read())
