"""The socket on which the hook asks the agent. It has a thread of its own, so that no launch waits for a pass."""

import errno
import json
import logging
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import apsw

from capacity_circuit.errors import Problem
from circuit_agent.base.files import for_the_agent, write_whole
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.asking import holders_path
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import Holders
from circuit_agent.platforms.toolkit.hook.installing import socket_path
from circuit_agent.slurm.launches.dispatch import Dispatcher
from circuit_agent.slurm.launches.wire import STALE, reply_to

log = logging.getLogger(__name__)

MAX_MESSAGE = 64_000_000  # Bytes.


class Server:
    def __init__(self, path: Path) -> None:
        self.problem = ""
        self._listener = socket.socket(socket.AF_UNIX)
        self._thread: threading.Thread | None = None
        try:
            path.unlink(missing_ok=True)
            self._listener.bind(str(path))
            for_the_agent(path)
            self._listener.listen(1024)
        except OSError as error:
            self.problem = f"the hook cannot reach the agent at {path}: {error.strerror or error}"

    def serve(self, dispatcher: Dispatcher) -> None:
        """Until the first call, the hook's messages queue."""
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, args=(dispatcher,), daemon=True)
            self._thread.start()

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        if self._thread:
            self._thread.join()
        self._listener.close()

    def _serve(self, dispatcher: Dispatcher) -> None:
        while True:
            try:
                hook, _ = self._listener.accept()
            except OSError as error:
                if error.errno in (errno.EINVAL, errno.EBADF):  # It has been closed.
                    return
                time.sleep(0.1)  # Out of descriptors, most likely.
                continue
            with hook, suppress(OSError):  # With no reply, the hook leaves the launch to the Toolkit.
                hook.settimeout(STALE)
                with hook.makefile("rb") as stream:
                    hook.sendall(self._reply(dispatcher, stream.readline(MAX_MESSAGE)))

    def _reply(self, dispatcher: Dispatcher, line: bytes) -> bytes:
        if not line:  # The script was killed, or gave up, before it wrote.
            return b""
        try:
            with dispatcher.ledger.lock:
                reply = reply_to(line, dispatcher, time.time())
                with suppress(apsw.Error):  # The pass says so. A full disk must not stop launches.
                    dispatcher.ledger.save()
        except Exception as error:  # Whatever it was, the next launch has to be answered.
            self.problem = f"a bug in answering the hook: {error!r}"
            log.exception("%s", self.problem)
            return b""
        self.problem = ""
        return reply


def write_holders(state_dir: Path, holders: Holders) -> None:
    path = holders_path(str(socket_path(state_dir)))
    try:
        if holders.nodes:
            write_whole(path, json.dumps(vars(holders)).encode(), 0o600)
        else:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise Problem(f"cannot write {path}: {error.strerror}") from None
