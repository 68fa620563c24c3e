"""Slurm's tools: three calls for a snapshot, and one for a change. And its logs."""

import grp
import os
import pwd
import secrets
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import NamedTuple

from capacity_circuit.errors import Problem
from capacity_circuit.loglines import Line
from circuit_agent.base.commands import Commands
from circuit_agent.platforms import commands_folder
from circuit_agent.slurm import listings
from circuit_agent.slurm.logs import ControllerLog, PlatformLog, Position
from circuit_agent.slurm.snapshot import Job, Settings, Snapshot

SETTINGS_AGE = 300


class LogNews(NamedTuple):
    text: str = ""  # All that is new in slurmctld's log. Anyone may have written it.
    believed: Sequence[Line] = ()  # Those of its lines that no user can have written.
    launches: Sequence[Line] = ()  # New in the platform's log.


class Client:
    def __init__(self, bin_dir: Path | None, launch_log: str = "") -> None:
        self.run = Commands(
            bin_dir or commands_folder(), {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
        )
        self.launch_log = launch_log
        self.resume_from: Position | None = None  # Where the last agent had got to in slurmctld's log.
        self._settings = Settings()
        self._settings_read = -inf
        self._controller: ControllerLog | None = None
        self._platform: PlatformLog | None = None

    @property
    def following(self) -> bool:
        return bool(self._controller and self._controller.following)

    @property
    def position(self) -> Position:
        return self._controller.believed_position if self._controller else Position()

    def news(self) -> LogNews:
        """The settings say where slurmctld's log is, and the platform's lies beside it unless its path is absolute."""
        if not (log := self._settings.values.get("SlurmctldLogFile")):
            return LogNews()
        if self._controller is None or self._controller.path != Path(log):
            self.close()
            self._controller = ControllerLog(Path(log), self.resume_from)
            self._platform = PlatformLog(Path(log).parent / self.launch_log) if self.launch_log else None
        return LogNews(*self._controller.lines(), self._platform.lines() if self._platform else ())

    def settings(self, now: float) -> Settings:
        """Without the nodes' hardware, which comes with each snapshot."""
        if abs(now - self._settings_read) > SETTINGS_AGE:
            with self._reading():
                settings = listings.parse_settings(
                    self.run("scontrol", "show", "config"), self.run("scontrol", "-ao", "show", "partitions")
                )
                self._settings = replace(settings, members=_members(settings))
                self._settings_read = now
        return self._settings

    def read(self, now: float, *, unfold_arrays: bool = False) -> Snapshot:
        """squeue folds an array's waiting tasks into one line, which hides those that have been requeued."""
        settings, mark = self.settings(now), _separator()
        with self._reading(), ThreadPoolExecutor(2) as pool:
            nodes = pool.submit(self.run, "sinfo", "-aeh", "-O", listings.columns(listings.NODE_FIELDS, mark))
            reserved = pool.submit(self.run, "scontrol", "-o", "show", "reservations")
            which = ("-ahr" if unfold_arrays else "-ah", "-t", "all", "--sort=-p,i")
            jobs = listings.parse_jobs(
                self.run("squeue", *which, "-O", listings.columns(listings.JOB_FIELDS, mark)), mark
            )
            groups, partitions = listings.parse_nodes(nodes.result(), mark)
            settings = replace(settings, hardware=listings.parse_hardware(nodes.result(), mark))
            return Snapshot(
                now, groups, partitions, jobs, listings.parse_reservations(reserved.result()), settings
            )

    def privileged(self, settings: Settings) -> bool:
        return os.geteuid() == 0 or settings.values.get("SlurmUser", "").endswith(f"({os.geteuid()})")

    def user(self) -> str:
        """The caller, as squeue would name them."""
        with suppress(KeyError):
            return pwd.getpwuid(os.geteuid()).pw_name
        return "nobody"

    def from_accounts(self, job: str) -> Job | None:
        """A job that slurmctld has forgotten, if slurmdbd runs."""
        mark, fields = _separator(), "State,Partition,NodeList,AdminComment"
        with suppress(Problem, ValueError):
            said = self.run("sacct", "-nXP", f"--delimiter={mark}", f"--jobs={job}", f"--format={fields}")
            state, partition, nodes, comment = said.partition("\n")[0].split(mark)
            return Job(job, state.split()[0], partition, nodes="" if " " in nodes else nodes, comment=comment)
        return None

    def accepts(self, job: Job, partition: str) -> bool:
        """Slurm's own judgement of a user's rights, which it gives without queueing anything."""
        asked = {
            "partition": partition,
            "nodes": job.size,
            "account": job.needs.account,
            "qos": job.needs.qos,
        }
        if os.geteuid() == 0 and job.needs.user != "root":
            asked |= {"uid": job.needs.user, "gid": job.needs.group}
        options = [f"--{key}={value}" for key, value in asked.items() if value]
        with suppress(Problem):
            self.run("sbatch", "--test-only", "--chdir=/", "--time=1", "--wrap=true", *options)
            return True
        return False

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise Problem(f"cannot understand Slurm's output: {error}") from None
        except Problem as problem:
            self.forget_settings()
            raise Problem(f"cannot read Slurm (is slurmctld up?): {problem}") from None

    def close(self) -> None:
        for follower in filter(None, (self._controller, self._platform)):
            follower.close()

    def forget_settings(self) -> None:
        self._settings_read = -inf


def _separator() -> str:
    return f"@{secrets.token_urlsafe(8)}@"


def _members(settings: Settings) -> dict[str, frozenset[str]]:
    members = {}
    for name in {name for partition in settings.partitions.values() for name in partition.groups or ()}:
        with suppress(KeyError, ValueError):
            members[name] = frozenset(grp.getgrnam(name).gr_mem)
    return members
