"""Powering idle nodes down, where Slurm's own power saving would not. Pure."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from circuit_agent.base.scheduler import Action
from circuit_agent.slurm import actions
from circuit_agent.slurm.snapshot import Nodes, Snapshot, names, union

NEVER = 1_000_000_000  # SuspendTime=-1 would turn power-up off too.


@dataclass(frozen=True)
class Idle:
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


def see(known: Idle, snapshot: Snapshot, managed: Nodes) -> Idle:
    spoken_for = snapshot.having("power_down", "planned", "reserved")
    aside = snapshot.busy | snapshot.withdrawn | snapshot.static | spoken_for
    idle = (snapshot.warm & snapshot.having("cloud") & managed) - aside
    # A short job can come and go between two passes.
    worked = union(names(job.nodes) for job in snapshot.jobs if job.nodes and job.ended >= known.seen // 1)
    since = {node: snapshot.time if node in worked else known.since.get(node, snapshot.time) for node in idle}
    return Idle(since, snapshot.time)


def plan(idle: Idle, snapshot: Snapshot, seconds: float, now: float) -> Iterator[Action]:
    states = snapshot.settings.spared_states
    if "DRAIN" not in states and snapshot.settings.version >= (23, 2):
        # Slurm's own power-down clears a drain. This setting is live, and needs no reconfigure.
        wanted = ",".join([*states, "DRAIN"])
        yield Action("spare", "drained nodes", ("scontrol", "update", f"SuspendExcStates={wanted}"))
    due = frozenset(node for node, since in idle.since.items() if now - since >= seconds)
    for time, nodes in suspend_times(snapshot, due).items():
        if time > seconds or "CLOUD" in states:
            yield from actions.change_state("power down", "", nodes)
