"""The ledger: each node's latest launch, and the attempts that were made for it. It is in memory.

launch.py         what is known of a launch, and its state
events.py         what can happen to a launch
machine.py        the table of states and events, through which every change of a launch goes
records.py        attempts, denials and the rest
books.py          a second copy of the dollars, by job, with recovery.py for when either copy is lost
file.py           saving and loading, with stored_launch.py, and upgrade.py for what earlier releases stored
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from threading import RLock
from typing import Any
from zlib import crc32

from capacity_circuit.hostlist import fold
from capacity_circuit.model import Cause
from capacity_circuit.offering import Offering
from capacity_circuit.text import month
from capacity_circuit.tracks import BURST
from circuit_agent.platforms.toolkit.requests import BulkInsert
from circuit_agent.slurm.ledger import events, machine
from circuit_agent.slurm.ledger.launch import NO_LAUNCH, UNDER_WAY, Launch, Stage
from circuit_agent.slurm.ledger.records import Attempt, Charge, Denial, Lesson, Summary, Trial
from circuit_agent.slurm.snapshot import Nodes

KEPT = 600  # Seconds for which a launch is remembered after its VM's end, and an attempt after its answer.
LESSON_KEPT = 86400  # Seconds for which an alternative is set aside.


@dataclass(frozen=True)
class _Hostlist:
    """It is folded only if it is logged."""

    nodes: list[str]

    def __str__(self) -> str:
        return fold(self.nodes)


class Ledger:
    """The hook's thread and the pass both write in it, and hold `lock` while they do."""

    def __init__(self) -> None:
        self.lock = RLock()
        self.launches: dict[str, Launch] = {}  # By node.
        self.attempts: dict[str, Attempt] = {}
        self.requests: dict[str, BulkInsert] = {}
        self.denials: dict[str, Denial] = {}  # By job.
        self.trials: dict[str, Trial] = {}  # These are not saved.
        self.summary = Summary()
        self.changed: set[tuple[str, str]] = set()  # Each is a table and a key that have not been saved.
        self._by_stage: dict[Stage, set[str]] = {stage: set() for stage in Stage}
        self.away: set[str] = set()  # Nodes that have, or may have, a VM of an alternative.
        self.spare: set[str] = set()
        self.unbooked: list[Charge] = []
        # Whether ordinary users may not see the books, once Slurm has been read.
        self.private: bool | None = None

    def save(self) -> None:
        self.changed.clear()
        self.unbooked.clear()

    def copy(self) -> "Ledger":
        """For a plan, which takes too long to hold the lock."""
        new = Ledger()
        with self.lock:
            for name in ("launches", "attempts", "denials", "trials", "away", "spare"):
                setattr(new, name, getattr(self, name).copy())
            new.summary = self.summary
            new._by_stage = {stage: set(nodes) for stage, nodes in self._by_stage.items()}
        return new

    # Launches

    def at(self, *stages: Stage) -> Nodes:
        return frozenset().union(*(self._by_stage[stage] for stage in stages))

    def of(self, nodes: Iterable[str]) -> Iterator[tuple[str, Launch]]:
        return ((node, self.launches[node]) for node in nodes if node in self.launches)

    def as_of(self, nodes: Iterable[str], time: float) -> dict[str, Launch]:
        """Without those whose stage has changed since. The hook then knows better than a snapshot of that time."""
        return {node: launch for node, launch in self.of(nodes) if launch.since <= time}

    def tried(self, launch: Launch) -> list[Attempt]:
        return [self.attempts[attempt] for attempt in launch.attempts if attempt in self.attempts]

    def at_google(self, launch: Launch) -> bool:
        """Whether the hook has said that Google took its latest attempt."""
        return any(attempt.operation for attempt in self.tried(launch)[-1:])

    def advance(self, nodes: Iterable[str], event: events.Event, now: float) -> None:
        """The only way in which a launch changes. A node that has none is left out, unless the event begins one."""
        begins = isinstance(event, events.Beginning)
        # The nodes of a large request share one launch, which then has to be copied only once.
        sharing = defaultdict(list)
        for node in nodes:
            if begins or node in self.launches:
                sharing[id(self.launches.get(node))].append(node)
        for alike in sharing.values():
            launch = machine.advance(self.launches.get(alike[0], NO_LAUNCH), event, now, _Hostlist(alike))
            for node in alike:
                self.load(node, launch)

    def load(self, node: str, launch: Launch) -> None:
        """Take in a launch that was stored."""
        self._unlist(node)
        self.set("launches", node, launch)
        self._by_stage[launch.stage].add(node)
        if launch.away:
            self.away.add(node)
        if launch.spare:
            self.spare.add(node)

    def _unlist(self, node: str) -> None:
        if launch := self.launches.get(node):
            self._by_stage[launch.stage].discard(node)
            self.away.discard(node)
            self.spare.discard(node)

    # Other records

    def set(self, table: str, key: str, value: object) -> None:
        """None removes it."""
        entries = getattr(self, table)
        if value is None:
            entries.pop(key, None)
        else:
            entries[key] = value
        self.changed.add((table, key))

    def note(self, **changes: Any) -> None:
        if (new := replace(self.summary, **changes)) != self.summary:
            self.summary = new
            self.changed.add(("summary", ""))

    def charge(self, charges: Sequence[Charge]) -> None:
        self.count(charges)
        self.unbooked += charges

    def count(self, charges: Iterable[Charge]) -> None:
        """Add them to their months' totals."""
        spent = dict(self.summary.spent)
        by_account = {name: dict(accounts) for name, accounts in self.summary.by_account.items()}
        for time, payer, dollars in charges:
            name = month(time)
            spent[name] = spent.get(name, 0) + dollars
            if payer.account:
                accounts = by_account.setdefault(name, {})
                accounts[payer.account] = accounts.get(payer.account, 0) + dollars
        self.note(spent=spent, by_account=dict(sorted(by_account.items())[-2:]))

    def note_outcome(self, circuit: str, cause: Cause | None, time: float) -> None:
        """Keeps each offering's latest failure, and the first success after it."""
        failed_at, made_at = self.summary.failed_at, self.summary.made_at
        if cause is Cause.SUCCESS:
            if circuit in failed_at and made_at.get(circuit, 0) < failed_at[circuit] + BURST <= time:
                self.note(made_at=made_at | {circuit: time})
        elif cause not in (Cause.TRANSIENT, Cause.IGNORED) and time > failed_at.get(circuit, 0):
            self.note(failed_at=failed_at | {circuit: time})

    def learn(self, alternative: Offering, text: str, now: float, *, registers: bool = False) -> None:
        lesson = Lesson(now, text[:300], crc32(alternative.template.encode()), registers)
        self.note(set_aside=self.summary.set_aside | {alternative.name: lesson})

    def lesson(self, alternative: Offering, now: float) -> str:
        """Why the alternative is set aside, if it is."""
        lesson = self.summary.set_aside.get(alternative.name)
        if not lesson or now - lesson.time >= LESSON_KEPT:
            return ""
        return lesson.text if lesson.template == crc32(alternative.template.encode()) else ""

    def deny(self, job: str, nodeset: str, now: float, *, bounced: bool = False) -> None:
        old = self.denials.get(job) or Denial(nodeset, now)
        new = replace(old, bounced=old.bounced | {nodeset: now}) if bounced else old
        if new != self.denials.get(job):
            self.set("denials", job, new)

    # Time passes

    def forget_old(self, now: float) -> None:
        for node, launch in self.of(self.at(Stage.GONE)):
            if now - launch.since > KEPT:
                self._unlist(node)
                self.set("launches", node, None)
        unfinished = [launch for _, launch in self.of(self.at(*UNDER_WAY, Stage.FAILED))]
        needed = {attempt for launch in unfinished for attempt in launch.attempts}
        for attempt in list(self.attempts.values()):
            if attempt.id not in needed and now - (attempt.answered or attempt.began) > KEPT:
                self.set("attempts", attempt.id, None)
        self._forget_requests(unfinished)

    def _forget_requests(self, unfinished: list[Launch]) -> None:
        """Whether home has room again is tested with the request of a VM that is away."""
        away = [launch for _, launch in self.of(self.away)]
        for request in self.requests.keys() - {launch.request for launch in (*unfinished, *away)}:
            self.set("requests", request, None)

    def set_back(self, now: float) -> None:
        """After a step of the clock, times in the future would hold everything up."""
        self.advance(list(self.launches), events.ClockSetBack(), now)
        for attempt in list(self.attempts.values()):
            began, answered = min(attempt.began, now), min(attempt.answered, now)
            self.set("attempts", attempt.id, replace(attempt, began=began, answered=answered))
        for job, denial in list(self.denials.items()):
            self.set("denials", job, replace(denial, since=min(denial.since, now), bounced={}))
        self.note(began=min(self.summary.began, now))
        self.note(read_at=now, vm_ended=0, cause_awaited={}, failed_at={}, made_at={}, registered_at={})
