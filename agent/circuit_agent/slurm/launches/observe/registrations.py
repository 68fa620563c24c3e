"""VMs that have registered with Slurm since the last read."""

from collections.abc import Iterable, Iterator

from capacity_circuit.classify import SUCCESS, Diagnosis
from capacity_circuit.events import REFUSED, Event
from capacity_circuit.model import MAX_TEXT, Cause, Nodeset
from capacity_circuit.offering import OWN
from circuit_agent.base.reconciler import NodesetEvent
from circuit_agent.slurm.launches import accounting
from circuit_agent.slurm.launches.observe import starts
from circuit_agent.slurm.launches.observe.unhooked import HookWatch
from circuit_agent.slurm.ledger import Ledger, events
from circuit_agent.slurm.ledger.launch import UNDER_WAY, Launch, Purpose, Stage, State
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Nodes


def follow(ledger: Ledger, reading: Reading, watch: HookWatch) -> Iterator[NodesetEvent]:
    """Yields the evidence."""
    new = (reading.snapshot.warm & reading.managed) - ledger.at(Stage.UP)
    if not new:
        return
    new -= reading.snapshot.having("invalid_reg")
    for nodeset in reading.nodesets:
        if nodes := new & nodeset.names:
            yield from _register(nodeset, nodes, ledger, reading, watch)


def _register(
    nodeset: Nodeset, nodes: Nodes, ledger: Ledger, reading: Reading, watch: HookWatch
) -> Iterator[NodesetEvent]:
    now = reading.snapshot.time
    missed = [node for node in nodes if _of_unseen_launch(ledger.launches.get(node), now)]
    starts.begin(missed, ledger.summary.read_at, ledger, now)
    before = {node: launch for node, launch in ledger.of(nodes) if launch.began <= now}
    watch.missed(nodeset, [launch for launch in before.values() if launch.state is State.UNHOOKED])
    _note_boot_time(nodeset, before.values(), ledger, now)
    ledger.advance(before, events.Registered(), now)
    _forgive(nodeset, [launch for _, launch in ledger.of(before)], ledger)
    if nodeset.name in ledger.summary.followed:  # Otherwise the VM may have been up for a long time.
        booted = dict(ledger.of(node for node, launch in before.items() if launch.stage is not Stage.ENDING))
        event = Event(now, SUCCESS, "node state", registration=True)
        yield from accounting.by_offering(nodeset, event, booted, ledger, reading)


def _forgive(nodeset: Nodeset, registered: Iterable[Launch], ledger: Ledger) -> None:
    """An alternative that was set aside is used again."""
    lessons = dict(ledger.summary.set_aside)
    for launch in registered:
        name = launch.offering.circuit_name(nodeset.name)
        if name in lessons and (launch.purpose is Purpose.TRIAL or not lessons[name].registers):
            del lessons[name]
    ledger.note(set_aside=lessons)


def refusals(ledger: Ledger, reading: Reading) -> Iterator[NodesetEvent]:
    """Own choices that have registered with less than slurm.conf gives their nodes. giving_back.py has the others."""
    snapshot = reading.snapshot
    for group in snapshot.groups if snapshot.refused else ():
        if snapshot.refused.isdisjoint(group.nodes):
            continue
        diagnosis = Diagnosis(Cause.UNKNOWN, f"{REFUSED}: {group.reason}"[:MAX_TEXT])
        for nodeset in reading.nodesets:
            nodes = [
                node
                for node, launch in ledger.of(group.nodes & nodeset.names)
                if launch.offering == OWN and launch.stage in UNDER_WAY and launch.began <= group.time + 1
            ]
            if nodes:
                yield nodeset, Event(group.time, diagnosis, "node reason", tuple(nodes), registration=True)


def _of_unseen_launch(last: Launch | None, now: float) -> bool:
    if last is None:
        return True
    came_back = last.stage is Stage.ENDING and last.created  # As after a drain that was to power it down.
    return last.stage not in UNDER_WAY and not came_back and last.since <= now


def _note_boot_time(nodeset: Nodeset, launches: Iterable[Launch], ledger: Ledger, now: float) -> None:
    """The wait in Google's queue is no part of it."""
    took = [
        now - (launch.created if launch.offering.flex_start else launch.asked)
        for launch in launches
        if launch.hooked and launch.state is State.BOOTING
    ]
    if took:
        known = ledger.summary.boot_seconds
        ledger.note(boot_seconds=known | {nodeset.name: max(*took, 0.9 * known.get(nodeset.name, 0))})
