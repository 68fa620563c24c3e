"""Launches, from the lines of resume.log and slurmctld.log together. Most failures take several lines."""

import re
from collections.abc import Iterator
from itertools import groupby

from capacity_circuit import hostlist, toolkit_log
from capacity_circuit.classify import SUCCESS, Diagnosis, classify, in_googles_words
from capacity_circuit.events import TIMED_OUT, Event, failure_event
from capacity_circuit.history import Tally, What
from capacity_circuit.loglines import REASON_SET, Line
from capacity_circuit.model import Cause
from capacity_circuit.tracks import BURST

CONTROLLER_LOG = "slurmctld.log"
NO_CAUSE = "Force clear booting state: a stockout or a quota, and resume.log says which"
_LONGEST_BURST, _MOST_LINES, _MOST_REMEMBERED = 120, 20_000, 200_000
# How a reason starts if slurm-gcp has put nothing in front of Google's error, or ParallelCluster has EC2's code.
_BARE_ERROR = re.compile(r"\(Code:|<HttpError \d|The resource '?projects/")

_GROUP = re.compile(r"resourcePolicies/([\w-]+)")
_TIMEOUT = re.compile(r"node (\S+) not resumed by ResumeTimeout\((\d{1,9})")
_RESPONDING = re.compile(r"Node ([\w.-]+) now responding")
_WAKING = re.compile(r"(?:POWER: )?power_save: (?:pid \d+ )?waking nodes (\S+)")
_ENDED_JOB = re.compile(
    r"(requeue job|Killing) (?:JobId=|job_id )?(\S+) (?:due to failure of|on failed) node (\S+)"
)
_COMMENT = re.compile(r"_?update_job: setting admin_comment to (.*) for JobId=(\S+)", re.DOTALL)
_STARTED = re.compile(r"(?:sched\S* )+(?:Allocate|Started) JobId=(\S+) ")
_TELLING = re.compile(
    r"\[own choice|\[[^]]+\] (No VM for|Made) |insert requests f|failed to add "
    r"|resume \S+$|placement group failed|Fatal exception"
    r"|Marking|Resetting|created \d|\d+ instances f|errors from|bulkInsert API|update_node: node \S+ reason"
    r"|node \S+ not res|Node \S+ now r|(POWER: )?power_save|requeue job|Killing|_?update_job: setting admin|sched"
)


def is_telling(message: str) -> bool:
    return bool(_TELLING.match(message))


def is_read(line: Line) -> bool:
    """An error that starts in a known way can go on in one that is not."""
    return bool(events_of(line) or toolkit_log.failed_group(line.message) or toolkit_log.crash(line.message))


class LaunchLog:
    """Lines may come in either order of time. Those that are close together are read together."""

    def __init__(self) -> None:
        self._burst: list[tuple[Line, list[Event]]] = []
        # By node.
        self._failed_at: dict[str, float] = {}
        self._woken_at: dict[str, float] = {}
        self._last_failure: dict[str, Event] = {}  # By nodeset.
        self._requeued: dict[str, tuple[str, float]] = {}  # By job, its nodeset and when.

    def read(self, line: Line) -> Iterator[Event | Tally]:
        """Raises ValueError for a line with a bad hostlist."""
        if is_telling(line.message):
            events = events_of(line)
            if self._burst and self._ends_burst(line.time):
                yield from self.finish()
            self._burst.append((line, events))

    def _ends_burst(self, time: float) -> bool:
        (first, _), (last, _) = self._burst[0], self._burst[-1]
        return (
            abs(time - last.time) > BURST
            or abs(time - first.time) > _LONGEST_BURST
            or len(self._burst) > _MOST_LINES
        )

    def finish(self) -> Iterator[Event | Tally]:
        burst, self._burst = sorted(self._burst, key=lambda one: one[0].time), []
        lines = [line for line, _ in burst]
        if len(self._failed_at) + len(self._woken_at) + len(self._requeued) > _MOST_REMEMBERED:
            self._failed_at, self._woken_at, self._requeued = {}, {}, {}
        told = [*_in_context(burst), *_from_comments(lines)]
        alternatives = list(filter(toolkit_log.is_alternatives, told))
        told = [one for one in told if not toolkit_log.is_alternatives(one)]
        failures = [
            self._with_cause(event)
            for event in _merged([one for one in told if one.diagnosis is not SUCCESS])
        ]
        self._failed_at |= {node: event.time or 0 for event in failures for node in event.nodes}
        others = [event for line in lines for event in self._of_registration(line)]
        timed_out = [node for event in others if event.diagnosis is not SUCCESS for node in event.nodes]
        yield from sorted(
            [*failures, *(one for one in told if one.diagnosis is SUCCESS), *alternatives, *others],
            key=lambda one: one.time or 0,
        )
        never_launched = {node for event in failures if not event.preempted for node in event.nodes}.union(
            timed_out
        )
        for line in lines:
            yield from self._of_job(line, never_launched)

    def _with_cause(self, event: Event) -> Event:
        """A probe has no job to be told its cause, so it is taken to be the same as the last."""
        last = self._last_failure.get(event.subject)
        if event.guessed and last and last.diagnosis.cause is Cause.QUOTA:
            event = event._replace(diagnosis=last.diagnosis._replace(text=NO_CAUSE))
        if event.diagnosis.cause is not Cause.IGNORED:
            self._last_failure[event.subject] = event
        return event._replace(zone=last.zone) if event.guessed and last else event

    def _of_registration(self, line: Line) -> Iterator[Event]:
        if waking := _WAKING.match(line.message):
            self._woken_at |= dict.fromkeys(_names(waking[1]), line.time)
        elif responding := _RESPONDING.match(line.message):
            event = Event(line.time, SUCCESS, CONTROLLER_LOG, (responding[1],), registration=True)
            began, last = self._woken_at.pop(responding[1], line.time), self._last_failure.get(event.subject)
            # A VM that was launched before the last failure does not show that capacity is back.
            yield event._replace(time=began) if last and began < (last.time or 0) <= line.time else event
        elif timeout := _TIMEOUT.match(line.message):
            # With nobody to return it, a node whose launch has failed goes on to time out.
            node, began = timeout[1], line.time - int(timeout[2]) - BURST
            if not max(began, self._woken_at.get(node, 0)) <= self._failed_at.get(node, -1) < line.time:
                yield Event(
                    line.time, Diagnosis(Cause.UNKNOWN, TIMED_OUT), CONTROLLER_LOG, (node,), registration=True
                )

    def _of_job(self, line: Line, never_launched: set[str]) -> Iterator[Tally]:
        if ended := _ENDED_JOB.match(line.message):
            what, job, node = ended.groups()
            if node in never_launched:
                nodeset = node.rpartition("-")[0] or node
                yield Tally(nodeset, What.KILLED if what == "Killing" else What.REQUEUED)
                self._requeued[job] = nodeset, line.time
        elif (started := _STARTED.match(line.message)) and (requeue := self._requeued.pop(started[1], None)):
            yield Tally(requeue[0], What.WAITED, max(0, round(line.time - requeue[1])))


