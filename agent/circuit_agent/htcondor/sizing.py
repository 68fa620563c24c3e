"""Sizing a managed instance group to its jobs, within the circuit's allowance. Pure."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from capacity_circuit.policy import Decision
from circuit_agent.config import NodesetSection
from circuit_agent.htcondor.memory import Memory
from circuit_agent.htcondor.packing import Room, vm_size
from circuit_agent.htcondor.snapshot import Group, Size, Snapshot
from circuit_agent.scheduler import Action

STUCK = 600  # Seconds in creation with no error to show for it.
JOINING = 900  # Seconds for a new VM to join the pool.
GROW, DELETE, RETIRE = "grow", "delete", "retire"


@dataclass(frozen=True)
class Need:
    more: int  # VMs beyond those that exist or are on their way.
    spare: list[str]  # VMs with no job, that no waiting job needs.
    stuck: list[str]
    creating: int
    lost: list[str]  # Created, and never joined the pool.


def need(
    nodeset: NodesetSection, group: Group, demand: Counter[Size], snapshot: Snapshot, memory: Memory
) -> Need:
    def age(vm: str) -> float:
        return snapshot.time - memory.first_seen.get(vm, snapshot.time)

    present = {vm: one for vm, one in group.instances.items() if vm not in memory.retired}
    live = {vm: snapshot.machines[vm] for vm in present if vm in snapshot.machines}
    absent = {vm: one for vm, one in present.items() if vm not in live and vm not in snapshot.working}
    stuck = [vm for vm, one in absent.items() if one.creating and (one.failing or age(vm) > STUCK)]
    coming = [vm for vm in absent if vm not in stuck]  # However late: its replacement would be no better.
    unlisted = max(0, group.target - len(group.instances))
    busy = sorted(vm for vm, machine in live.items() if machine.busy or vm in snapshot.working)
    idle = sorted(live.keys() - set(busy))
    have = [*(live[vm].free for vm in busy + idle), *[vm_size(nodeset)] * (len(coming) + unlisted)]

    room = Room([*have, *[vm_size(nodeset)] * max(0, nodeset.max_size - group.target)])
    for size, number in sorted(demand.items(), key=lambda item: (item[0].gpus, item[0]), reverse=True):
        room.take(size, number)
    unused = [place for place in range(len(busy), len(room.vms)) if place not in room.used]
    kept = room.used.union(unused[: nodeset.min_idle])
    return Need(
        more=sum(place >= len(have) for place in kept),
        spare=[vm for place, vm in enumerate(idle, len(busy)) if place not in kept],
        stuck=stuck,
        lost=[vm for vm in coming if age(vm) > JOINING],
        creating=unlisted + sum(absent[vm].creating for vm in coming),
    )


def plan(
    nodeset: NodesetSection,
    group: Group,
    found: Need,
    decision: Decision,
    snapshot: Snapshot,
    memory: Memory,
    idle_time: float,
) -> Iterator[Action]:
    """A VM is first told to take no more jobs, and deleted only once it has left the pool with none."""
    name = nodeset.name
    gone = [
        vm
        for vm in memory.retired
        if vm in group.instances and vm not in snapshot.machines and vm not in snapshot.working
    ]
    for vm in found.spare:
        if snapshot.time - memory.spare_since.get(vm, snapshot.time) >= idle_time:
            argv = ("condor_off", "-peaceful", "-startd", "-name", snapshot.machines[vm].name)
            yield Action(RETIRE, vm, argv, name, (vm,))
    if doomed := sorted(gone + found.stuck)[:1000]:
        yield Action(DELETE, ", ".join(doomed)[:200], tuple(group.instances[vm].link for vm in doomed), name)
        return  # A deletion changes the size, so growing waits for the next pass.
    more = found.more if decision.allowance is None else min(found.more, decision.allowance - found.creating)
    if more > 0:
        size = group.target + more
        yield Action(GROW, f"{name} to {size}", (str(group.target), str(size)), name)


def spare_since(memory: Memory, needs: Mapping[str, Need], now: float) -> dict[str, float]:
    return {vm: memory.spare_since.get(vm, now) for found in needs.values() for vm in found.spare}
