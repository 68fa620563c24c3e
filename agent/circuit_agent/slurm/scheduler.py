"""Slurm as the loop sees it: the impure edge around `sight` and `plan`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from capacity_circuit.loglines import Line
from capacity_circuit.model import Nodeset
from capacity_circuit.policy import Decision
from circuit_agent.config import Config
from circuit_agent.scheduler import ALERT, QUIET, Action, Notes, Plan, Sighting
from circuit_agent.slurm import actions, sight
from circuit_agent.slurm.client import Client
from circuit_agent.slurm.logs import Follower
from circuit_agent.slurm.memory import Memory, intend
from circuit_agent.slurm.plan import Site, plan
from circuit_agent.slurm.platforms import PLATFORMS
from circuit_agent.slurm.snapshot import Snapshot

_FAILURE = re.compile(r"reason set to|requeue job|not resumed by|Marking nodes|Resetting nodes")
# Worth a pass only while a circuit is not closed.
_PROGRESS = re.compile(r"created \d+ inst|now responding|_slurm_rpc_(submit_batch|allocate)|setting begin")
_RECONFIGURED = re.compile(r"Running as primary|[Rr]econfigur")
_KEPT = re.compile(
    r"update_node: |requeue job|not resumed by|Marking nodes|Resetting nodes|created \d+ inst|returned to"
)
_MAX_LINES = 100_000


class Slurm:
    def __init__(self, config: Config, notes: Notes, owner: str, client: Client | None = None) -> None:
        self.client, self.notes = client or Client(config.bin_dir), notes
        self.site = Site(PLATFORMS[config.platform], config.lease, config.probe == "node", owner)
        self.snapshot = Snapshot(0, (), {})
        self.nodesets: Sequence[Nodeset] = ()
        self._followers: list[Follower] = []
        self._lines: list[Line] = []
        self._watchful = False

    def observe(self, nodesets: Sequence[Nodeset], now: float) -> list[Sighting]:
        self.stirred()  # Logs first, so that the snapshot is never older than a line.
        self.snapshot, self.nodesets = self.client.read(now), nodesets
        self._follow(self.snapshot.settings.values.get("SlurmctldLogFile", ""))
        lines, self._lines = sight.genuine(self._lines, self.snapshot), []
        memory = self.notes.recall("slurm", Memory)
        memory, sightings = sight.see(memory, self.snapshot, lines, nodesets, self.site.platform)
        self.notes.remember("slurm", memory)
        return sightings

    def plan(self, decisions: Mapping[str, Decision], now: float) -> Plan:
        planned = plan(
            self.snapshot, self.notes.recall("slurm", Memory), self.nodesets, decisions, self.site, now
        )
        self._watchful = planned.again < QUIET
        woken = self._followers and self._followers[0].following
        return planned if woken else replace(planned, again=min(planned.again, ALERT))

    def intend(self, todo: Sequence[Action], now: float, /) -> None:
        self.notes.remember("slurm", intend(self.notes.recall("slurm", Memory), self.snapshot, todo, now))

    def apply(self, action: Action) -> None:
        self.client.run(*action.argv)

    def stirred(self) -> bool:
        lines = [line for follower in self._followers for line in follower.read()]
        if not lines:
            return False
        self._lines = [*self._lines, *(line for line in lines if _KEPT.search(line.message))][-_MAX_LINES:]
        text = "\n".join(line.message for line in lines)
        if _RECONFIGURED.search(text):
            self.client.forget_settings()
        return bool(_FAILURE.search(text) or (self._watchful and _PROGRESS.search(text)))

    def release(self) -> list[Action]:
        return [
            actions.release(name) for name in self.snapshot.reservations if name.startswith(actions.PREFIX)
        ]

    def _follow(self, log: str) -> None:
        paths = [Path(log), Path(log).with_name("resume.log")] if log else []
        if paths != [follower.path for follower in self._followers]:
            for follower in self._followers:
                follower.close()
            self._followers = [Follower(path) for path in paths]
            self.stirred()
