"""Sizing a managed instance group to its jobs, within the circuit's allowance. Pure."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from capacity_circuit.decision import Decision
from circuit_agent.base.actions import Action
from circuit_agent.config import NodesetConfig
from circuit_agent.htcondor.packing import Room, vm_size
from circuit_agent.htcondor.sizing.actions import Delete, Grow, Retire, RetireAgain
from circuit_agent.htcondor.sizing.notes import SizingNotes
from circuit_agent.htcondor.snapshot import Instance, InstanceGroup, PoolSnapshot, Size

STUCK = 600  # Seconds in creation.
JOINING = 900  # Seconds for a new VM to join the pool.
LEAVING = 300  # Seconds for a retired VM with no job to leave it.


@dataclass(frozen=True)
class Shortfall:
    more: int  # VMs beyond those that exist or are on their way.
    spare: list[str]  # VMs with no job, that no waiting job needs. They may be lost ones.
    stuck: list[str]
    creating: int
    lost: list[str]  # Created, and never joined the pool.


def need(
    nodeset: NodesetConfig,
    group: InstanceGroup,
    demand: Counter[Size],
    decision: Decision,
    snapshot: PoolSnapshot,
    notes: SizingNotes,
) -> Shortfall:
    def age(vm: str) -> float:
        return notes.age(vm, snapshot.time)

    def hopeless(vm: str, instance: Instance) -> bool:
        # With the circuit closed it would be replaced at once, so the group's own retries are better.
        return instance.creating and ((instance.failing and decision.limited) or age(vm) > STUCK)

    present = {vm: one for vm, one in group.instances.items() if vm not in notes.retired}
    live = {vm: snapshot.machines[vm] for vm in present if vm in snapshot.machines}
    absent = {vm: one for vm, one in present.items() if vm not in live and vm not in snapshot.working}
    queued = {vm for vm, one in absent.items() if one.creating and nodeset.flex_start}  # That can take days.
    stuck = [vm for vm, one in absent.items() if vm not in queued and hopeless(vm, one)]
    coming = [vm for vm in absent if vm not in stuck]  # However late: its replacement would be no better.
    unlisted = max(0, group.target - len(group.instances))
    busy = sorted(vm for vm, machine in live.items() if machine.busy or vm in snapshot.working)
    idle = sorted(live.keys() - set(busy))
    empty = vm_size(nodeset, snapshot)
    have = [*(live[vm].free for vm in busy + idle), *[empty] * (len(coming) + unlisted)]

    room = Room([*have, *[empty] * max(0, nodeset.max_size - group.target)])
    for size, number in sorted(demand.items(), key=lambda item: (item[0].gpus, item[0]), reverse=True):
        room.take(size, number)
    unused = [place for place in range(len(busy), len(room.vms)) if place not in room.used]
    kept = room.used.union(unused[: nodeset.min_idle])
    lost = [vm for vm in coming if age(vm) > JOINING and vm not in queued]
    jobless = enumerate(idle + coming, len(busy))
    return Shortfall(
        more=sum(place >= len(have) for place in kept),
        spare=[vm for place, vm in jobless if place not in kept and (vm in live or vm in lost)],
        stuck=stuck,
        lost=lost,
        creating=unlisted + sum(absent[vm].creating for vm in coming),
    )


def plan(
    nodeset: NodesetConfig,
    group: InstanceGroup,
    found: Shortfall,
    decision: Decision,
    snapshot: PoolSnapshot,
    notes: SizingNotes,
    idle_time: float,
) -> Iterator[Action]:
    """A VM is first told to take no more jobs, and deleted only once it has left the pool with none."""
    name, now = nodeset.name, snapshot.time

    gone = []
    for vm in sorted(group.instances.keys() & notes.retired):
        if vm not in snapshot.machines and vm not in snapshot.working:
            gone.append(vm)
        elif vm in snapshot.machines and not snapshot.machines[vm].busy and notes.age(vm, now) > LEAVING:
            # It has rebooted, or the agent died before telling it.
            yield RetireAgain(vm, snapshot.machines[vm].name, nodeset=name)
    for vm in found.spare:
        unneeded_for = now - notes.spare_since.get(vm, now)
        if vm in found.lost:
            # It cannot be told anything. The wait outlasts a restart of the collector, which hides every VM.
            gone += [vm] if unneeded_for >= idle_time + JOINING else []
        elif unneeded_for >= idle_time:
            yield Retire(vm, snapshot.machines[vm].name, nodeset=name)
    if doomed := sorted(gone + found.stuck)[:1000]:
        yield Delete(tuple(doomed), tuple(group.instances[vm].link for vm in doomed), nodeset=name)
        return  # A deletion changes the size, so growing waits for the next pass.
    more = found.more if decision.allowance is None else min(found.more, decision.allowance - found.creating)
    if more > 0:
        yield Grow(group.target, group.target + more, nodeset=name)


def spare_since(notes: SizingNotes, needs: Mapping[str, Shortfall], now: float) -> dict[str, float]:
    return {vm: notes.spare_since.get(vm, now) for found in needs.values() for vm in found.spare}
