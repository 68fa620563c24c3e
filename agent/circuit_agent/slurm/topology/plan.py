"""When a change of topology is applied, so that it takes as few reconfigures as will do. Pure."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

from capacity_circuit.hostlist import expand, fold
from circuit_agent.base.actions import Action
from circuit_agent.base.reconciler import SOON, Plan
from circuit_agent.config import Topology
from circuit_agent.slurm.actions import Place
from circuit_agent.slurm.snapshot import Nodes, Settings, Snapshot
from circuit_agent.slurm.topology import switches

LIVE_FROM = (25, 5)  # The first Slurm that can move a node with no reconfigure.


@dataclass(frozen=True)
class Progress:
    NAME: ClassVar[str] = "topology"

    changed: float = 0  # Since when the file has been out of date.
    applied: dict[str, switches.Path] = field(default_factory=dict)  # By hostlist, as Slurm has them.
    unconfirmed: bool = False  # The file may have been written without Slurm being told.

    @classmethod
    def done(cls, wanted: "Wanted") -> Self:
        return cls(applied={fold(nodes): path for path, nodes in _by_path(wanted.paths).items()})


@dataclass(frozen=True)
class Wanted:
    """The topology that follows from a placement."""

    nodes: Nodes
    placement: Mapping[str, tuple[str, ...]]
    settings: Topology

    @cached_property
    def paths(self) -> dict[str, switches.Path]:
        return switches.switch_paths(self.nodes, self.placement)

    @cached_property
    def text(self) -> str:
        return switches.render(self.paths, self.settings)


@dataclass(frozen=True)
class ApplyTopology(Action):
    verb = "apply the topology in"

    wanted: Wanted
    live: Mapping[switches.Path, list[str]]  # The moves that would save a reconfigure, if there are any.
    tell_slurm: bool  # It may not use the file yet.

    @property
    def subject(self) -> str:
        return str(self.wanted.settings.file)


def plugin_loaded(settings: Topology, slurm: Settings) -> bool:
    if settings.file.suffix == ".yaml":
        return slurm.version >= LIVE_FROM
    return slurm.values.get("TopologyPlugin") == f"topology/{settings.shape}"


def advance(progress: Progress, wanted: Wanted, current: str | None, now: float) -> Progress:
    """`current` is the file's text, if it exists."""
    if current != wanted.text or progress.unconfirmed:
        return replace(progress, changed=progress.changed or now)
    return Progress.done(wanted) if progress.changed or not progress.applied else progress


def plan(progress: Progress, wanted: Wanted, current: str | None, snapshot: Snapshot, now: float) -> Plan:
    settings, slurm = wanted.settings, snapshot.settings
    if progress.changed:
        moved = _moved(progress, wanted)
        live = moved if slurm.version >= LIVE_FROM else {}
        # A node that has gone is misplaced only for planning. A reconfigure upsets one that is booting.
        only_left = moved.keys() == {(switches.UNKNOWN,)}
        disturbs = bool(snapshot.booting) and not live
        patience = max(settings.window, settings.max_wait if only_left or disturbs else 0)
        if current is None or now - progress.changed >= patience:
            return Plan([ApplyTopology(wanted, live, plugin_loaded(settings, slurm))], SOON)
    return nothing_yet(settings)


def strayed(wanted: Wanted, leaves: Mapping[str, Nodes], snapshot: Snapshot) -> list[Place]:
    """From Slurm 25.11 a power-down puts a node that was moved live back where it was at the last reconfigure."""
    settled = frozenset().union(*leaves.values()) - snapshot.having("powering_down")
    misplaced = {
        node: path
        for node, path in wanted.paths.items()
        if node in settled and node not in leaves.get(path[-1], ())
    }
    return placements(_by_path(misplaced), wanted.settings)


def placements(moves: Mapping[switches.Path, list[str]], settings: Topology) -> list[Place]:
    return [
        place
        for path, nodes in moves.items()
        for place in Place.of(nodes, topology=switches.live_value(path, settings))
    ]


def nothing_yet(settings: Topology) -> Plan:
    return Plan(again=max(SOON, settings.window / 2))


def _moved(progress: Progress, wanted: Wanted) -> dict[switches.Path, list[str]]:
    """The nodes whose switch has changed. None of them, if the membership has too."""
    applied = {node: path for hostlist, path in progress.applied.items() for node in expand(hostlist)}
    if applied.keys() != wanted.paths.keys():
        return {}
    return _by_path({node: path for node, path in wanted.paths.items() if applied[node] != path})


def _by_path(paths: dict[str, switches.Path]) -> dict[switches.Path, list[str]]:
    found = defaultdict(list)
    for node, path in paths.items():
        found[path].append(node)
    return found
