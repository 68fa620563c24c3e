"""Running the scripts as a Toolkit controller does. A VM is a real slurmd."""

import compileall
import json
import os
import shutil
import subprocess
import sys
import threading
import time
import venv
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from circuit_agent.base.files import write_whole
from circuit_agent.platforms.toolkit.hook import installing
from lab import forks
from lab.compute import Compute
from lab.http import serving
from lab.layout import Layout
from lab.processes import OFFLINE
from lab.sandbox import Sandbox
from lab.toolkit import checkout, config_yaml
from lab.toolkit.api import Api
from lab.toolkit.client import PORT

_ROOT = Path(__file__).parents[2]
_FIRMWARE = 5  # Seconds from a VM's creation to the start of its kernel.
# slurmctld's programs only pass their work out of the Debian root, which has no Python of ours.
_RELAY = """data=-; [ -f "$SLURM_RESUME_FILE" ] && data=$(mktemp -p {home}) && cp "$SLURM_RESUME_FILE" "$data"
echo "{script} $1 $data" > {home}/pipe"""
# No process may see another die, so a script's children are stopped first. The script itself must not be: its
# parent, nsenter, would stop too and never reap it, and the sandbox could not end.
# One that was forked shows the server's environment, so it is known by its name.
_KILL = """for one in $(grep -lsa -e "$0" -e '^resume.py$' /proc/[0-9]*/{environ,comm} | cut -d/ -f3 | sort -u); do
  if grep -qx 'PPid:.0' /proc/$one/status; then scripts+=" $one"; else children+=" $one"; fi
done
kill -STOP $children; kill -KILL $scripts $children"""


