"""What the resume program's records say, and which choice each of Slurm's own events is about. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from capacity_circuit.classify import SUCCESS, classify
from capacity_circuit.events import Event
from capacity_circuit.model import Cause, Nodeset
from circuit_agent.base.reconciler import NodesetEvent
from circuit_agent.resume.record import latest_requests
from circuit_agent.slurm.failover.bounces import SAME_MOMENT
from circuit_agent.slurm.failover.notes import FailoverNotes
from circuit_agent.slurm.reading import Reading

SOURCE = "resume program"
TELLING_TAKES = 60  # Seconds, at most, until Slurm shows a failure that it was told of.


class Resumed:
    def __init__(self, reading: Reading, since: float) -> None:
        """What ended before `since` has been read already."""
        self.reading, self.since, self.latest = reading, since, latest_requests(reading.records)
        alternatives = [one for some in reading.alternatives.values() for one in some]
        self.choices: Mapping[str, Nodeset] = {one.name: one for one in (*reading.nodesets, *alternatives)}

    @cached_property
    def told(self) -> list[Event]:
        """The failures that Slurm has been told of. The later Toolkit's reason does not give their cause."""
        found = []
        for record in self.reading.records:
            for request in (one for one in record.requests if one.told_at > max(0, self.since)):
                failure = request.held_failure(record.nodeset)
                diagnosis = classify(failure.error if failure else "")
                found.append(Event(request.told_at, diagnosis, SOURCE, tuple(request.without_vm)))
        return found

    @property
    def may_have_vm(self) -> frozenset[str]:
        return frozenset(
            node for node, request in self.latest.items() if node in request.vms and request.tries
        )

    @property
    def created(self) -> set[str]:
        return {node for node, request in self.latest.items() if request.tries and request.tries[-1].created}

    def _tries(self) -> Iterator[tuple[Nodeset, Event, float]]:
        """Each with the time at which it began."""
        for record in self.reading.records:
            for request, one in record.tries:
                if (
                    one.ended > self.since
                    and (one.error or one.created)
                    and (choice := self.choices.get(one.choice))
                ):
                    diagnosis = classify(one.error) if one.error else SUCCESS
                    zone = one.zones[0] if len(one.zones) == 1 else ""
                    size = len(request.nodes) if one.error else 1
                    yield (
                        choice,
                        Event(one.ended, diagnosis, SOURCE, zone=zone, size=size, held_back=True),
                        one.began,
                    )

    def evidence(
        self, notes: FailoverNotes, seen: Sequence[NodesetEvent]
    ) -> tuple[FailoverNotes, list[NodesetEvent]]:
        """Each try counts once, for the choice that was tried, and Slurm's word of it is left out."""
        found, tries = list[NodesetEvent](), list(self._tries())
        failed_at = {name: time for name, time in notes.tries_failed_at.items() if name in self.choices}
        for choice, event, _ in tries:
            if event.diagnosis.cause is not Cause.SUCCESS:
                failed_at[choice.name] = max(event.time or 0, failed_at.get(choice.name, 0))
        bypassed_at = notes.bypassed_at
        for nodeset, event in seen:
            if event.registration:
                tries += self._by_choice(nodeset, event)
            elif not all(self._told_by_us(node, event) for node in event.nodes):
                found.append((nodeset, event))
                if nodeset.name in self.reading.alternatives:
                    bypassed_at = max(bypassed_at, event.time or 0)
        for choice, event, began in tries:
            # A VM that was launched before the last failure does not show that capacity is back.
            stale = event.diagnosis.cause is Cause.SUCCESS and began < failed_at.get(choice.name, 0)
            found.append((choice, event._replace(time=min(began, event.time or began)) if stale else event))
        resumed_at = max(
            [notes.resumed_at, *(one.began for record in self.reading.records for _, one in record.tries)]
        )
        return replace(
            notes, tries_failed_at=failed_at, bypassed_at=bypassed_at, resumed_at=resumed_at
        ), found

    def _told_by_us(self, node: str, event: Event) -> bool:
        told_at = self.latest[node].told_at if node in self.latest else 0
        return -SAME_MOMENT <= (event.time or 0) - told_at <= TELLING_TAKES

    def _by_choice(self, nodeset: Nodeset, event: Event) -> Iterator[tuple[Nodeset, Event, float]]:
        """A VM that registers, or never does, tells of the choice that made it."""
        by_try = defaultdict(list)
        for node in event.nodes:
            request = self.latest.get(node)
            latest = request.tries[-1] if request and request.tries else None
            by_try[(latest.choice, latest.began) if latest else (nodeset.name, event.time or 0)].append(node)
        for (name, began), nodes in by_try.items():
            if choice := self.choices.get(name):
                yield choice, event._replace(nodes=tuple(nodes)), began
