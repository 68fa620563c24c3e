"""Running Cluster Toolkit's unchanged scripts, so that Slurm does not hear of their failures.

Each run gets a copy of config.yaml. That says what to launch, and names a folder of ours both for the
script's log and for its scontrol.
"""

import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from capacity_circuit.hostlist import expand, fold
from circuit_agent.base.merge import merged
from circuit_agent.resume.record import Arguments, Outcome, nodes_named

Json = dict[str, Any]

# The later Toolkit polls for ten seconds to see the requeue that it has asked for, so it is shown one.
_SCONTROL = """#!/bin/sh
here=${0%/*}
printf '%s\\0' $# "$@" >>"$here/calls"
case "$1 $2" in
  update* | notify*) ;;
  "show job") "$here/real" "$@" | sed s/JobState=CONFIGURING/JobState=PENDING/ ;;
  *) exec "$here/real" "$@" ;;
esac
"""
_LINE_START = re.compile(r"(?m)^\d{4}-\S+ \S+ [A-Z]+: ")
_NO_VM = "No instances to delete"


class Scripts:
    def __init__(self, config_path: Path, resume_data: Json | None = None) -> None:
        """`resume_data` is what Slurm wrote in SLURM_RESUME_FILE."""
        self.config_path, self.resume_data = config_path, resume_data or {}
        self._running: dict[Path, tuple[subprocess.Popen[bytes], str]] = {}

    @cached_property
    def config(self) -> Json:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        return dict(yaml.load(self.config_path.read_bytes(), loader))

    @property
    def bin_dir(self) -> Path:
        return Path(self.config.get("slurm_bin_dir") or "/usr/local/bin")

    def launch(
        self, run: Path, nodes: Collection[str], changes: Mapping[str, Json], label: str, lock: int | None
    ) -> None:
        """`changes` are by nodeset."""
        self._start(run, ["resume.py", fold(nodes)], nodes, {"nodeset": changes}, label, lock)

    def delete(self, run: Path, nodes: Collection[str], lock: int | None) -> None:
        """It deletes in any zone, and does not wait. So it is run until it finds nothing."""
        self._start(run, ["suspend.py", "--debug", fold(nodes)], (), {}, "", lock)

    def _start(
        self,
        run: Path,
        argv: Sequence[str],
        nodes: Collection[str],
        changes: Json,
        label: str,
        lock: int | None,
    ) -> None:
        run.mkdir(0o700)
        (run / "scontrol").write_text(_SCONTROL)
        (run / "scontrol").chmod(0o700)
        (run / "real").symlink_to(self.bin_dir / "scontrol")
        copy = merged(self.config, changes) | {"slurm_bin_dir": str(run), "slurm_log_dir": str(run)}
        (run / "config.yaml").touch(0o600)
        (run / "config.yaml").write_text(json.dumps(copy, default=str, ensure_ascii=False))
        (run / "jobs.json").write_text(self._jobs_on(nodes))
        settings = {
            "SLURM_CONFIG_YAML": str(run / "config.yaml"),
            "SLURM_RESUME_FILE": str(run / "jobs.json"),
        }
        process = subprocess.Popen(
            [self.config_path.with_name(argv[0]), *argv[1:]],
            env=os.environ | settings,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=() if lock is None else (lock,),
        )
        self._running[run] = process, label

    def _jobs_on(self, nodes: Collection[str]) -> str:
        """The script makes a placement group for every job that it is told of."""
        jobs = [job for job in self.resume_data.get("jobs", ()) if not allocated(job).isdisjoint(nodes)]
        return json.dumps(self.resume_data | {"jobs": jobs})

    def exit_code(self, run: Path) -> int | None:
        process, label = self._running[run]
        if process.poll() is not None:
            (run / "config.yaml").unlink(missing_ok=True)
            # Marked, so that nobody takes a failure that was held back, or an alternative's VM, for the nodeset's.
            self._log(_LINE_START.sub(lambda start: f"{start[0]}[{label}] ", _text(run / "resume.log")))
        return process.returncode

    def hand_over(self, nodes: Collection[str]) -> None:
        """Launch as the Toolkit would without us, and wait for it."""
        with tempfile.NamedTemporaryFile("w") as jobs:
            jobs.write(self._jobs_on(nodes))
            jobs.flush()
            command = [str(self.config_path.with_name("resume.py")), fold(nodes)]
            subprocess.run(command, env=os.environ | {"SLURM_RESUME_FILE": jobs.name}, check=False)

    def say(self, text: str) -> None:
        self._log(
            f"{time.strftime('%Y-%m-%d %H:%M:%S')},000 INFO: [capacity-circuit] {' '.join(text.split())}\n"
        )

    def _log(self, text: str) -> None:
        path = Path(self.config.get("slurm_log_dir") or "/var/log/slurm", "resume.log")
        with suppress(OSError), path.open("a") as log:
            log.write(text)


def allocated(job: Json) -> frozenset[str]:
    return expand(job.get("nodes_alloc") or "")


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


def calls(run: Path) -> Iterator[Arguments]:
    """Of the run's scontrol. Each was written as a count and its arguments."""
    words = iter(_text(run / "calls").split("\0"))
    for count in words:
        if count.isdecimal():
            yield [next(words, "") for _ in range(int(count))]


def obeyed(run: Path) -> bool:
    """Whether the script read our copy of its config."""
    return (run / "resume.log").exists()


def found_no_vm(run: Path) -> bool:
    return _NO_VM in _text(run / "suspend.log")


def outcome(run: Path) -> Outcome:
    from capacity_circuit.toolkit_log import resume_event

    held = [one for one in calls(run) if len(one) > 2 and one[0] in ("update", "notify")]
    errors = {
        node: one[-1].partition("=")[2]
        for one in held
        if "state=down" in one
        for node in expand(nodes_named(one))
    }
    created: set[str] = set()
    for message in _LINE_START.split(_text(run / "resume.log")):
        if event := resume_event(None, message.strip()):
            if event.diagnosis.text:  # The later Toolkit gives the cause only here.
                errors |= dict.fromkeys(errors.keys() & event.nodes, event.diagnosis.text)
            else:
                created.update(event.nodes)
    return Outcome(errors, frozenset(created), held)
