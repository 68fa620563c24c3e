"""A stand-in for Cluster Toolkit's resume, suspend and sync scripts. A VM is a real slurmd."""

import os
import re
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby

from capacity_circuit.hostlist import expand, fold, ordered
from lab.compute import Compute
from lab.sandbox import Sandbox

JOB_DELAY = 90  # The later generation's, which is from 60 to 120 s.


class Toolkit:
    def __init__(
        self, box: Sandbox, compute: Compute, project: str, zone: Callable[[str], str], later: bool
    ) -> None:
        self.box, self.compute, self.project, self.zone, self.later = box, compute, project, zone, later
        self.syncs = 0
        self.writes_log, self.paused = True, False
        self._vms: set[str] = set()
        self._stopped = threading.Event()
        # slurmctld's scripts only pass their nodes out to this process.
        pipe = box.dir / "power.pipe"
        os.mkfifo(pipe)
        pipe.chmod(0o666)
        self._pipe = os.open(pipe, os.O_RDWR)
        for verb in ("resume", "suspend"):
            box.script(verb, f'echo "{verb} $1" > {pipe}')

    def start(self, sync_every: float | None) -> None:
        self._spawn(self._listen)
        if sync_every:
            self._spawn(self._keep_syncing, sync_every)

    def stop(self) -> None:
        self._stopped.set()
        os.write(self._pipe, b"stop now\n")

    def _spawn(self, work: Callable[..., None], *args: object) -> None:
        def guarded() -> None:
            try:
                work(*args)
            except (RuntimeError, OSError):
                if not self._stopped.is_set():
                    raise

        threading.Thread(target=guarded, daemon=True).start()

    def _listen(self) -> None:
        with os.fdopen(self._pipe) as pipe:
            for line in pipe:
                verb, hostlist = line.split()
                if verb == "stop":
                    return
                for _, nodes in groupby(sorted(expand(hostlist)), lambda node: node.rpartition("-")[0]):
                    self._spawn(self._resume if verb == "resume" else self._suspend, ordered(nodes))

    def _resume(self, nodes: list[str]) -> None:
        jobs = self.box.run(
            "squeue", "-h", "-r", "-t", "CF", "-w", fold(nodes), "-o", "%i", check=False
        ).split()
        created, error = self.compute.bulk_insert(
            self.project, self.zone(nodes[0]), nodes, least=len(nodes) if self.later else 1
        )
        if error:
            (self._fail_later if self.later else self._fail)(fold(set(nodes) - set(created)), jobs, error)
        else:
            self.log("INFO", f"created {len(nodes)} instances: nodes={fold(nodes)}")
        for node in created:
            if self.zone(node) not in self.compute.mute_zones:
                (self.box.dir / "spool" / node).mkdir(exist_ok=True)
                self._vms.add(node)
                self.box.run("slurmd", "-b", "-N", node)

    def _fail(self, hostlist: str, jobs: list[str], error: str) -> None:
        for job in jobs:
            self._update(f"jobid={job}", f"admincomment=GCP Error: {error}")
        self.log("ERROR", f"Marking nodes {hostlist} as DOWN, reason: GCP Error: {error}")
        self._update(f"nodename={hostlist}", "state=down", f"reason=GCP Error: {error}")

    def _fail_later(self, hostlist: str, jobs: list[str], error: str) -> None:
        label = "Capacity Exhausted" if re.search("POOL|RATE", error) else ""
        label = "Quota Exceeded" if "QUOTA" in error else label
        if label:
            self.log("ERROR", f"Resetting nodes {hostlist} to power_down. Reason: GCP Error: {error}")
            self._update(f"nodename={hostlist}", "state=down", "reason=Force clear booting state")
            self._update(f"nodename={hostlist}", "state=power_down")
        else:
            self.log("ERROR", f"Marking nodes {hostlist} as DOWN. Reason: GCP Error: {error}")
            self._update(f"nodename={hostlist}", "state=down", f"reason=GCP Error: {error}")
        time.sleep(2.5)  # It polls for PENDING. This long puts its delay just after the agent lifts Slurm's.
        for job in jobs:
            self._update(f"jobid={job}", f"starttime=now+{JOB_DELAY}")
            self._update(
                f"jobid={job}", f"admincomment=GCP {label or f'Error [{error.split()[0][:-1]}]'}: {error}"
            )

    def _suspend(self, nodes: list[str]) -> None:
        for node in nodes:
            pid_file = self.box.dir / "run" / f"{node}.pid"
            self.box.kill(pid_file)
            pid_file.unlink(missing_ok=True)
            shutil.rmtree(self.box.dir / "spool" / node, ignore_errors=True)
            self._vms.discard(node)
            self.compute.delete(node)

    def _keep_syncing(self, every: float) -> None:
        while not self._stopped.wait(every):
            with suppress(RuntimeError):
                if not self.paused:
                    self.sync()

    def sync(self) -> None:
        """What slurmsync does to a node with no VM, whatever its reason."""
        for line in self.box.run("sinfo", "-h", "-O", "NodeList:|,StateComplete:").splitlines():
            hostlist, state = line.split("|")
            flags, nodes = set(state.strip().split("+")), expand(hostlist) - self._vms
            if not nodes or "powering_up" in flags or "cloud" not in flags:
                continue
            if "powering_down" in flags or {"down", "powered_down"} <= flags:
                self._update(f"nodename={fold(nodes)}", "state=resume")
            elif "not_responding" in flags:
                self._update(f"nodename={fold(nodes)}", "state=power_down")
        self.syncs += 1

    def _update(self, *terms: str) -> None:
        self.box.run("scontrol", "update", *terms, check=False)

    def log(self, level: str, message: str, name: str = "resume.log") -> None:
        if self.writes_log:
            stamp = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S,%f}"[:-3]
            with (self.box.dir / "log" / name).open("a") as log:
                log.write(f"{stamp} {level}: {message}\n")
