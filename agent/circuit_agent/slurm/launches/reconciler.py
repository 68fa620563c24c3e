"""What Slurm has to be told about launches that go through the hook.

`Recall` is how a launch waits with no process, and how one whose script was killed is picked up.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf

from capacity_circuit.decision import Decision
from capacity_circuit.offering import Offering
from circuit_agent.base.actions import Action
from circuit_agent.base.notes import Notes
from circuit_agent.base.reconciler import ALERT, QUIET, SOON, Observation, Plan, Reconciler
from circuit_agent.slurm.actions import (
    JOB_BATCH,
    AllowRequeue,
    Comment,
    FailNodes,
    ForbidRequeue,
    PowerDown,
    Probe,
    Recall,
    ReturnNodes,
    TellOwner,
    TryOut,
    batches,
    split_comment,
)
from circuit_agent.slurm.exclusions import Exclude, Release
from circuit_agent.slurm.launches import trials
from circuit_agent.slurm.launches.choose import QUEUES, NoOffering
from circuit_agent.slurm.launches.dispatch import Dispatcher, failure_of
from circuit_agent.slurm.launches.duds import GiveUp, duds, give_up
from circuit_agent.slurm.launches.moving import left_requeueable, movable
from circuit_agent.slurm.launches.needs import choices
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import UNDER_WAY, Launch, Ledger, Stage
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Nodes

# In seconds.
RECALL_TAKES = 15  # If the script has not come by then, Slurm is asked again.
SCRIPT_ASKS_WITHIN = 5  # For a failure. After that the agent tells Slurm itself.
SCRIPT_TELLS_WITHIN = 20  # Once it has asked.
DEADLINE = 600  # An attempt that has had no answer for this long is left to ResumeTimeout.


@dataclass(frozen=True)
class Publish(Action):
    verb, routine = "publish", True
    picture: Picture

    @property
    def subject(self) -> str:
        return "what launches are chosen by"


class Launcher(Reconciler[Reading]):
    name = "launches"

    def __init__(
        self, notes: Notes, run: Callable[..., str], ledger: Ledger, claimed: Callable[[], Nodes]
    ) -> None:
        super().__init__(notes, run)
        self.ledger, self.claimed = ledger, claimed
        # Only an agent that listens for the hook has these.
        self.dispatcher: Dispatcher | None = None
        self.published: Callable[[], None] = lambda: None

    def observe(self, reading: Reading) -> Observation:
        return reading.launches.observation

    def plan(self, reading: Reading, decisions: Mapping[str, Decision], now: float) -> Plan:
        if self.dispatcher is None:
            return Plan()
        # Failover has taken its time, and the hook may have written since the reading.
        picture, ledger = Picture.of(reading, decisions, self.claimed()), self.ledger.copy()
        given_up = list(duds(picture, ledger, now))
        actions = [
            *given_up,
            *plan(picture, ledger, self.dispatcher.carried, now),
            *trials.starts(ledger, picture.snapshot),
        ]
        unfinished = [launch for _, launch in ledger.of(ledger.at(*UNDER_WAY, Stage.FAILED)) if launch.hooked]
        again = (
            SOON
            if given_up or ledger.trials or any(one.owed for one in unfinished) or _part_queued(unfinished)
            else ALERT
            if unfinished
            else QUIET
        )
        return Plan([Publish(picture), *actions], again)

    def intend(self, reading: Reading, actions: Sequence[Action], now: float) -> None:
        ledger = self.ledger
        with ledger.lock:
            for action in actions:
                match action:
                    case Probe(nodes, offering):
                        ledger.begin(
                            nodes,
                            Launch(
                                now,
                                since=now,
                                asked=now,
                                offering=offering,
                                spare=True,
                                probe=offering,
                                trial=isinstance(action, TryOut),
                            ),
                        )
                        ledger.trials |= {
                            name: replace(one, started=now)
                            for name, one in ledger.trials.items()
                            if one.node in nodes and not one.started
                        }
                    case GiveUp():
                        give_up(action, ledger, reading.offerings[action.nodeset], now)
                    case Recall(nodes):
                        ledger.update(nodes, recalled=now)
                    case FailNodes(nodes):
                        ledger.update(nodes, stage=Stage.FAILED, since=now, owed=True, told=now)
                        for job in {launch.job for _, launch in ledger.of(nodes)} - {""}:
                            ledger.deny(job, action.nodeset, now, bounced=True)
                    case ReturnNodes(nodes):
                        ledger.update(ledger.at(Stage.FAILED).intersection(nodes), since=now)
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


def plan(
    picture: Picture, ledger: Ledger, carried: Callable[[Launch, float], bool], now: float
) -> Iterator[Action]:
    snapshot = picture.snapshot
    ours = snapshot.booting - snapshot.withdrawn
    wanted_again, hopeless, parked = set[str](), set[str](), []
    for choice in choices(picture, ledger, now):
        with_no_script = {node for node, launch in ledger.of(choice.nodes) if not carried(launch, now)}
        to_delete = choice.give_back or any(one.given_back for _, one in ledger.of(choice.nodes))
        if isinstance(choice.verdict, Offering) or (to_delete and choice.verdict is not NoOffering.FAIL):
            wanted_again |= with_no_script
        elif choice.verdict is NoOffering.FAIL and with_no_script.issuperset(choice.nodes):
            # A script that was killed, or went on alone, may have made a VM. The next run looks.
            doubtful = any(one.unsure or one.carrier for _, one in ledger.of(choice.nodes))
            (wanted_again if doubtful and choice.jobs else hopeless).update(choice.nodes)
        elif choice.verdict is NoOffering.WAIT and with_no_script.issuperset(choice.nodes):
            parked.append(choice)
    # Slurm requeues a job the moment its node is down, so it may be requeued only between two commands.
    moving = list(movable(parked, picture, ledger, now))
    hopeless.update(node for choice in moving for node in choice.nodes)
    lent = [(job, choice.nodeset.name) for choice in moving for job in choice.jobs if not job.requeues]
    yield from (AllowRequeue(job.id, nodeset=name) for job, name in lent)
    unfinished = ledger.at(*UNDER_WAY, Stage.FAILED) & ours
    for nodeset in picture.nodesets if unfinished else ():
        launches = {node: one for node, one in ledger.of(nodeset.names & unfinished) if one.hooked}
        timeout, boot = (
            picture.resume_timeouts[nodeset.name],
            ledger.summary.boot_seconds.get(nodeset.name, inf),
        )
        due = [
            node
            for node, one in launches.items()
            if node not in hopeless and one.stage is not Stage.FAILED and now - one.recalled >= RECALL_TAKES
            if node in wanted_again
            or _needs_renewal(one, timeout, inf if carried(one, now) else 2 * boot + 30, now)
        ]
        # A VM that has been queued for can come at any moment, and then needs its time to boot.
        queued = {
            node: one for node, one in launches.items() if one.queued and now - one.asked < QUEUES + DEADLINE
        }
        if any(
            now - max(one.timer, one.recalled) > picture.fresh_for(nodeset.name) for one in queued.values()
        ):
            due += queued
        # Each renewal runs the script, so waiters that will soon be due share this one.
        waiters = {node for choice in parked for node in choice.nodes} - hopeless if due else ()
        soon = [
            node
            for node, one in launches.items()
            if node in waiters and now - max(one.timer, one.recalled) > timeout / 3 and not one.unsure
        ]
        yield from Recall.of({*due, *soon}, nodeset=nodeset.name)
        untold = [node for node, one in launches.items() if one.owed and now - one.since >= _script_has(one)]
        yield from _failures(nodeset.name, {*untold, *hopeless.intersection(launches)}, picture, ledger)
    yield from (
        ForbidRequeue(job.id)
        for job in sorted({*(job for job, _ in lent), *left_requeueable(snapshot, ledger)})
    )


def _part_queued(launches: Sequence[Launch]) -> bool:
    """Whether a job has some flex-start VMs, and queues for the rest."""
    return not {one.job for one in launches if one.queued}.isdisjoint(
        one.job for one in launches if one.created
    )


def _script_has(launch: Launch) -> float:
    return SCRIPT_TELLS_WITHIN if launch.told else SCRIPT_ASKS_WITHIN if launch.carrier else 0


def _needs_renewal(launch: Launch, timeout: float, patience: float, now: float) -> bool:
    """Slurm ignores a VM that booted before its node's latest renewal, and the Toolkit's sync may delete it.

    So a node that may have a VM is renewed only when it is about to time out anyway. If its script has been
    killed, it is also renewed after `patience`, by when any VM would have registered.
    """
    last_moment = now >= launch.timer + timeout - min(timeout / 2, 30)
    if launch.stage is Stage.ASKED and not launch.queued:
        return now - launch.asked < DEADLINE and (last_moment or now - launch.asked > patience)
    return launch.stage is Stage.WANTED and last_moment


def _failures(nodeset: str, nodes: set[str], picture: Picture, ledger: Ledger) -> Iterator[Action]:
    """Slurm can give a booting node that has no job to the next, which `down` would kill. So it is set aside first."""
    free = nodes - picture.snapshot.busy - picture.snapshot.having("power_down")
    yield from PowerDown.of(free, nodeset=nodeset)
    by_reason = defaultdict(list)
    for node, launch in ledger.of(sorted(nodes - free)):
        said = "; ".join(f"{one['code']}: {one['message']}" for one in failure_of(launch, ledger))
        by_reason[f"GCP Error: {' '.join(said.split())}"].append(node)
    for reason, some in by_reason.items():
        interactive = {job.id for node in some for job in picture.jobs_on.get(node, ()) if not job.batch}
        yield from (TellOwner(job, reason, nodeset=nodeset) for job in sorted(interactive))
        jobs = sorted(
            {job.id for node in some for job in picture.jobs_on.get(node, ()) if not split_comment(job)[0]}
        )
        yield from (Comment(batch, reason, nodeset=nodeset) for batch in batches(jobs, JOB_BATCH))
        yield from FailNodes.of(some, reason=reason, nodeset=nodeset)
