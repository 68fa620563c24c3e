"""Which choice made each node's VM, and for how long alternatives have run. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar

from capacity_circuit.model import Nodeset
from circuit_agent.resume.orders import Origin
from circuit_agent.resume.record import latest_requests, live_vms
from circuit_agent.slurm.reading import Reading

NAME_IN_USE = 600  # Seconds. Slurm frees a node after SuspendTimeout, whether or not its VM has been deleted.


@dataclass(frozen=True)
class VM:
    origin: Origin
    ended: float = 0


@dataclass(frozen=True)
class VMs:
    NAME: ClassVar[str] = "vms 1"

    read_at: float = 0
    by_nodeset: dict[str, dict[str, VM]] = field(default_factory=dict)  # Each node's latest.
    node_seconds: dict[str, float] = field(default_factory=dict)  # By alternative.
    # By nodeset, from a try's start to its answer.
    boot_times: dict[str, float] = field(default_factory=dict)
    booting: dict[str, float] = field(default_factory=dict)  # By node, when its try began.

    def live(self, nodeset: str) -> dict[Origin, list[str]]:
        found = defaultdict(list)
        for node, vm in self.by_nodeset.get(nodeset, {}).items():
            if not vm.ended:
                found[vm.origin].append(node)
        return found


def track(before: VMs, reading: Reading) -> VMs:
    """Only nodesets that have alternatives, or have had, are followed."""
    snapshot, now = reading.snapshot, reading.snapshot.time
    away = {
        name
        for name, vms in before.by_nodeset.items()
        if any(vm.origin.choice != name for vm in vms.values())
    }
    followed = [one for one in reading.nodesets if one.name in reading.alternatives or one.name in away]
    latest = latest_requests(reading.records)
    booting = {
        node: one.tries[-1].began for node, one in latest.items() if one.tries and node in snapshot.booting
    }
    boot_times = dict(before.boot_times)
    for nodeset in reading.nodesets if before.booting else ():
        if took := [
            now - before.booting[node] for node in nodeset.names & snapshot.warm & before.booting.keys()
        ]:
            boot_times[nodeset.name] = max(*took, 0.9 * boot_times.get(nodeset.name, 0))
    # An alternative's VMs are paid for while the agent is away too, but only those that outlast that are seen.
    by_nodeset = {one.name: dict(_vms(one, before, reading)) for one in followed}
    seconds = Counter[str]()
    for name, vms in by_nodeset.items():
        for node, vm in before.by_nodeset.get(name, {}).items():
            if vm.origin.choice != name and not vm.ended and vms.get(node) == vm:
                seconds[vm.origin.choice] += max(0, round(now) - round(before.read_at))
    node_seconds = before.node_seconds | {
        name: before.node_seconds.get(name, 0) + more for name, more in seconds.items()
    }
    return VMs(now if by_nodeset else 0, by_nodeset, node_seconds, boot_times, booting)


def _vms(nodeset: Nodeset, before: VMs, reading: Reading) -> Iterator[tuple[str, VM]]:
    now, known = reading.snapshot.time, before.by_nodeset.get(nodeset.name, {})
    states = [(group.nodes & nodeset.names, group.flags) for group in reading.snapshot.groups]
    origins = {node: vm.origin for node, vm in known.items() if not vm.ended}
    live = live_vms(states, reading.records, origins, Origin(nodeset.name, nodeset.zones))
    # A try that is under way holds its place under `max_nodes`, but the resume program counts that itself.
    trying = {
        node
        for node, one in latest_requests(reading.records).items()
        if one.tries and not one.tries[-1].ended
    }
    for node in known.keys() | live.keys():
        if node in live and node not in trying:
            yield node, VM(live[node])
        elif node in known and now - (known[node].ended or now) < NAME_IN_USE:
            yield node, replace(known[node], ended=known[node].ended or now)
