"""Slurm's tools: three calls for a snapshot, and one for a change. And its logs."""

import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from math import inf
from pathlib import Path

from capacity_circuit.errors import Problem
from capacity_circuit.loglines import Line
from circuit_agent.base.commands import Commands
from circuit_agent.slurm import listings
from circuit_agent.slurm.logs import Follower
from circuit_agent.slurm.snapshot import Settings, Snapshot

SETTINGS_AGE = 300


class Client:
    def __init__(self, bin_dir: Path | None, launch_log: str = "") -> None:
        self.launch_log = launch_log
        self.run = Commands(bin_dir, {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"})
        self._settings = Settings()
        self._settings_read = -inf
        self._followers: list[Follower] = []

    @property
    def following(self) -> bool:
        return bool(self._followers) and self._followers[0].following

    def lines(self) -> list[Line]:
        """What is new in slurmctld's log and in the platform's beside it. The settings say where they are."""
        log = self._settings.values.get("SlurmctldLogFile")
        paths = (
            [Path(log).with_name(name) for name in (Path(log).name, self.launch_log) if name] if log else []
        )
        if paths != [follower.path for follower in self._followers]:
            for follower in self._followers:
                follower.close()
            self._followers = [Follower(path) for path in paths]
        return [line for follower in self._followers for line in follower.read()]

    def settings(self, now: float) -> Settings:
        if abs(now - self._settings_read) > SETTINGS_AGE:
            with self._reading():
                config = self.run("scontrol", "show", "config")
                partitions = self.run("scontrol", "-ao", "show", "partitions")
                self._settings, self._settings_read = listings.parse_settings(config, partitions), now
        return self._settings

    def read(self, now: float) -> Snapshot:
        settings, mark = self.settings(now), f"@{secrets.token_urlsafe(8)}@"
        with self._reading(), ThreadPoolExecutor(2) as pool:
            nodes = pool.submit(self.run, "sinfo", "-ah", "-O", listings.columns(listings.NODE_FIELDS, mark))
            reserved = pool.submit(self.run, "scontrol", "-o", "show", "reservations")
            queue = self.run("squeue", "-ah", "-t", "all", "-O", listings.columns(listings.JOB_FIELDS, mark))
            jobs = listings.parse_jobs(queue, mark)
            groups, partitions = listings.parse_nodes(nodes.result(), mark)
            return Snapshot(
                now, groups, partitions, jobs, listings.parse_reservations(reserved.result()), settings
            )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise Problem(f"cannot understand Slurm's output: {error}") from None
        except Problem as problem:
            self.forget_settings()
            raise Problem(f"cannot read Slurm (is slurmctld up?): {problem}") from None

    def forget_settings(self) -> None:
        self._settings_read = -inf
