"""A Debian root with namespaces of its own: loopback only, and nothing outlives it."""

import ctypes
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lab.roots import root

# The first process reads our pipe. However we end, the pipe closes, and the kernel ends the rest.
_ENTER = """
set -e
if [ -n "$3" ]; then
  mkdir "$3/up" "$3/work"; mount -t overlay overlay -o "lowerdir=$1,upperdir=$3/up,workdir=$3/work" "$1"
fi
mount -t tmpfs tmpfs "$1/tmp"; mount -t tmpfs tmpfs "$1/run"; mount -t proc proc "$1/proc"
mount --rbind /dev "$1/dev"; mount --rbind /sys "$1/sys"
mkdir "$1$2"; mount --bind "$2" "$1$2"; mount --bind "$2/hosts" "$1/etc/hosts"
exec chroot "$1" /bin/bash -c '
  echo controller > /proc/sys/kernel/hostname
  ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo ready  # Name look-ups need two addresses.
  cat > /dev/null'
"""
NOBODY = 65534
DAEMON = 1  # Slurm 26.05 refuses nobody as a user's name.


class Sandbox:
    def __init__(
        self,
        suite: str,
        hosts: Iterable[str],
        env: Mapping[str, str],
        tools: Iterable[str],
        changes: str = "",
    ) -> None:
        """`env` may mention {dir}. Each of `tools` gets a wrapper in `bin` that runs it inside.

        With `changes`, an empty folder, what is written to the root goes there instead.
        """
        self.root = root(suite)
        self.dir = Path(tempfile.mkdtemp(prefix="circuit-lab-", dir="/tmp"))
        self.dir.chmod(0o1777)
        (self.dir / "hosts").write_text(
            "".join(f"127.0.0.1 {name}\n" for name in ("localhost", "controller", *hosts))
        )
        namespaces = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child"]
        self._first = subprocess.Popen(
            [*namespaces, "sh", "-c", _ENTER, "sh", self.root, self.dir, changes],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        if not self._first.stdout or self._first.stdout.readline() != b"ready\n":
            raise RuntimeError("the lab's namespaces could not be set up")
        pid = Path(f"/proc/{self._first.pid}/task/{self._first.pid}/children").read_text().strip()
        settings = [f"{key}={value.format(dir=self.dir)}" for key, value in env.items()]
        inside = [
            "env",
            f"--chdir={self.dir}",
            "PATH=/usr/bin:/usr/sbin",
            "TZ=UTC",
            "LC_ALL=C.UTF-8",
            *settings,
        ]
        self.enter = ["nsenter", f"--target={pid}", "--net", "--mount", "--uts", "--pid", "--root", *inside]
        # Runs a program of this machine's with the sandbox's network. It ends with the sandbox.
        self.beside = ["nsenter", f"--target={pid}", "--net", "--pid"]
        self.namespaces = Path(f"/proc/{pid}/ns")
        self.bin = self.dir / "bin"
        self.bin.mkdir()
        for tool in tools:  # LC_ALL spares nsenter and env loading a locale, for each of a great many calls.
            self.script(f"bin/{tool}", f'LC_ALL=C exec {shlex.join(self.enter)} {tool} "$@"')

    def script(self, name: str, text: str) -> Path:
        path = self.dir / name
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
        return path

    def listen(self, port: int) -> socket.socket:
        """A socket on the sandbox's loopback. Only the thread that makes it has to be in there."""

        def make() -> socket.socket:
            with (self.namespaces / "net").open() as network:
                if ctypes.CDLL(None).setns(network.fileno(), 0):
                    raise RuntimeError("the sandbox's network could not be entered")
            return socket.create_server(("127.0.0.1", port))

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()

    def run(self, *argv: str, user: int = 0, check: bool = True, timeout: float = 120) -> str:
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"] if user else []
        # Files, not pipes: a daemon that keeps them open must not keep us waiting.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
            command = [*self.enter, *become, *argv]
            done = subprocess.run(
                command,
                env=os.environ | {"LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=errors,
                timeout=timeout,
                check=False,
            )
            said, complaint = (
                os.pread(file.fileno(), 10**9, 0).decode(errors="replace") for file in (out, errors)
            )
        if check and done.returncode:
            raise RuntimeError(f"{shlex.join(argv)[:300]} failed: {complaint or said}")
        return said

    def kill(self, pid_file: Path, signal: str = "KILL") -> None:
        """Signal a daemon of this sandbox, by the id that it has inside."""
        if pid_file.exists() and (pid := pid_file.read_text().strip()):
            self.run("bash", "-c", 'kill -s "$0" "$1"', signal, pid, check=False)

    def close(self) -> None:
        self._first.communicate()
        shutil.rmtree(self.dir, ignore_errors=True)


def as_user(user: int) -> list[str]:
    """A prefix that runs a program of this machine's as an ordinary user.

    It keeps the capabilities to enter a sandbox and to read the checkout. It can write only what
    that user can, and Slurm sees that user.
    """
    kept = "+sys_admin,+sys_chroot,+sys_ptrace,+dac_read_search"
    ids = [f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    return ["setpriv", *ids, f"--inh-caps={kept}", f"--ambient-caps={kept}"] if user else []
