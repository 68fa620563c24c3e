"""The ledger: each node's latest launch, and the attempts that were made for it. Pure."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from threading import RLock
from typing import Any
from zlib import crc32

from capacity_circuit.model import Cause
from capacity_circuit.offering import OWN, Offering, OfferingKey
from capacity_circuit.tracks import BURST
from circuit_agent.platforms.toolkit.requests import BulkInsert
from circuit_agent.slurm.snapshot import Nodes

KEPT = 600  # Seconds for which a launch is remembered after its VM's end, and an attempt after its answer.
LESSON_KEPT = 86400  # Seconds for which an alternative is set aside.


class Stage(StrEnum):
    WANTED = "wanted"  # Slurm waits for a VM, and none has been asked for.
    ASKED = "asked"  # Compute Engine has not answered, so there may be one.
    CREATED = "created"  # It boots.
    UP = "up"  # It has registered with Slurm.
    FAILED = "failed"  # There is none, and none will be asked for.
    ENDING = "ending"  # Slurm has finished with the node, which may still have one.
    GONE = "gone"


UNDER_WAY = (Stage.WANTED, Stage.ASKED, Stage.CREATED)
WITH_VM = (Stage.ASKED, Stage.CREATED, Stage.UP, Stage.ENDING)


@dataclass(frozen=True)
class Attempt:
    """One request that the hook sends, for some nodes, on one offering."""

    id: str  # Also its requestId, which makes sending it twice harmless.
    nodeset: str
    offering: OfferingKey
    nodes: str
    began: float
    whole: bool = False  # Whether it is to make all its VMs or none.
    operation: str = ""
    answered: float = 0
    cause: Cause | None = None  # Of its failure, or SUCCESS.
    text: str = ""
    errors: tuple[dict[str, str], ...] = ()  # As Google gave them.
    zone: str = ""  # In which it made its VMs.
    partial: bool = False  # It was given up because its job got only some of its flex-start VMs.

    @property
    def failed(self) -> bool:
        return self.cause not in (None, Cause.SUCCESS)


@dataclass(frozen=True)
class Ending:
    """Of a spot VM that has stopped or gone."""

    time: float  # When that was seen.
    preempted: bool
    jobs: dict[str, int] = field(
        default_factory=dict
    )  # Those that it had, each with its restarts until then.


@dataclass(frozen=True)
class Launch:
    """One node's, from Slurm's call to the end of its VM."""

    began: float
    stage: Stage = Stage.ASKED
    since: float = 0  # In this stage. For FAILED, when it was last known to have no VM.
    offering: OfferingKey = OWN
    zone: str = ""  # Of its VM, if that is known.
    asked: float = 0  # When its VM was asked for...
    created: float = 0  # ...and made.
    job: str = ""  # The last that was seen on it while it booted.
    job_seen: float = 0  # When that was first seen.
    spare: bool = False  # No job has its VM: it is a probe's, or a partly failed launch left it behind.
    probe: OfferingKey | None = None
    trial: bool = False  # That probe is an administrator's, and no job may have its VM.
    extra: float = 0  # Dollars for each hour of its VM, above the own choice.
    until: float = 0  # When the time limits of its jobs run out, if it has an `extra`.
    despite_exclusion: bool = False  # The node was excluded before this began.
    run_for: float = 0  # Seconds after which its VM ends by itself, if it is flex-start.
    listed_as_spot: bool = False
    ending: Ending | None = None
    # The rest are known only of a launch that goes through the hook.
    hooked: bool = False
    request: str = ""  # The id of the script's request from which each attempt is made.
    carrier: str = ""  # The id of the request that a script has open for it now.
    attempts: tuple[str, ...] = ()
    timer: float = 0  # When Slurm's ResumeTimeout last began.
    recalled: float = 0  # When Slurm was asked to call the script again, if it has not done so yet.
    leftover: OfferingKey | None = None  # A VM of this offering may still have the node's name.
    unsure: bool = False  # So may one that nobody has heard of.
    given_back: bool = False  # Any VM that it has is to be deleted.
    owed: bool = False  # It has failed, and Slurm does not show that yet...
    told: float = 0  # ...though it was told then.

    @property
    def queued(self) -> bool:
        """At Google, for a flex-start VM."""
        return self.stage is Stage.ASKED and self.offering.flex_start and self.hooked

    @property
    def may_have_vm(self) -> bool:
        """Though its stage says that it has none."""
        return self.unsure or self.given_back


@dataclass(frozen=True)
class Denial:
    """A job that could not get its nodes at once."""

    nodeset: str
    since: float
    bounced: dict[str, float] = field(default_factory=dict)  # By nodeset, when its launch last failed there.
    lent_requeue: bool = False  # It is --no-requeue, and has to be made so again.


@dataclass(frozen=True)
class Lesson:
    """What a try has shown to be wrong with an alternative."""

    time: float
    text: str
    template: int  # A checksum. Another template may suit it.


@dataclass(frozen=True)
class Trial:
    """An alternative that `try` is proving. It lasts only while that command runs."""

    nodeset: str
    offering: OfferingKey
    heard: float  # From the command.
    node: str = ""
    started: float = 0
    progress: str = "waiting for a free node"
    passed: bool | None = None


@dataclass(frozen=True)
class Summary:
    """What the ledger keeps beside its launches."""

    read_at: float = 0
    followed: tuple[str, ...] = ()  # Nodesets, as of then.
    excluded: tuple[str, ...] = ()  # Hostlists, likewise.
    vm_ended: float = 0  # When a VM last went.
    cause_awaited: dict[str, float] = field(
        default_factory=dict
    )  # By node: it failed, and nothing says why yet.
    unhooked: tuple[str, ...] = ()  # Nodesets whose latest launch the hook did not see.
    saved: dict[str, int] = field(default_factory=dict)  # Jobs, by nodeset.
    boot_seconds: dict[str, float] = field(default_factory=dict)  # By nodeset, about the longest lately.
    # By the name of an offering's circuit.
    failed_at: dict[str, float] = field(default_factory=dict)
    made_at: dict[str, float] = field(default_factory=dict)  # When it last gave a VM after a failure.
    node_seconds: dict[str, float] = field(default_factory=dict)
    dollars: dict[str, float] = field(default_factory=dict)  # Above the own choice.
    set_aside: dict[str, Lesson] = field(default_factory=dict)
    spent: dict[str, float] = field(default_factory=dict)  # Those dollars, by month.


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

    def save(self) -> None:
        """This one is only in memory."""
        self.changed.clear()

    def at(self, *stages: Stage) -> Nodes:
        return frozenset().union(*(self._by_stage[stage] for stage in stages))

    def of(self, nodes: Iterable[str]) -> Iterator[tuple[str, Launch]]:
        return ((node, self.launches[node]) for node in nodes if node in self.launches)

    def tried(self, launch: Launch) -> list[Attempt]:
        return [self.attempts[one] for one in launch.attempts if one in self.attempts]

    def put(self, node: str, launch: Launch | None) -> None:
        if old := self.launches.get(node):
            self._by_stage[old.stage].discard(node)
            self.away.discard(node)
            self.spare.discard(node)
        self.set("launches", node, launch)
        if launch:
            self._by_stage[launch.stage].add(node)
            has_vm = launch.stage in WITH_VM or (launch.given_back and launch.stage is not Stage.GONE)
            self.away.update([node] * (has_vm and launch.offering != OWN))
            self.spare.update([node] * launch.spare)

    def update(self, nodes: Iterable[str], **changes: Any) -> None:
        # The nodes of a large request share one launch, which then has to be copied only once.
        copies: dict[int, tuple[Launch, Launch]] = {}
        for node, old in list(self.of(nodes)):
            if id(old) not in copies:
                copies[id(old)] = old, replace(old, **changes)
            self.put(node, copies[id(old)][1])

    def begin(self, nodes: Iterable[str], launch: Launch) -> None:
        """Slurm frees a node after SuspendTimeout, whether or not its last VM has been deleted."""
        for node in nodes:
            old = self.launches.get(node)
            leftover = old and (old.offering if old.created or old.stage in WITH_VM else old.leftover)
            self.put(node, replace(launch, leftover=leftover) if leftover else launch)

    def give_back(self, nodes: Iterable[str], now: float) -> None:
        """Their VMs, or their places in Google's queue.

        A VM that boots may register at any moment, and get a job. So no script has it until its node has
        been recalled: Slurm does that only if it has not registered, and ignores it from then on.
        """
        for node, one in list(self.of(nodes)):
            wanted = replace(one, stage=Stage.WANTED, since=now, created=0)
            carrier = one.carrier if one.queued else ""
            self.put(node, replace(wanted, given_back=True, leftover=one.offering, carrier=carrier))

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

    def failed(self, circuit: str, cause: Cause | None, time: float) -> None:
        failed_at = self.summary.failed_at
        if cause not in (Cause.SUCCESS, Cause.TRANSIENT, Cause.IGNORED) and time > failed_at.get(circuit, 0):
            self.note(failed_at=failed_at | {circuit: time})
        if (
            cause is Cause.SUCCESS
            and self.summary.made_at.get(circuit, 0) < failed_at.get(circuit, 0) + BURST <= time
            and circuit in failed_at
        ):
            self.note(made_at=self.summary.made_at | {circuit: time})

    def learn(self, alternative: Offering, text: str, now: float) -> None:
        lesson = Lesson(now, text[:300], crc32(alternative.template.encode()))
        self.note(set_aside=self.summary.set_aside | {alternative.name: lesson})

    def lesson(self, alternative: Offering, now: float) -> str:
        found = self.summary.set_aside.get(alternative.name)
        holds = (
            found
            and now - found.time < LESSON_KEPT
            and found.template == crc32(alternative.template.encode())
        )
        return found.text if found and holds else ""

    def deny(self, job: str, nodeset: str, now: float, *, bounced: bool = False) -> None:
        old = self.denials.get(job) or Denial(nodeset, now)
        new = replace(old, bounced=old.bounced | {nodeset: now}) if bounced else old
        if new != self.denials.get(job):
            self.set("denials", job, new)

    def copy(self) -> "Ledger":
        """For a plan, which takes too long to hold the lock."""
        new = Ledger()
        with self.lock:
            for name in ("launches", "attempts", "denials", "trials", "away", "spare"):
                setattr(new, name, getattr(self, name).copy())
            new.summary, new._by_stage = (
                self.summary,
                {stage: set(some) for stage, some in self._by_stage.items()},
            )
        return new

    def forget_old(self, now: float) -> None:
        for node, launch in list(self.of(self._by_stage[Stage.GONE])):
            if now - launch.since > KEPT:
                self.put(node, None)
        unfinished = [launch for _, launch in self.of(self.at(*UNDER_WAY, Stage.FAILED))]
        attempts = {one for launch in unfinished for one in launch.attempts}
        for one in list(self.attempts.values()):
            if one.id not in attempts and now - (one.answered or one.began) > KEPT:
                self.set("attempts", one.id, None)
        # Whether home has room again is tested with the request of a VM that is away.
        in_use = {launch.request for launch in (*unfinished, *(one for _, one in self.of(self.away)))}
        for request in self.requests.keys() - in_use:
            self.set("requests", request, None)

    def set_back(self, now: float) -> None:
        """After a step of the clock, times in the future would hold everything up."""

        def capped(entry: Any) -> Any:
            return replace(
                entry,
                **{
                    key: now
                    for key, one in vars(entry).items()
                    if type(one) is float and one > now and key != "until"
                },
            )

        for node, launch in list(self.launches.items()):
            self.put(node, capped(launch))
        for attempt in list(self.attempts.values()):
            self.set("attempts", attempt.id, capped(attempt))
        for job, denial in list(self.denials.items()):
            self.set("denials", job, replace(denial, since=min(denial.since, now), bounced={}))
        self.note(read_at=now, vm_ended=0, cause_awaited={}, failed_at={}, made_at={})