def _names(text: str) -> frozenset[str]:
    try:
        return hostlist.expand(text)
    except ValueError:
        return frozenset()


def events_of(line: Line) -> list[Event]:
    """What a line says on its own."""
    message = line.message.removeprefix("[own choice] ")
    if event := toolkit_log.hook_event(*line) or toolkit_log.resume_event(line.time, message):
        return [event]
    if not (found := REASON_SET.match(message)):
        return toolkit_log.partial_events(line.time, message)
    node, reason = found[1], found[2]
    if toolkit_log.BLANK_REASON.match(reason):
        return [Event(line.time, Diagnosis(Cause.STOCKOUT, NO_CAUSE), CONTROLLER_LOG, (node,), guessed=True)]
    if toolkit_log.PREEMPTED.match(reason):
        return [
            Event(line.time, Diagnosis(Cause.IGNORED, reason[:100]), CONTROLLER_LOG, (node,), preempted=True)
        ]
    of_launch = (
        toolkit_log.LAUNCH_ERROR.match(reason) or _BARE_ERROR.match(reason) or in_googles_words(reason)
    )
    return [failure_event(line.time, reason, CONTROLLER_LOG, frozenset([node]))] if of_launch else []


def _in_context(burst: list[tuple[Line, list[Event]]]) -> Iterator[Event]:
    """Some lines leave their nodes, or their true cause, to an earlier one."""
    resumed, groups = "", dict[str, str]()
    for line, events in burst:
        resumed = toolkit_log.resumed_nodes(line.message) or resumed
        if group := toolkit_log.failed_group(line.message):
            groups[group[0]] = group[1]
        elif error := toolkit_log.crash(line.message):
            yield failure_event(line.time, error, toolkit_log.RESUME_LOG, _names(resumed))
        else:
            for event in events:
                named = _GROUP.search(event.diagnosis.text) if groups else None
                yield (
                    event._replace(diagnosis=classify(groups[named[1]]))
                    if named and named[1] in groups
                    else event
                )


def _from_comments(lines: list[Line]) -> Iterator[Event]:
    """Toolkit v1.100.0 tells only the job why its node failed."""
    ended = {found[2]: (line.time, found[3]) for line in lines if (found := _ENDED_JOB.match(line.message))}
    for line in lines:
        if (found := _COMMENT.fullmatch(line.message.rstrip())) and toolkit_log.LAUNCH_ERROR.match(found[1]):
            time, node = ended.get(found[2], (line.time, ""))
            yield failure_event(time, found[1], CONTROLLER_LOG, frozenset([node] if node else []))


def _merged(failures: list[Event]) -> Iterator[Event]:
    """One event for each failure, with all its nodes and the fullest account of it."""
    for _, its in groupby(
        sorted(failures, key=lambda one: (one.subject, one.time or 0)), lambda one: one.subject
    ):
        groups: list[tuple[Event, set[str]]] = []
        for event in its:
            for place in range(len(groups) - 1, max(-1, len(groups) - 10), -1):
                first, nodes = groups[place]
                if _same_failure(first, nodes, event):
                    groups[place] = max(first, event, key=_fullness)._replace(time=first.time), nodes
                    nodes.update(event.nodes)
                    break
            else:
                groups.append((event, set(event.nodes)))
        yield from (event._replace(nodes=tuple(hostlist.ordered(nodes))) for event, nodes in groups)


def _same_failure(first: Event, nodes: set[str], event: Event) -> bool:
    apart, alike = (event.time or 0) - (first.time or 0), first.diagnosis.text == event.diagnosis.text
    if first.guessed or event.guessed or not nodes or not event.nodes:
        alike |= first.guessed != event.guessed or first.diagnosis.cause is event.diagnosis.cause
    same_nodes = not nodes.isdisjoint(event.nodes) and first.preempted == event.preempted
    return (same_nodes and apart < BURST / 2) or (alike and apart <= 1 and first.preempted == event.preempted)


def _fullness(event: Event) -> tuple[bool, bool, int]:
    return not event.guessed, event.diagnosis.cause is not Cause.UNKNOWN, len(event.diagnosis.text)
