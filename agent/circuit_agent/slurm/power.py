"""Powering idle nodes down, where Slurm's own power saving would not."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from capacity_circuit.decision import Decision
from circuit_agent.base.actions import Action
from circuit_agent.base.notes import Notes
from circuit_agent.base.reconciler import ALERT, SOON, Plan, Reconciler
from circuit_agent.slurm import words
from circuit_agent.slurm.actions import PowerDown, SpareDrained
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Nodes, Snapshot, names, union

NEVER = 1_000_000_000  # SuspendTime=-1 would turn power-up off too.


@dataclass(frozen=True)
class Idle:
    NAME: ClassVar[str] = "idle"

    since: dict[str, float] = field(default_factory=dict)
    seen: float = 0


def suspend_times(snapshot: Snapshot, nodes: Nodes) -> dict[float, Nodes]:
    """The nodes by Slurm's own SuspendTime: the longest of their partitions', or else the global one."""
    found: dict[float, Nodes] = {}
    for partition, time in sorted(snapshot.settings.suspend_times.items(), key=lambda item: -item[1]):
        if some := nodes & snapshot.partitions.get(partition, frozenset()):
            found[time], nodes = found.get(time, frozenset()) | some, nodes - some
    time = snapshot.settings.suspend_time
    return found | ({time: found.get(time, frozenset()) | nodes} if nodes else {})


def advance(known: Idle, snapshot: Snapshot, managed: Nodes) -> Idle:
    spoken_for = snapshot.having(*words.SPOKEN_FOR)
    aside = snapshot.busy | snapshot.withdrawn | snapshot.static | spoken_for
    idle = (snapshot.warm & snapshot.having("cloud") & managed) - aside
    # A short job can come and go between two passes.
    worked = union(names(job.nodes) for job in snapshot.jobs if job.nodes and job.ended >= known.seen // 1)
    since = {node: snapshot.time if node in worked else known.since.get(node, snapshot.time) for node in idle}
    return Idle(since, snapshot.time)


def plan(idle: Idle, snapshot: Snapshot, seconds: float, now: float) -> Plan:
    states, actions = snapshot.settings.spared_states, list[Action]()
    if "DRAIN" not in states and snapshot.settings.version >= (23, 2):
        actions.append(SpareDrained(tuple(states)))
    due = frozenset(node for node, since in idle.since.items() if now - since >= seconds)
    for time, nodes in suspend_times(snapshot, due).items():
        if time > seconds or "CLOUD" in states:
            actions += PowerDown.of(nodes)
    return Plan(actions, SOON if actions else max(ALERT, seconds / 2))


class IdlePower(Reconciler[Reading]):
    name = "idle power-down"

    def __init__(self, notes: Notes, run: Callable[..., str], seconds: float) -> None:
        super().__init__(notes, run)
        self.seconds = seconds

    def observe(self, reading: Reading) -> None:
        self.notes.remember(advance(self.notes.recall(Idle), reading.snapshot, reading.managed))

    def plan(self, reading: Reading, decisions: Mapping[str, Decision], now: float) -> Plan:
        return plan(self.notes.recall(Idle), reading.snapshot, self.seconds, now)
