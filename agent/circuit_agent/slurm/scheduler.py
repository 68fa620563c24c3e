"""Slurm as the loop sees it: the impure edge around the pure `sight`, `plan` and reconcilers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from capacity_circuit.decision import Decision
from capacity_circuit.errors import Problem
from capacity_circuit.loglines import Line
from capacity_circuit.model import Nodeset
from capacity_circuit.report import Row
from circuit_agent.base.fault import Fault
from circuit_agent.base.scheduler import ALERT, QUIET, SOON, Action, NodesetEvent, Notes, Plan
from circuit_agent.config import Config
from circuit_agent.platforms.platform import PLATFORMS
from circuit_agent.slurm import actions, power
from circuit_agent.slurm.client import Client
from circuit_agent.slurm.doctor import checks as doctor
from circuit_agent.slurm.failover import launches as sight
from circuit_agent.slurm.failover.facts import Site
from circuit_agent.slurm.failover.notes import RECENT, Memory, intend
from circuit_agent.slurm.failover.plan import plan
from circuit_agent.slurm.logs import genuine
from circuit_agent.slurm.reasons import Keeper, Reasons
from circuit_agent.slurm.snapshot import NO_NODES, Snapshot, union
from circuit_agent.slurm.topology import reconciler as topology
from circuit_agent.slurm.why import why

_FAILURE = re.compile(r"reason set to|admin_comment to GCP|requeue job|not resumed by|(Mark|Resett)ing nodes")
# Worth a pass only while a circuit is not closed.
_PROGRESS = re.compile(r"created \d+ inst|now responding|_slurm_rpc_(submit_batch|allocate)|setting begin")
_RECONFIGURED = re.compile(r"Running as primary|[Rr]econfigur")
_KEPT = re.compile(rf"{_FAILURE.pattern}|state set to|created \d+ inst|returned to service")
_MAX_LINES = 100_000


class Slurm:
    def __init__(self, config: Config, notes: Notes, owner: str, client: Client | None = None) -> None:
        self.config, self.notes, self.client = config, notes, client or Client(config.bin_dir)
        self.site = Site(PLATFORMS[config.platform], config.lease, config.probe == "node", owner)
        self.keeper = Keeper(self.site.platform, config.reasons.format)
        run = self.client.run
        self.topologist = config.topology and topology.Topologist(config, config.topology, notes, run)
        self.aftermath = f"any exclusion lapses within its lease of {config.lease} s"
        self.snapshot = Snapshot(0, (), {})
        self.nodesets: Sequence[Nodeset] = ()
        self._managed = NO_NODES
        self._lines: list[Line] = []
        self._watchful = False

    def observe(self, nodesets: Sequence[Nodeset], now: float) -> list[NodesetEvent]:
        self.client.settings(now)  # They say where the logs are.
        self.has_news()  # Logs first, so that the snapshot is never older than a line.
        snapshot = self.snapshot = self.client.read(now).knowing(nodesets)
        if nodesets != self.nodesets:
            self.nodesets, self._managed = nodesets, union(nodeset.names for nodeset in nodesets)
        reasons = self.notes.recall("reasons", Reasons)
        known = chain((group.reason for group in snapshot.groups), reasons.texts())
        lines, self._lines = genuine(self._lines, known), []
        before = self.notes.recall("slurm", Memory)
        memory, observed = sight.see(before, snapshot, lines, nodesets, self.site.platform)
        self.notes.remember("slurm", memory)
        # Slurm does not log every return to health, so a line from before we were watching proves nothing.
        fresh = [line for line in lines if line.time >= (before.seen or now - RECENT) - sight.TOGETHER]
        self.notes.remember("reasons", self.keeper.see(reasons, snapshot, fresh, self._managed))
        if self.config.power:
            idle = self.notes.recall("idle", power.Idle)
            self.notes.remember("idle", power.see(idle, snapshot, self._managed))
        return observed

    def plan(self, decisions: Mapping[str, Decision], now: float) -> Plan:
        standing = self.keeper.standing(self.notes.recall("reasons", Reasons), self.snapshot)
        snapshot = self.snapshot.claimed_too(standing)
        planned = plan(snapshot, self.notes.recall("slurm", Memory), self.nodesets, decisions, self.site, now)
        self._watchful = planned.again < QUIET or any(one.limited for one in decisions.values())
        more, problems = list[Action](), list[str]()
        waits = [planned.again, QUIET if self.client.following else ALERT]
        if self.config.reasons.restore:
            more += self.keeper.restorations(standing, snapshot)
        if self.config.power:
            idle, seconds = self.notes.recall("idle", power.Idle), self.config.power.seconds
            more += power.plan(idle, snapshot, seconds, now)
            waits.append(max(ALERT, seconds / 2))
        if self.topologist:
            try:
                more += self.topologist.plan(snapshot, self.nodesets, now)
            except Problem as problem:
                problems.append(str(problem))
            waits.append(max(SOON, self.topologist.settings.window / 2))
        again = SOON if more else min(waits)
        return replace(planned, actions=planned.actions + more, problems=problems, again=again)

    def intend(self, todo: Sequence[Action], now: float, /) -> None:
        self.notes.remember("slurm", intend(self.notes.recall("slurm", Memory), self.snapshot, todo, now))
        if self.topologist and any(action.verb == topology.VERB for action in todo):
            self.topologist.intend()

    def apply(self, action: Action) -> None:
        if self.topologist and action.verb == topology.VERB:
            self.topologist.apply(self.snapshot.time)
        else:
            self.client.run(*action.argv)
        if not action.targets and not action.nodeset:  # It was about Slurm as a whole.
            self.client.forget_settings()

    def has_news(self) -> bool:
        lines = self.client.lines()
        if not lines:
            return False
        self._lines = [*self._lines, *(line for line in lines if _KEPT.search(line.message))][-_MAX_LINES:]
        text = "\n".join(line.message for line in lines)
        if reconfigured := _RECONFIGURED.search(text):
            self.client.forget_settings()
        return bool(reconfigured or _FAILURE.search(text) or (self._watchful and _PROGRESS.search(text)))

    def release(self) -> list[Action]:
        return [actions.release(name) for name in actions.exclusions(self.snapshot)]

    def why(self, subject: str, rows: Sequence[Row], now: float) -> list[str]:
        return why(subject, self.client.read(now), rows, self.notes.recall("reasons", Reasons).by_node)

    def examine(self, nodesets: Sequence[Nodeset], now: float) -> Iterator[Fault]:
        return doctor.examine(self.config, nodesets, self.client, now)
