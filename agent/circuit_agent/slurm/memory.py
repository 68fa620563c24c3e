"""What the agent has to remember about Slurm, because no snapshot shows it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from circuit_agent.scheduler import Action
from circuit_agent.slurm.snapshot import Snapshot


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
    failures: dict[str, tuple[float, ...]] = field(default_factory=dict)  # Each nodeset's latest.
    requeues: dict[str, tuple[str, float]] = field(default_factory=dict)  # By job: the failed node, and when.
    lifted: dict[str, float] = field(default_factory=dict)  # By job: when its delay was first lifted.
    probes: dict[str, Probe] = field(default_factory=dict)
    probed: dict[str, float] = field(default_factory=dict)  # By nodeset.
    touched: dict[str, Touch] = field(default_factory=dict)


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
                failed |= {target: now} if action.verb == "return" else {}
    return replace(memory, failed=failed, lifted=lifted, probes=probes, probed=probed, touched=touched)
