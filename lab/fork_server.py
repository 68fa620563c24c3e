"""Starts Python programs as copies of one process that has already imported what they need.

The tests start our command, the functions and the Toolkit's scripts thousands of times, and imports are
most of each run. `lab.forks` starts this server and talks to it. For each program there is one connection:
a request comes in, the program's id goes out, and later its exit code. If the connection closes first, the
program is killed.
"""

import atexit
import ctypes
import gc
import json
import os
import runpy
import selectors
import signal
import site
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, NoReturn

_LARGEST_REQUEST = 1_000_000
_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_libc = ctypes.CDLL(None, use_errno=True)


class Request(NamedTuple):
    argv: list[str]  # What would follow `python`: a script or `-m MODULE`, and its arguments.
    env: dict[str, str]
    cwd: str
    namespaces: str  # The /proc/PID/ns of a sandbox whose network and processes it joins, if any.
    site_packages: str  # A folder whose .pth files are read first, as the Python that has it would.


class Server:
    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self._events = selectors.DefaultSelector()
        self._events.register(listener, selectors.EVENT_READ, self._accept)
        self._running: dict[socket.socket, int] = {}  # By connection, its program's id.
        self._priority = os.getpriority(os.PRIO_PROCESS, 0)

    def serve(self) -> NoReturn:
        self._events.select()  # Many runs of pytest start no program, and should not pay for the imports.
        with suppress(PermissionError):  # Every test waits for this one process.
            os.nice(-10)
        import_module("lab.preload").everything()
        gc.freeze()  # Or each program would copy all our memory, by collecting garbage in it.
        while True:
            key, _ = self._events.select()[0]  # Handling one event can make another stale.
            key.data()

    def _accept(self) -> None:
        client, _ = self._listener.accept()
        self._events.register(client, selectors.EVENT_READ, partial(self._read, client))

    def _read(self, client: socket.socket) -> None:
        try:
            message, streams, _, _ = socket.recv_fds(client, _LARGEST_REQUEST, 2)
        except ConnectionError:
            message, streams = b"", []
        if message:
            self._start(client, Request(*json.loads(message)), streams)
            return
        if pid := self._running.pop(client, None):
            os.kill(pid, signal.SIGKILL)  # One that has only just been forked may not lead its group yet.
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
        self._events.unregister(client)
        client.close()

    def _start(self, client: socket.socket, request: Request, streams: list[int]) -> None:
        try:
            pid = _fork_into(request.namespaces)
        except OSError as error:  # Its sandbox has ended.
            _answer(client, -(error.errno or 1))
        else:
            if pid == 0:
                self._become(request, streams)
            self._running[client] = pid
            ended = os.pidfd_open(pid)
            self._events.register(ended, selectors.EVENT_READ, partial(self._reap, client, pid, ended))
            _answer(client, pid)
        for stream in streams:
            os.close(stream)

    def _reap(self, client: socket.socket, pid: int, ended: int) -> None:
        self._events.unregister(ended)
        os.close(ended)
        self._running.pop(client, None)
        _answer(client, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))

    def _become(self, request: Request, streams: list[int]) -> NoReturn:
        """In the copy. Whatever happens, it must not go back to serving."""
        code = 1
        try:
            os.setsid()
            os.setpriority(os.PRIO_PROCESS, 0, self._priority)
            _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            for number, stream in enumerate(streams, 1):
                os.dup2(stream, number)
            # The objects that own these stay alive until the end, so none closes a number that has been reused.
            os.closerange(3, os.sysconf("SC_OPEN_MAX"))
            _take_on(request)
            code = _run(request.argv)
            _finish()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)


def _answer(client: socket.socket, number: int) -> None:
    with suppress(OSError):  # It has gone.
        client.send(str(number).encode())


def _enter(namespace: str) -> None:
    with Path(namespace).open() as file:
        if _libc.setns(file.fileno(), 0):
            raise OSError(ctypes.get_errno(), f"cannot enter {namespace}")


def _fork_into(namespaces: str) -> int:
    """A process cannot move to another namespace of processes. It can only have its children start there."""
    if not namespaces:
        return os.fork()
    _enter(f"{namespaces}/pid")
    pid = None
    try:
        pid = os.fork()
        return pid
    finally:
        if pid != 0:
            _enter("/proc/self/ns/pid")


def _take_on(request: Request) -> None:
    """What a new Python would have been given, or would have done before running the program."""
    if request.namespaces:
        _enter(f"{request.namespaces}/net")
    os.chdir(request.cwd)
    os.environ.clear()
    os.environ.update(request.env)
    time.tzset()
    sys.dont_write_bytecode = bool(request.env.get("PYTHONDONTWRITEBYTECODE"))
    sys.stdout = open(1, "w", 1 if request.env.get("PYTHONUNBUFFERED") else -1, closefd=False)  # noqa: SIM115
    sys.orig_argv = [sys.executable, *request.argv]
    sys.argv = request.argv[1:] if request.argv[0] == "-m" else list(request.argv)
    _libc.prctl(_PR_SET_NAME, Path(sys.argv[0]).name.encode())
    if request.site_packages:
        site.addsitedir(request.site_packages)


def _run(argv: list[str]) -> int:
    try:
        if argv[0] == "-m":
            runpy.run_module(argv[1], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(argv[0], run_name="__main__")
    except SystemExit as end:
        if end.code is None or isinstance(end.code, int):
            return end.code or 0
        print(end.code, file=sys.stderr)
        return 1
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def _finish() -> None:
    """What Python does at exit, except for taking apart every module, which is slow."""
    vars(threading)["_shutdown"]()
    atexit._run_exitfuncs()
    gc.collect()
    sys.stdout.flush()
    sys.stderr.flush()


if __name__ == "__main__":
    Server(socket.socket(fileno=int(sys.argv[1]))).serve()