class Toolkit:
    def __init__(self, box: Sandbox, compute: Compute, layout: Layout) -> None:
        self.box, self.layout, self.home = box, layout, box.dir / "toolkit"
        self.later = checkout.IS_LATER if layout.later_toolkit is None else layout.later_toolkit
        # A test that is about the other generation, or about a Slurm too old for either, gets the imitation.
        self.real = (
            checkout.SCRIPTS is not None and self.later == checkout.IS_LATER and layout.suite != "bookworm"
        )
        self.syncs = 0
        self.resume_program: list[str] = []  # To run in place of resume.py.
        self.called_at: dict[str, float] = {}  # By hostlist, when Slurm last ran a program for it.
        self.api = Api(compute, layout, self._boot, self._halt)
        self._stopped = threading.Event()
        shutil.copytree(box.bin, self.home / "bin")
        self.home.chmod(0o777)
        logs = box.dir / "log" if layout.toolkit_log else self.home
        self.config = self._write_config("config.yaml", self.home / "bin", logs)
        os.mkfifo(self.home / "pipe")
        (self.home / "pipe").chmod(0o666)
        self._pipe = os.open(self.home / "pipe", os.O_RDWR)
        box.script("toolkit/bin/sudo", f'echo "$*" >> {self.home}/sudo.log')  # Restarts are only counted.
        (box.dir / "slurm/scripts").mkdir(parents=True)
        for script in ("slurm/scripts/resume", "suspend"):
            box.script(script, _RELAY.format(home=self.home, script=Path(script).name))
        self._install_scripts()

    def _install_scripts(self) -> None:
        """Where a controller has them, beside the config. They have a Python of their own, as the hook needs."""
        venv.create(self.home / "python", symlinks=True)
        self.site_packages = next(self.home.glob("python/lib/*/site-packages"))
        libraries = next(
            (checkout.PYTHON.parents[1] if self.real else Path(sys.prefix)).glob("lib/*/site-packages")
        )
        (self.site_packages / "lab.pth").write_text(
            f"{_ROOT}\nimport site; site.addsitedir({str(libraries)!r})\n"
        )
        module, first = (
            ("real", str(checkout.SCRIPTS))
            if self.real
            else ("imitation", "later" if self.later else "earlier")
        )
        for script in ("resume", "suspend", "slurmsync"):
            lines = [
                f"#!{self.home}/python/bin/python",
                "import runpy, sys",
                f"sys.argv[1:1] = {[first, script]!r}",
            ]
            (path := self.home / f"{script}.py").write_text(
                "\n".join([*lines, f"runpy.run_module('lab.toolkit.{module}', run_name='__main__')\n"])
            )
            path.chmod(0o755)

    def write_hook(self, state_dir: Path) -> None:
        """The files that `hook install` leaves, without the three Pythons that it starts to check them."""
        installing.write_files(self.site_packages, state_dir)
        compileall.compile_dir(self.site_packages / installing.MODULE, quiet=1)

    def redeploy(self, nodeset: str, **settings: object) -> None:
        """As the sync does when the blueprint has changed."""
        config = json.loads(self.config.read_text())
        config["nodeset"][nodeset] |= settings
        write_whole(self.config, json.dumps(config).encode(), 0o644)

    def _write_config(self, name: str, bin_dir: Path, logs: Path) -> Path:
        path = self.home / name
        path.write_text(json.dumps(config_yaml.config(self.layout, self.home, bin_dir, logs)))
        return path

    @contextmanager
    def running(self) -> Iterator[None]:
        with serving(self.box.listen(PORT), self.api.answer):
            threading.Thread(target=self._listen, daemon=True).start()
            if self.layout.sync_every:
                self._note_topology()
                threading.Thread(target=self._keep_syncing, daemon=True).start()
            try:
                yield
            finally:
                self._stopped.set()
                os.write(self._pipe, b"stop - -\n")

    def _note_topology(self) -> None:
        """The real sync restarts slurmctld the first time that it runs. That time, it gets no Slurm."""
        if self.real:
            (self.home / "no-bin").mkdir()
            for name in ("scontrol", "sudo"):
                self.box.script(f"toolkit/no-bin/{name}", "true")
            config = self._write_config("first.yaml", self.home / "no-bin", self.home)
            self.run(
                "slurmsync",
                env={"SLURM_CONFIG_YAML": str(config), "PATH": f"{self.home}/no-bin:{os.defpath}"},
            )

    def command(self, script: str) -> list[str]:
        if script == "our sync":
            return [*self.box.beside, str(Path(sys.executable).with_name("capacity-circuit-sync"))]
        return [
            *self.box.beside,
            *(self.resume_program * (script == "resume") or [str(self.home / f"{script}.py")]),
        ]

    @property
    def env(self) -> dict[str, str]:
        return OFFLINE | {
            "PATH": f"{self.home}/bin:{os.defpath}",
            "SLURM_CONFIG_YAML": str(self.config),
            "CAPACITY_CIRCUIT_CONFIG": str(self.box.dir / "config.toml"),
            "PYTHONDONTWRITEBYTECODE": "1",
            "LAB_JOB_DELAY": str(self.layout.job_delay),
            "LAB_HAD_SPOT": "1" * any(one.shape.spot for one in self.api.compute.launches),
        }

    def run(self, script: str, *arguments: str, env: Mapping[str, str] | None = None) -> None:
        env = self.env | dict(env or {})
        # Once the sandbox has ended, there is no such file, and nothing can start in it.
        with suppress(FileNotFoundError, ChildProcessError), (self.home / "output").open("a") as output:
            if self._is_imitated(script) and forks.can_start(env):
                forks.Forked(
                    [self.home / f"{script}.py", *arguments],
                    env,
                    output,
                    output,
                    namespaces=self.box.namespaces,
                    site_packages=self.site_packages,
                ).wait()
                return
            subprocess.run(
                [*self.command(script), *arguments],
                env=env,
                cwd=_ROOT,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                check=False,
            )

    def _is_imitated(self, script: str) -> bool:
        """Otherwise it needs another Python than the fork server's."""
        replaced = script == "our sync" or (script == "resume" and self.resume_program)
        return not (self.real or replaced)

    def kill_launches(self) -> None:
        """Every run of resume.py, as a restart of slurmctld's unit does. They are found in the sandbox's own processes."""
        self.box.run("bash", "-c", _KILL, "SLURM_RESUME_FILE=", check=False)

    def running_now(self) -> str:
        """The names and command lines of the sandbox's processes."""
        return self.box.run("sh", "-c", "cat /proc/[0-9]*/comm /proc/[0-9]*/cmdline", check=False)

    def restarts(self) -> int:
        log = self.home / "sudo.log"
        return log.read_text().count("systemctl restart slurmctld.service") if log.exists() else 0

    def resume_log(self) -> str:
        path = self.box.dir / "log/resume.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def output(self) -> str:
        return (self.home / "output").read_text(errors="replace") if (self.home / "output").exists() else ""

    def _listen(self) -> None:
        with os.fdopen(self._pipe) as pipe:
            for script, hostlist, data in map(str.split, pipe):
                if script == "stop":
                    return
                self.called_at[hostlist] = time.time()
                env = {} if data == "-" else {"SLURM_RESUME_FILE": data}
                threading.Thread(
                    target=self.run, args=(script, hostlist), kwargs={"env": env}, daemon=True
                ).start()

    def _keep_syncing(self) -> None:
        while not self._stopped.wait(self.layout.sync_every):
            self.sync()

    def sync(self) -> None:
        self.run("slurmsync")
        self.syncs += 1

    def _boot(self, node: str, made: float) -> None:
        """Slurm ignores a VM whose kernel started before its node was last powered up, so slurmd gets its VM's uptime.

        Slurm counts in whole seconds, which is too coarse for a quick boot. There, -b has the kernel start with slurmd.
        """
        uptime = time.time() - made - _FIRMWARE
        offset = round(uptime - time.clock_gettime(time.CLOCK_BOOTTIME))
        slurmd = ("unshare", "--time", f"--boottime={offset}", "slurmd") if uptime > 1 else ("slurmd", "-b")
        self._while_running(lambda: (self.box.dir / "spool" / node).mkdir(exist_ok=True))
        self._while_running(lambda: self.box.run(*slurmd, "-N", node))

    def _halt(self, node: str) -> None:
        pid_file = self.box.dir / "run" / f"{node}.pid"
        self._while_running(lambda: self.box.kill(pid_file))
        pid_file.unlink(missing_ok=True)
        shutil.rmtree(self.box.dir / "spool" / node, ignore_errors=True)

    def _while_running(self, work: Callable[[], object]) -> None:
        try:
            work()
        except (RuntimeError, OSError):
            if not self._stopped.is_set():
                raise
