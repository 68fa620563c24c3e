"""What a pass does about launches that go through the hook."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf

from capacity_circuit.decision import Decision
from circuit_agent.base.actions import Action
from circuit_agent.base.notes import Notes
from circuit_agent.base.reconciler import ALERT, QUIET, SOON, Observation, Plan, Reconciler
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import Holders
from circuit_agent.slurm.actions import (
    Abandon,
    AllowRequeue,
    FailNodes,
    HandOver,
    Probe,
    Recall,
    Requeue,
    ReturnNodes,
    TryOut,
    Withhold,
)
from circuit_agent.slurm.exclusions import Exclude, Release
from circuit_agent.slurm.launches import holders, requeueing, telling, trials
from circuit_agent.slurm.launches.dispatch import Dispatcher
from circuit_agent.slurm.launches.giving_back import GiveBack, enter_giving_back, to_give_back
from circuit_agent.slurm.launches.needs import choices
from circuit_agent.slurm.launches.picture import Picture, PictureOf
from circuit_agent.slurm.launches.renewals import Timers
from circuit_agent.slurm.launches.unattended import unattended
from circuit_agent.slurm.ledger import Ledger, events
from circuit_agent.slurm.ledger.launch import UNDER_WAY, Launch, Purpose, Stage
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Snapshot


@dataclass(frozen=True)
class Publish(Action):
    verb, routine, urgent = "publish", True, True
    picture: Picture

    @property
    def subject(self) -> str:
        return "what launches are chosen by"


@dataclass(frozen=True)
class ListHolders(Action):
    verb, routine, urgent, undoes = "list", True, True, True
    holders: Holders

    @property
    def subject(self) -> str:
        return "the nodes that wait, for the hook"


class Launcher(Reconciler[Reading]):
    name = "launches"

    def __init__(
        self,
        notes: Notes,
        run: Callable[..., str],
        ledger: Ledger,
        picture: PictureOf,
        *,
        observing: bool = False,
    ) -> None:
        super().__init__(notes, run)
        self.ledger, self.picture, self.observing = ledger, picture, observing
        self.list_holders: Callable[[Holders], None] = lambda holders: None
        # Only an agent that listens for the hook has these.
        self.dispatcher: Dispatcher | None = None
        self.published: Callable[[], None] = lambda: None
        self._withheld: set[str] = set()  # Booting nodes that Slurm will give to no job.
        self._listed: Holders | None = None
        self._intended_at = 0.0

    def observe(self, reading: Reading) -> Observation:
        snapshot = reading.snapshot
        self._withheld &= (snapshot.booting & snapshot.having("power_down")) - snapshot.busy
        with self.ledger.lock:
            requeueing.forget_taken_back(snapshot, self.ledger)
        return reading.launches.observation

    def plan(self, reading: Reading, decisions: Mapping[str, Decision], now: float) -> Plan:
        if self.observing:
            return Plan(self.leave(reading.snapshot, now))
        if self.dispatcher is None:
            return Plan()
        if self.dispatcher.hook_is_leaving(now):
            return Plan(self.leave(reading.snapshot, now), ALERT)
        picture = self.picture(reading, decisions, now)
        # Failover has taken its time, and the hook may have written since the reading.
        ledger = self.ledger.copy()
        changes = [
            *to_give_back(picture, ledger, now),
            *plan(picture, ledger, self.dispatcher.has_script, self._withheld, now),
        ]
        actions = [
            Publish(picture),
            *self._listing(holders.for_the_hook(picture.snapshot, ledger, now)),
            *changes,
            *trials.starts(ledger, picture.snapshot),
        ]
        follow_up = any(isinstance(action, GiveBack | Requeue | Withhold | Abandon) for action in changes)
        return Plan(actions, SOON if follow_up else _next_pass(ledger))

    def leave(self, snapshot: Snapshot, now: float) -> list[Action]:
        """What has to be done before the agent stops taking launches for good."""
        ledger = self.ledger.copy()
        actions = requeueing.take_back(snapshot, ledger)
        if last_calls := holders.hand_over(snapshot, ledger):
            actions += [
                ListHolders(holders.for_the_hook(snapshot, ledger, now, handing_over=True)),
                *last_calls,
            ]
        return actions

    def _listing(self, new: Holders) -> list[Action]:
        old = self._listed
        current = (
            old and (old.nodes, old.doomed) == (new.nodes, new.doomed) and abs(new.until - old.until) < 60
        )
        return [] if current else [ListHolders(new)]

    def intend(self, reading: Reading, actions: Sequence[Action], now: float) -> None:
        self._intended_at = now
        with self.ledger.lock:
            for action in actions:
                if not isinstance(action, HandOver):
                    self._enter(action, reading, now)

    def _enter(self, action: Action, reading: Reading, now: float) -> None:
        ledger = self.ledger
        match action:
            case TryOut(nodes, offering):
                ledger.advance(nodes, events.Probed(offering, Purpose.TRIAL), now)
                trials.started(nodes, ledger, now)
            case Probe(nodes, offering):
                ledger.advance(nodes, events.Probed(offering), now)
            case GiveBack():
                enter_giving_back(action, ledger, reading.offerings[action.nodeset], now)
            case Recall(nodes):
                ledger.advance(nodes, events.Recalled(), now)
            case FailNodes(nodes):
                ledger.advance(nodes, events.Reported(), now)
                for job in {launch.job for _, launch in ledger.of(nodes)} - {""}:
                    ledger.deny(job, action.nodeset, now, bounced=True)
            case ReturnNodes(nodes):
                ledger.advance(ledger.at(Stage.FAILED).intersection(nodes), events.StillWithoutVm(), now)
            case AllowRequeue(jobs):
                requeueing.lend(jobs, action.nodeset, ledger, now)
            case Exclude() | Release():
                ledger.note(excluded=())  # Until the next read, any node may have been freed.

    def apply(self, action: Action) -> None:
        if isinstance(action, Publish) and self.dispatcher:
            self.dispatcher.picture = action.picture
            self.published()
        elif isinstance(action, ListHolders):
            self.list_holders(action.holders)
            self._listed = action.holders
        elif not isinstance(action, GiveBack):
            super().apply(action)
        # These count only once Slurm has taken them.
        if isinstance(action, Withhold):
            self._withheld.update(action.nodes)
        if isinstance(action, HandOver):
            with self.ledger.lock:
                self.ledger.advance(action.nodes, events.HandedOver(), self._intended_at)


def plan(
    picture: Picture,
    ledger: Ledger,
    has_script: Callable[[Launch, float], bool],
    withheld: Collection[str],
    now: float,
) -> Iterator[Action]:
    snapshot = picture.snapshot
    found = unattended(choices(picture, ledger, now), ledger, has_script, now)
    yield from requeueing.take_back(snapshot, ledger)
    yield from requeueing.requeue(found.to_requeue, ledger)
    leaving = {node for choice in found.to_requeue for node in choice.nodes}
    unfinished = (ledger.at(*UNDER_WAY, Stage.FAILED) & snapshot.booting) - snapshot.withdrawn
    for nodeset in picture.nodesets:
        launches = {node: launch for node, launch in ledger.of(unfinished & nodeset.names) if launch.hooked}
        if not launches:
            continue
        failed = {
            node
            for node, launch in launches.items()
            if node in found.hopeless or telling.overdue(launch, now)
        }
        boot = ledger.summary.boot_seconds.get(nodeset.name, inf)
        timers = Timers(picture.resume_timeouts[nodeset.name], boot, has_script, now)
        going_on = {node: launches[node] for node in launches.keys() - failed}
        yield from Recall.of(
            timers.due(going_on, found.for_script, found.parked, leaving), nodeset=nodeset.name
        )
        yield from telling.fail(nodeset.name, failed & snapshot.busy, picture, ledger)
        yield from requeueing.power_down(nodeset.name, failed - snapshot.busy, withheld)


def _next_pass(ledger: Ledger) -> float:
    unfinished = [launch for _, launch in ledger.of(ledger.at(*UNDER_WAY, Stage.FAILED)) if launch.hooked]
    if ledger.trials or any(launch.owed for launch in unfinished):
        return SOON
    queuing = {launch.job for launch in unfinished if launch.queued}
    if any(launch.created and launch.job in queuing for launch in unfinished):
        return SOON  # That VM is paid for while the job's others queue.
    return ALERT if unfinished else QUIET
