"""A real systemd in a sandbox whose root may be changed. It starts nothing but what it is asked to."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lab.processes import Process
from lab.sandbox import Sandbox
from lab.wait import until

# It gets a control group of its own as its root, and cannot write to the kernel's settings or the machine's devices.
_OWN_GROUP = """rm -rf /usr/lib/systemd/system/*.wants /etc/systemd/system/*.wants /usr/lib/systemd/system-generators
mkdir /run/groups; mount -t cgroup2 none /run/groups; mkdir "/run/groups/$0"; echo $$ > "/run/groups/$0/cgroup.procs"
exec unshare --cgroup --mount --pid --fork --kill-child --mount-proc sh -ec "$1"
"""
_BOOT = """mount -t sysfs -o ro sysfs /sys; mount -t cgroup2 none /sys/fs/cgroup; mount --bind -o ro /proc/sys /proc/sys
mount -t tmpfs tmpfs /dev; mknod -m 666 /dev/null c 1 3; mknod -m 666 /dev/zero c 1 5; mknod -m 666 /dev/urandom c 1 9
mkdir /dev/pts /dev/shm; mount -t devpts -o newinstance devpts /dev/pts; ln -s pts/ptmx /dev/ptmx
ln -s /proc/self/fd /dev/fd; ln -s fd/0 /dev/stdin; mount --make-rshared /
exec env -i container=lab /usr/lib/systemd/systemd --unit=basic.target --log-target=null"""
_REMOVE_GROUP = 'find "/run/groups/$0" -depth -type d -delete'


@contextmanager
def booted(box: Sandbox) -> Iterator[Callable[..., str]]:
    """Yields a way to run a command beside it."""
    group = box.dir.name
    with Process([*box.enter, "sh", "-ec", _OWN_GROUP, group, _BOOT], {}) as process:

        def descendants(pid: str) -> list[str]:
            children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
            return [pid, *(one for child in children for one in descendants(child))]

        def systemd() -> list[str]:
            if process.popen.poll() is not None:
                raise RuntimeError(f"systemd has ended: {process.output()}")
            found = descendants(str(process.popen.pid))
            return [pid for pid in found if Path(f"/proc/{pid}/comm").read_text() == "systemd\n"]

        pid = until(systemd, "systemd")[0]
        enter = [
            "nsenter",
            f"--target={pid}",
            "--all",
            "--root",
            "--wd",
            "env",
            "-i",
            "PATH=/usr/local/bin:/usr/bin:/usr/sbin",
        ]

        def run(*argv: str, check: bool = True) -> str:
            with Process([*enter, *argv], {}) as command:
                if command.popen.wait(900) and check:
                    raise RuntimeError(f"{argv} failed: {command.output()}")
                return command.output()

        try:
            until(
                lambda: run("systemctl", "is-active", "basic.target", check=False) == "active\n", "the boot"
            )
            yield run
        finally:
            os.kill(int(pid), 9)
            process.popen.wait(120)
            box.run("sh", "-c", _REMOVE_GROUP, group, check=False)
