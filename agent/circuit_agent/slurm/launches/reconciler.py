"""What a pass does about launches that go through the hook."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf

from capacity_circuit.decision import Decision
from capacity_circuit.model import Nodeset
from circuit_agent.base.actions import Action
from circuit_agent.base.notes import Notes
from circuit_agent.base.reconciler import ALERT, QUIET, SOON, Observation, Plan, Reconciler
from circuit_agent.slurm.actions import (
    AllowRequeue,
    FailNodes,
    ForbidRequeue,
    MoveOff,
    Probe,
    Recall,
    ReturnNodes,
    TryOut,
)
from circuit_agent.slurm.exclusions import Exclude, Release
from circuit_agent.slurm.launches import telling, trials
from circuit_agent.slurm.launches.dispatch import Dispatcher
from circuit_agent.slurm.launches.giving_back import GiveUp, give_up, to_give_back
from circuit_agent.slurm.launches.moving import left_requeueable, movable
from circuit_agent.slurm.launches.needs import choices
from circuit_agent.slurm.launches.picture import Picture, PictureOf
from circuit_agent.slurm.launches.renewals import Timers
from circuit_agent.slurm.launches.unattended import Unattended, unattended
from circuit_agent.slurm.ledger import Ledger, events
from circuit_agent.slurm.ledger.launch import UNDER_WAY, Launch, Purpose, Stage
from circuit_agent.slurm.reading import Reading

HasScript = Callable[[Launch, float], bool]


@dataclass(frozen=True)
class Publish(Action):
    verb, routine, urgent = "publish", True, True
    picture: Picture

    @property
    def subject(self) -> str:
        return "what launches are chosen by"


class Launcher(Reconciler[Reading]):
    name = "launches"

    def __init__(self, notes: Notes, run: Callable[..., str], ledger: Ledger, picture: PictureOf) -> None:
        super().__init__(notes, run)
        self.ledger, self.picture = ledger, picture
        # Only an agent that listens for the hook has these.
        self.dispatcher: Dispatcher | None = None
        self.published: Callable[[], None] = lambda: None
        self._intended_at = 0.0

    def observe(self, reading: Reading) -> Observation:
        return reading.launches.observation

    def plan(self, reading: Reading, decisions: Mapping[str, Decision], now: float) -> Plan:
        if self.dispatcher is None:
            return Plan()
        picture = self.picture(reading, decisions, now)
        ledger = (
            self.ledger.copy()
        )  # Failover has taken its time, and the hook may have written since the reading.
        given_back = list(to_give_back(picture, ledger, now))
        actions = [
            Publish(picture),
            *given_back,
            *plan(picture, ledger, self.dispatcher.has_script, now),
            *trials.starts(ledger, picture.snapshot),
        ]
        return Plan(actions, SOON if given_back else _next_pass(ledger))

    def intend(self, reading: Reading, actions: Sequence[Action], now: float) -> None:
        with self.ledger.lock:
            for action in actions:
                self._enter(action, reading, now)

    def _enter(self, action: Action, reading: Reading, now: float) -> None:
        ledger = self.ledger
        match action:
            case TryOut(nodes, offering):
                ledger.advance(nodes, events.Probed(offering, Purpose.TRIAL), now)
                trials.started(nodes, ledger, now)
            case Probe(nodes, offering):
                ledger.advance(nodes, events.Probed(offering), now)
            case GiveUp():
                give_up(action, ledger, reading.offerings[action.nodeset], now)
            case Recall(nodes):
                ledger.advance(nodes, events.Recalled(), now)
            case MoveOff():
                self._intended_at = now  # Should the command be lost, the job has to go on waiting.
            case FailNodes():
                self._note_told(action, now)
            case ReturnNodes(nodes):
                ledger.advance(ledger.at(Stage.FAILED).intersection(nodes), events.StillWithoutVm(), now)
            case AllowRequeue(job):
                ledger.deny(job, action.nodeset, now)
                ledger.set("denials", job, replace(ledger.denials[job], lent_requeue=True))
            case Exclude() | Release():
                ledger.note(excluded=())  # Until the next read, any node may have been freed.

    def apply(self, action: Action) -> None:
        if isinstance(action, Publish) and self.dispatcher:
            self.dispatcher.picture = action.picture
            self.published()
        elif not isinstance(action, GiveUp):
            super().apply(action)
        if isinstance(action, MoveOff):
            with self.ledger.lock:
                self._note_told(action, self._intended_at)

    def _note_told(self, action: FailNodes, now: float) -> None:
        self.ledger.advance(action.nodes, events.Told(), now)
        for job in {launch.job for _, launch in self.ledger.of(action.nodes)} - {""}:
            self.ledger.deny(job, action.nodeset, now, bounced=True)


def plan(picture: Picture, ledger: Ledger, has_script: HasScript, now: float) -> Iterator[Action]:
    found = unattended(choices(picture, ledger, now), ledger, has_script, now)
    # Slurm requeues a job the moment its node is down, so it may be requeued only between two commands.
    moving = list(movable(found.parked, picture, ledger, now))
    found.moving = {node for choice in moving for node in choice.nodes}
    lent = [(job, choice.nodeset.name) for choice in moving for job in choice.jobs if not job.requeues]
    unfinished = (ledger.at(*UNDER_WAY, Stage.FAILED) & picture.snapshot.booting) - picture.snapshot.withdrawn
    for nodeset in picture.nodesets:
        if launches := {
            node: launch for node, launch in ledger.of(unfinished & nodeset.names) if launch.hooked
        }:
            yield from _for_nodeset(nodeset, launches, found, picture, ledger, has_script, now)
    yield from (AllowRequeue(job.id, nodeset=name) for job, name in lent)
    for choice in moving:
        yield from telling.fail(choice.nodeset.name, set(choice.nodes), picture, ledger, MoveOff)
    to_put_back = {*(job for job, _ in lent), *left_requeueable(picture.snapshot, ledger)}
    yield from (ForbidRequeue(job.id) for job in sorted(to_put_back))


def _for_nodeset(
    nodeset: Nodeset,
    launches: Mapping[str, Launch],
    found: Unattended,
    picture: Picture,
    ledger: Ledger,
    has_script: HasScript,
    now: float,
) -> Iterator[Action]:
    failed = {
        node for node, launch in launches.items() if node in found.hopeless or telling.overdue(launch, now)
    }
    going_on = {node: launches[node] for node in launches.keys() - failed - found.moving}
    boot = ledger.summary.boot_seconds.get(nodeset.name, inf)
    timers = Timers(picture.resume_timeouts[nodeset.name], boot, has_script, now)
    parked = {node for choice in found.parked for node in choice.nodes}
    yield from Recall.of(timers.due(going_on, found.for_script, parked), nodeset=nodeset.name)
    yield from telling.fail(nodeset.name, failed, picture, ledger)


def _next_pass(ledger: Ledger) -> float:
    unfinished = [launch for _, launch in ledger.of(ledger.at(*UNDER_WAY, Stage.FAILED)) if launch.hooked]
    if ledger.trials or any(launch.owed for launch in unfinished):
        return SOON
    queuing = {launch.job for launch in unfinished if launch.queued}
    if any(launch.created and launch.job in queuing for launch in unfinished):
        return SOON  # That VM is paid for while the job's others queue.
    return ALERT if unfinished else QUIET
