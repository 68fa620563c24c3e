"""What Slurm and the platform say of launches. For one that the hook did not see, that is all that is known."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from capacity_circuit.classify import is_shortage
from capacity_circuit.events import Event
from capacity_circuit.model import Cause, Nodeset
from capacity_circuit.offering import OWN
from capacity_circuit.policy import AHEAD
from circuit_agent.base.reconciler import NodesetEvent
from circuit_agent.platforms.platform import Platform
from circuit_agent.slurm.launches import accounting
from circuit_agent.slurm.launches.observe import sources, starts
from circuit_agent.slurm.launches.observe.stops import NO_VM_FOR
from circuit_agent.slurm.launches.observe.unhooked import HookWatch
from circuit_agent.slurm.ledger import Ledger, events
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Snapshot

LOG_LAG = 15  # Seconds. A line can be dated this long before the read that missed it.


def gather(ledger: Ledger, reading: Reading, platform: Platform) -> list[NodesetEvent]:
    """Failures and successes, in order, from the platform's log, nodes' reasons and jobs' comments."""
    snapshot = reading.snapshot
    # After a restart the log is read again, and what was made of it the first time stands.
    lines = [line for line in reading.launch_lines if line.time > ledger.summary.read_at - LOG_LAG]
    said = list(sources.from_launch_log(lines, platform))
    commented = _explained_by_jobs(said, ledger, snapshot, platform)
    said += [*sources.from_node_reasons(snapshot, platform), *commented]
    return [
        part
        for event in sorted(said, key=lambda event: event.time or 0)
        if (event.time or 0) <= snapshot.time + AHEAD
        for part in _by_nodeset(event, ledger, reading)
    ]


def _explained_by_jobs(
    logged: list[Event], ledger: Ledger, snapshot: Snapshot, platform: Platform
) -> list[Event]:
    """A reason that hides the cause may be gone before the job is told it, so the failure is remembered."""
    summary, now = ledger.summary, snapshot.time
    blank = sources.unexplained_failures(snapshot, platform)
    new = {node: time for node, time in blank if summary.read_at - 1 <= time <= now + AHEAD}
    explained = ledger.at(Stage.FAILED).union(*(event.nodes for event in logged))
    awaited = {
        node: time
        for node, time in (summary.cause_awaited | new).items()
        if node not in explained and now - time < NO_VM_FOR
    }
    commented = list(sources.from_job_comments(awaited, snapshot, platform))
    explained = explained.union(*(event.nodes for event in commented))
    ledger.note(cause_awaited={node: time for node, time in awaited.items() if node not in explained})
    return commented


def _by_nodeset(event: Event, ledger: Ledger, reading: Reading) -> Iterator[NodesetEvent]:
    nodes = frozenset(event.nodes)
    if event.registration:
        # If nobody returns it, as with `observe_only`, a node whose launch has failed goes on to time out.
        nodes -= ledger.at(Stage.FAILED, Stage.WANTED)
    for nodeset in reading.nodesets:
        if its_nodes := nodeset.names & nodes:
            yield nodeset, event._replace(nodes=tuple(its_nodes))


def take(
    nodeset: Nodeset, event: Event, ledger: Ledger, reading: Reading, platform: Platform, watch: HookWatch
) -> Iterator[NodesetEvent]:
    """Enter one of those. Yields it as evidence, unless the hook has reported the same already."""
    now = reading.snapshot.time
    time = event.time or now
    missed = [node for node in event.nodes if _came_and_went(ledger.launches.get(node), time)]
    starts.begin(missed, min(time, ledger.summary.read_at), ledger, now)
    launches = ledger.as_of(event.nodes, now)
    pending = {node for node, launch in launches.items() if _awaited_an_outcome(launch, time)}
    if event.diagnosis.cause is Cause.SUCCESS:
        news = {node: launch for node, launch in launches.items() if not launch.hooked}
        ledger.advance(pending & news.keys(), events.MadeAlone(time), now)
    else:
        news = _unreported_failures(launches, pending, event)
        if not event.registration and not platform.may_leave_vm.match(event.diagnosis.text):
            ledger.advance(pending | _ended_without_vm(launches), events.FailedAlone(time), now)
    if event.diagnosis.cause is Cause.SUCCESS or is_shortage(event.diagnosis.text):
        watch.missed(nodeset, [news[node] for node in pending & news.keys()])
    yield from accounting.by_offering(nodeset, event, news, ledger, reading)


def _came_and_went(launch: Launch | None, time: float) -> bool:
    """Whether the event is of a launch that no pass saw."""
    return launch is None or (launch.stage is Stage.GONE and launch.since < time)


def _awaited_an_outcome(launch: Launch, time: float) -> bool:
    return launch.stage in (Stage.WANTED, Stage.ASKED) and launch.began <= time + 1


def _ended_without_vm(launches: Mapping[str, Launch]) -> set[str]:
    """The node's state can show the failure before anything says that it was one."""
    return {node for node, launch in launches.items() if launch.stage is Stage.ENDING and not launch.created}


def _unreported_failures(
    launches: Mapping[str, Launch], pending: set[str], event: Event
) -> dict[str, Launch]:
    news = {}
    for node, launch in launches.items():
        if node in pending and launch.stage is Stage.WANTED and launch.may_have_unheard_vm:
            # A script that found no agent has launched the own choice by itself.
            news[node] = replace(launch, offering=OWN)
            continue
        lost_the_agent = node in pending and launch.stage is Stage.ASKED
        never_registered = event.registration and launch.stage is not Stage.GONE  # The hook cannot see that.
        if not launch.hooked or lost_the_agent or never_registered:
            news[node] = launch
    return news
