"""Reading the placement and the file for the topology's plan, and applying it with no restart."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from math import inf
from typing import NamedTuple

from capacity_circuit.decision import Decision
from capacity_circuit.errors import Problem
from capacity_circuit.model import Nodeset
from circuit_agent.base.actions import Action
from circuit_agent.base.notes import Notes
from circuit_agent.base.reconciler import Plan, Reconciler
from circuit_agent.config import Config, Topology
from circuit_agent.slurm.listings import parse_leaves
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Nodes
from circuit_agent.slurm.topology import file, switches
from circuit_agent.slurm.topology.placement import Placement, read_placement
from circuit_agent.slurm.topology.plan import (
    LIVE_FROM,
    ApplyTopology,
    Progress,
    Wanted,
    advance,
    nothing_yet,
    placements,
    plan,
    plugin_loaded,
    strayed,
)

RETRY = 3600  # Seconds before a file that Slurm refused is offered again.


class _Refusal(NamedTuple):
    text: str
    time: float
    problem: str


class TopologyFile(Reconciler[Reading]):
    name = "topology"

    def __init__(self, notes: Notes, run: Callable[..., str], config: Config, settings: Topology) -> None:
        super().__init__(notes, run)
        self.config, self.settings = config, settings
        self._pool = ThreadPoolExecutor(1)
        self._fetch: Future[Placement] | None = None
        self._fetched: Future[Placement] | None = None
        self._asked = self._now = self._leaves_read = -inf
        self._leaves: dict[str, Nodes] = {}  # As Slurm has them, if this pass has read them.
        self._wanted: Wanted | None = None
        self._current: str | None = None  # The file's text.
        self._refusal: _Refusal | None = None

    def prepare(self, reading: Reading, now: float) -> None:
        if problem := file.obstacle(self.settings.file):
            raise Problem(f"{problem}, so it is left alone")
        placement, self._now = self._placement(reading.nodesets, now), now
        if placement is None or not reading.snapshot.nodes:
            self._wanted = None
            return
        wanted = Wanted(reading.snapshot.nodes, placement, self.settings)
        if self._wanted is None or wanted != self._wanted:  # The old one has its text worked out.
            self._wanted = wanted
        self._current = file.read(self.settings.file)
        self.notes.remember(advance(self.notes.recall(Progress), self._wanted, self._current, now))
        slurm, self._leaves = reading.snapshot.settings, {}
        live = slurm.version >= LIVE_FROM and plugin_loaded(self.settings, slurm)
        if live and abs(now - self._leaves_read) >= self.settings.window / 2:
            self._leaves, self._leaves_read = parse_leaves(self.run("scontrol", "show", "topology")), now

    def plan(self, reading: Reading, decisions: Mapping[str, Decision], now: float) -> Plan:
        wanted, refusal, progress = self._wanted, self._refusal, self.notes.recall(Progress)
        if wanted is None:
            return nothing_yet(self.settings)
        if progress.changed and refusal and refusal.text == wanted.text and now - refusal.time < RETRY:
            return replace(nothing_yet(self.settings), problems=[refusal.problem])
        if not progress.changed and (places := strayed(wanted, self._leaves, reading.snapshot)):
            return replace(nothing_yet(self.settings), actions=places)
        return plan(progress, wanted, self._current, reading.snapshot, now)

    def intend(self, reading: Reading, actions: Sequence[Action], now: float) -> None:
        if any(isinstance(action, ApplyTopology) for action in actions):
            self.notes.remember(replace(self.notes.recall(Progress), changed=0, unconfirmed=True))

    def apply(self, action: Action) -> None:
        if not isinstance(action, ApplyTopology):
            return super().apply(action)
        path, text = self.settings.file, action.wanted.text
        old = file.read(path)
        if old and not old.startswith(switches.HEADER):
            file.write(path.with_name(f"{path.name}.orig"), old)
        if old != text:
            file.write(path, text)
        try:
            if action.tell_slurm and not self._move_live(action):
                self.run("scontrol", "reconfigure")
        except Problem as problem:
            if old is None:
                path.unlink()
            else:
                file.write(path, old)
            said = f"Slurm did not take the new {path}, so the old one is back: {problem}"
            self._refusal = _Refusal(text, self._now, said)
            raise Problem(said) from None
        return self.notes.remember(Progress.done(action.wanted))

    def _move_live(self, action: ApplyTopology) -> bool:
        with suppress(Problem):  # A block that Slurm has not met needs a reconfigure.
            for place in placements(action.live, self.settings):
                self.run(*place.argv)
            return bool(action.live)
        return False

    def _placement(self, nodesets: Sequence[Nodeset], now: float) -> Placement | None:
        """Read on another thread, so that a slow source cannot hold up the next pass."""
        if self._fetch is None and abs(now - self._asked) >= self.settings.window / 2:
            self._fetch = self._pool.submit(read_placement, self.config, self.settings, nodesets)
            self._asked = now
        if self._fetch and wait([self._fetch], 0.2 if self._fetched else 10).done:
            self._fetched, self._fetch = self._fetch, None
        return self._fetched.result() if self._fetched else None
