"""What the agent has to remember about Slurm, because no snapshot shows it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from capacity_circuit.loglines import REASON_SET, Line
from capacity_circuit.model import Nodeset
from circuit_agent.base.scheduler import Action
from circuit_agent.platforms.platform import Platform
from circuit_agent.slurm.snapshot import NO_VM, Snapshot

RECENT = 600  # Seconds for which a failure's nodes and jobs are remembered.
WATCH = 10  # Seconds for which a node that we changed is watched for a lost drain.
SLOWEST = 90  # Seconds from a read to the last of its pass's commands.


@dataclass(frozen=True)
class Touch:
    """A state change of ours. Slurm has no compare-and-set, so it may undo a drain that came just before."""

    time: float  # When the node was read.
    reason: str  # What it said then.
    until: float = 0  # When it was next read, by which time the change had been made.
    lost: str = ""  # A person's reason that was set between the two.


@dataclass(frozen=True)
class Probe:
    launched: float
    booted: float = 0


@dataclass(frozen=True)
class Memory:
    seen: float = 0
    cold: tuple[str, ...] = ()  # Hostlists of the nodes that had no VM then.
    launches: dict[str, float] = field(default_factory=dict)  # Booting nodes, and when they were last cold.
    failed: dict[str, float] = field(default_factory=dict)  # Nodes on their way back to the pool.
    blanks: dict[str, float] = field(default_factory=dict)  # Nodes that failed, for a cause not yet known.
    failures: dict[str, tuple[float, ...]] = field(default_factory=dict)  # Each nodeset's latest.
    requeues: dict[str, tuple[str, float]] = field(default_factory=dict)  # By job: the failed node, and when.
    lifted: dict[str, float] = field(default_factory=dict)  # By job: when its delay was first lifted.
    probes: dict[str, Probe] = field(default_factory=dict)
    probed: dict[str, float] = field(default_factory=dict)  # By nodeset.
    touched: dict[str, Touch] = field(default_factory=dict)

    @property
    def lost_drains(self) -> dict[str, str]:
        """By node, the reason of a drain that we may have undone."""
        return {node: touch.lost for node, touch in self.touched.items() if touch.lost}


def intend(memory: Memory, snapshot: Snapshot, actions: Sequence[Action], now: float) -> Memory:
    failed, lifted, probes = dict(memory.failed), dict(memory.lifted), dict(memory.probes)
    probed, touched = dict(memory.probed), dict(memory.touched)
    for action in actions:
        for target in action.targets:
            if action.verb == "move":
                lifted.setdefault(target, now)
            elif action.verb == "probe":
                probes[target], probed[action.nodeset] = Probe(now), now
            elif action.verb in ("return", "resume", "power down"):
                touched[target] = Touch(snapshot.time, snapshot.reason(target))
                if action.verb == "return" and target not in memory.blanks:  # Its cause is still to come.
                    failed[target] = now
    return replace(memory, failed=failed, lifted=lifted, probes=probes, probed=probed, touched=touched)


def advance(
    memory: Memory, snapshot: Snapshot, lines: Sequence[Line], nodesets: Sequence[Nodeset], platform: Platform
) -> Memory:
    """Bring it up to the snapshot's time, and forget what no longer matters."""
    now = snapshot.time
    booting = [node for nodeset in nodesets for node in snapshot.booting & nodeset.names]
    return Memory(
        seen=now,
        cold=tuple(group.hostlist for group in snapshot.groups if not group.flags.isdisjoint(NO_VM)),
        launches={node: memory.launches.get(node, memory.seen) for node in booting},
        failed={
            node: time
            for node, time in memory.failed.items()
            if now - time < RECENT and node not in snapshot.warm and node not in snapshot.ready
        },
        blanks={node: time for node, time in memory.blanks.items() if node not in memory.failed},
        failures=memory.failures,
        requeues={job: at for job, at in memory.requeues.items() if now - at[1] < RECENT},
        lifted={job: time for job, time in memory.lifted.items() if now - time < RECENT},
        probes=dict(_probes(memory, snapshot)),
        probed={name: time for name, time in memory.probed.items() if name in memory.failures},
        touched=dict(_touches(memory, snapshot, lines, platform)),
    )


def _probes(memory: Memory, snapshot: Snapshot) -> Iterator[tuple[str, Probe]]:
    """A probe is ours until it fails or is powered down, or a job or a person takes it."""
    for node, probe in memory.probes.items():
        if node in snapshot.busy or node in snapshot.withdrawn:
            continue
        if node in snapshot.warm and node not in snapshot.static:
            yield node, replace(probe, booted=probe.booted or snapshot.time)
        elif node in snapshot.booting:
            yield node, probe


def _touches(
    memory: Memory, snapshot: Snapshot, lines: Sequence[Line], platform: Platform
) -> Iterator[tuple[str, Touch]]:
    if not memory.touched:
        return
    written = {m[1]: (m[2], line.time) for line in lines if (m := REASON_SET.match(line.message))}
    for node, touch in memory.touched.items():
        until = touch.until or min(snapshot.time, touch.time + SLOWEST)
        reasons = [written[node]] if node in written else []
        if group := snapshot.reasons.get(node):
            reasons.append((group.reason, group.time))
        lost = touch.lost
        for text, time in reasons:
            meanwhile = touch.time // 1 <= time // 1 <= until
            if meanwhile and text != touch.reason and not platform.markers.fullmatch(text):
                lost = text
        # Slurm clears the drain a moment after the command, so one that is there now may yet go.
        safe = node in snapshot.withdrawn and node not in snapshot.having("power_down")
        watched = not safe if lost else snapshot.time - until < WATCH
        if watched and node in snapshot.nodes:
            yield node, replace(touch, until=until, lost=lost)
