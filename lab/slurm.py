"""A real slurmctld, whose cloud nodes are real slurmds that come and go."""

import json
import re
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any, Self

from capacity_circuit.hostlist import expand, ordered
from lab import accounting
from lab.compute import Compute
from lab.layout import Layout
from lab.processes import Process
from lab.sandbox import Sandbox
from lab.toolkit.controller import Toolkit
from lab.wait import until

_TOOLS = ("scontrol", "sinfo", "squeue", "sbatch", "srun", "salloc", "scancel", "sdiag", "sacct")


class Cluster:
    def __init__(self, layout: Layout, compute: Compute) -> None:
        self.layout, self.compute = layout, compute
        hosts = [node for nodeset in layout.sizes for node in ordered(expand(layout.hostlist(nodeset)))[:200]]
        self.box = Sandbox(
            layout.suite,
            [*hosts, *layout.hosts],
            {"SLURM_CONF": "{dir}/slurm.conf", "SLURM_TIME_FORMAT": "%s"},
            _TOOLS,
            layout.root_changes,
        )
        self.dir, self.run = self.box.dir, self.box.run
        for folder in ("slurm-state", "run", "log", "spool"):
            (self.dir / folder).mkdir()
            (self.dir / folder).chmod(0o777)
        for name, text in {**layout.files, "slurm.conf": self._conf()}.items():
            (self.dir / name).write_text(text)
        if layout.suite != "bookworm":
            (self.dir / "cgroup.conf").write_text("CgroupPlugin=disabled\n")
        self.toolkit = Toolkit(self.box, compute, layout)
        self.state_dir = self.dir / "agent-state"
        if layout.hook:
            self.toolkit.write_hook(self.state_dir)
        self._running = ExitStack()

    def __enter__(self) -> Self:
        try:
            self.run("mungekey", "--create", "--keyfile=munge.key")
            files = (
                "--key-file=munge.key",
                "--pid-file=run/munge.pid",
                "--log-file=log/munge.log",
                "--seed-file=seed",
            )
            self.run(
                "munged",
                "--force",
                f"--socket={self.dir}/munge.socket",
                *(f.replace("=", f"={self.dir}/") for f in files),
            )
            if self.layout.accounting:
                accounting.start(self.box, self.layout.name)
            self._running.enter_context(self.toolkit.running())
            self.start_controller()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()
        self.box.close()

    def _conf(self) -> str:
        user = self.run("id", "-nu", str(self.layout.user)).strip()
        return "\n".join([*self.layout.slurm_conf(str(self.dir), user), ""])

    def start_controller(self) -> None:
        self.run("slurmctld")
        try:
            until(
                lambda: " is UP" in self.run("timeout", "3", "scontrol", "ping", check=False), "slurmctld", 90
            )
        except TimeoutError as error:
            raise TimeoutError(f"{error}:\n{self.log()[-2000:]}") from None

    def signal_controller(self, signal: str) -> None:
        self.box.kill(self.dir / "run/slurmctld.pid", signal)

    def stop_controller(self) -> None:
        pid = (self.dir / "run/slurmctld.pid").read_text().strip()
        self.signal_controller("TERM")
        until(
            lambda: "slurmctld" not in self.run("cat", f"/proc/{pid}/cmdline", check=False),
            "slurmctld to stop",
        )

    def log(self) -> str:
        with suppress(FileNotFoundError):
            return (self.dir / "log/slurmctld.log").read_text(errors="replace")
        return ""

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.run("scontrol", "-V"))[:2]))

    def starts(self) -> int:
        """How often slurmctld has started or been reconfigured."""
        return len(re.findall(r"Running as primary controller|reconfigure_slurm: completed", self.log()))

    def config(self, settings: str = "", nodesets: Mapping[str, Mapping[str, Any]] | None = None) -> str:
        """A config that spells out this cluster's nodesets. `nodesets` adds keys to some."""
        layout = self.layout
        lines = [f'cluster = "{layout.name}"', f'state_dir = "{self.state_dir}"']
        if layout.hook:  # Without this, the agent does not answer the hook.
            lines.append(f'toolkit_config = "{self.toolkit.config}"')
        lines.append(settings)
        for name in layout.sizes:
            keys: dict[str, Any] = {
                "nodes": layout.hostlist(name),
                "machine_type": self.compute.machine_type,
                "zones": layout.zones(name),
            }
            keys |= {"placement": layout.placement, **(nodesets or {}).get(name, {})}
            lines += [f"[nodesets.{name}]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items())]
        return "\n".join([*lines, ""])

    def toolkit_config(self, more: str = "") -> str:
        """A config that follows the Toolkit's, as `init` writes."""
        lines = [f'cluster = "{self.layout.name}"', f'state_dir = "{self.state_dir}"']
        return "\n".join([*lines, f'toolkit_config = "{self.toolkit.config}"', more, ""])

    # What follows reads Slurm with none of the product's parsers, so that it can check them.

    def submit(self, *options: str, run: str = "sleep 600") -> str:
        return self.run("sbatch", "--parsable", "--output=/dev/null", f"--wrap={run}", *options).strip()

    def spawn(self, *argv: str) -> Process:
        """An interactive command, such as srun."""
        return Process([self.box.bin / argv[0], *argv[1:]], {})

    def job(self, job: str) -> dict[str, str]:
        return _fields(self.run("scontrol", "-o", "show", "job", job))

    def allocated(self, job: str) -> set[str]:
        """The nodes that a job holds, or held when it completed."""
        found = self.job(job)
        holding = found["JobState"] in ("CONFIGURING", "RUNNING", "COMPLETED")
        return set(expand(found["NodeList"])) if holding else set()

    def state(self, node: str) -> set[str]:
        return set(_fields(self.run("scontrol", "-o", "show", "node", node))["State"].split("+"))

    def reason(self, node: str) -> str:
        text = self.run("sinfo", "-h", "-n", node, "-o", "%E")[:-1]
        return "" if text == "none" else text

    def update(self, nodes: str, *settings: str) -> None:
        self.run("scontrol", "update", f"nodename={nodes}", *settings)

    def reserved(self) -> set[str]:
        lists = re.findall(r"(?m)^ +Nodes=(\S+)", self.run("scontrol", "show", "reservations"))
        return {node for hostlist in lists for node in expand(hostlist)}


def _fields(text: str) -> dict[str, str]:
    return dict(reversed(re.findall(r"(?<!\S)([\w/:]+)=(\S*)", text)))
