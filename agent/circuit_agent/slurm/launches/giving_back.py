"""When a VM, or a place in Google's queue, is given back before it makes its job fail or wastes money.

A VM that Slurm has taken into service is never given back: Slurm would take its loss for a node's failure. Of the
others, each `Cue` is one reason. A VM that still boots is also given back when the chooser finds that its job's other
nodes cannot be had beside it. The launch is then DELETING, and the next offering is chosen once the VM has gone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from math import inf

from capacity_circuit.events import REFUSED
from capacity_circuit.model import Cause, Nodeset
from capacity_circuit.offering import Offering
from circuit_agent.base.actions import Action
from circuit_agent.slurm.actions import PowerDown
from circuit_agent.slurm.launches.consent import owners_objection
from circuit_agent.slurm.launches.obstacles import allowed
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.launches.scripts import SENT_WITHIN
from circuit_agent.slurm.ledger import Ledger, events
from circuit_agent.slurm.ledger.launch import Launch, Purpose, Stage, State
from circuit_agent.slurm.ledger.records import Attempt
from circuit_agent.slurm.snapshot import Job, names

# In seconds.
MARGIN = 20  # Before ResumeTimeout, in which to renew it.
USUAL_BOOT, LONGEST_PATIENCE = 60, 120


class Cue(Enum):
    """Each value is what the log says."""

    REFUSED = f"{REFUSED}: {{}}"
    SILENT = "its VM never registered with Slurm"
    ONLY_SOME = "its job has only some of its VMs"
    TRIAL_OVER = "its trial was interrupted"
    BARRED = "{}"  # The node has gone to a job that may not have this VM.
    JOB_GONE = "the job that it was for has gone"
    HELD = "its job has been held"
    ROOM_AT_ONCE = "a VM can now be had at once"


@dataclass(frozen=True)
class GiveBack(Action):
    """It changes only the ledger. A script then deletes the node's VM."""

    verb, urgent = "give up", True

    node: str
    cue: Cue
    detail: str = ""
    sets_aside: bool = False  # Whether the alternative itself is to blame.

    @property
    def why(self) -> str:
        return self.cue.value.format(self.detail)

    @property
    def subject(self) -> str:
        return f"the VM of {self.node}: {self.why}"


def to_give_back(picture: Picture, ledger: Ledger, now: float) -> Iterator[Action]:
    for nodeset in picture.nodesets:
        if not nodeset.names.isdisjoint(ledger.away):
            yield from _Review(nodeset, picture, ledger, now).actions()


class _Review:
    """Of one nodeset's VMs of alternatives. Those of its own choice are left to Slurm."""

    def __init__(self, nodeset: Nodeset, picture: Picture, ledger: Ledger, now: float) -> None:
        self.nodeset, self.picture, self.ledger, self.now = nodeset, picture, ledger, now
        self.launches = dict(ledger.of(sorted(nodeset.names & ledger.away)))
        self.refused = self.launches.keys() & picture.snapshot.refused
        invalid = picture.snapshot.having("invalid_reg")
        self.proven = {
            launch.offering
            for node, launch in self.launches.items()
            if launch.stage is Stage.UP and node not in invalid
        }

    def actions(self) -> Iterator[Action]:
        snapshot, name = self.picture.snapshot, self.nodeset.name
        # On an exclusive partition, Slurm powers such a node down by itself.
        still_up = self.refused - snapshot.having("power_down", "powering_down")
        for node in self.refused:
            if node in still_up or not self._is_set_aside(self.launches[node]):
                yield GiveBack(node, Cue.REFUSED, snapshot.reason(node), sets_aside=True, nodeset=name)
        yield from PowerDown.of(still_up, nodeset=name)
        for node, launch in self.launches.items():
            if node in snapshot.booting and self._can_be_deleted(launch):
                action = (
                    self._silent(node, launch)
                    or self._only_some(node, launch)
                    or self._unwanted(node, launch)
                )
                if action:
                    yield replace(action, nodeset=name)

    def _is_set_aside(self, launch: Launch) -> bool:
        offering = self.picture.offering(self.nodeset.name, launch.offering)
        return offering is None or bool(self.ledger.lesson(offering, self.now))

    def _can_be_deleted(self, launch: Launch) -> bool:
        """A request that is yet to be sent cannot be. A script that was killed may not have said that it was."""
        if not launch.queued:
            return launch.state is State.BOOTING and launch.hooked
        had_time = launch.may_have_unheard_vm and self.now - launch.timer >= SENT_WITHIN
        return self.ledger.at_google(launch) or had_time

    def _silent(self, node: str, launch: Launch) -> GiveBack | None:
        """ResumeTimeout is about to end the job."""
        timeout = self.picture.boot_limits[self.nodeset.name]
        if not launch.created or self.now < launch.timer + timeout - min(timeout / 4, MARGIN):
            return None
        # Slurm ignores a VM that began to boot before its node was renewed.
        renewed_since = launch.timer > max(launch.asked, launch.created - MARGIN)
        had_its_chance = self.now - launch.created >= timeout / 2 and not launch.ending and not renewed_since
        # One VM that hangs says nothing against an alternative whose others have registered.
        return GiveBack(node, Cue.SILENT, sets_aside=had_its_chance and launch.offering not in self.proven)

    def _only_some(self, node: str, launch: Launch) -> GiveBack | None:
        """Google gives flex-start VMs one by one, and the first is paid for while the rest queue."""
        jobs = self.picture.jobs_on.get(node, ())
        if not launch.offering.flex_start:
            return None
        launches = [other for job in jobs for _, other in self.ledger.of(names(job.nodes))]
        if any(other.queued for other in launches) and self._waited_long_enough(jobs, launches):
            return GiveBack(node, Cue.ONLY_SOME)
        return None

    def _waited_long_enough(self, jobs: Sequence[Job], launches: Sequence[Launch]) -> bool:
        """Once a VM has registered it has to be kept, so the rest have half a boot's time to follow the first."""
        if any(launch.stage is Stage.UP for launch in launches):
            return all(job.requeues for job in jobs)  # A requeue frees that VM.
        boot = self.ledger.summary.boot_seconds.get(self.nodeset.name, USUAL_BOOT)
        too_old = self.now - min(LONGEST_PATIENCE, boot / 2)
        return any(launch.stage is Stage.WANTED or 0 < launch.created <= too_old for launch in launches)

    def _unwanted(self, node: str, launch: Launch) -> GiveBack | None:
        """Slurm gives a booting node whose job has been cancelled to the next job, whatever that is."""
        picture, name = self.picture, self.nodeset.name
        if launch.asked > picture.snapshot.time:
            return None
        if launch.purpose is Purpose.TRIAL:
            goes_on = any(trial.node == node for trial in self.ledger.trials.values())
            return None if goes_on else GiveBack(node, Cue.TRIAL_OVER)
        jobs = picture.jobs_on.get(node, [])
        for job in jobs:
            barred = picture.barred_for(job, name) if launch.queued else picture.barred(name, job.needs)
            if why_not := barred.get(launch.offering) or owners_objection(job.needs, launch.offering):
                return GiveBack(node, Cue.BARRED, str(why_not))
        if launch.offering.flex_start and (not jobs or picture.seconds_for(jobs, name) > launch.run_for):
            return GiveBack(node, Cue.JOB_GONE)
        return self._leaves_the_queue(node, launch, jobs) if launch.queued else None

    def _leaves_the_queue(self, node: str, launch: Launch, jobs: Sequence[Job]) -> GiveBack | None:
        if any(job.held and job.batch for job in jobs):
            return GiveBack(node, Cue.HELD)
        return GiveBack(node, Cue.ROOM_AT_ONCE) if self._room_at_once(launch, jobs[0]) else None

    def _room_at_once(self, launch: Launch, job: Job) -> bool:
        """A place in Google's queue is given up only for an offering that has made a VM since."""
        picture, name = self.picture, self.nodeset.name
        proven_since = {
            offering.name
            for offering in picture.offerings[name]
            if not offering.flex_start and self.ledger.summary.made_at.get(offering.name, 0) > launch.asked
        }
        if not proven_since:
            return False
        need, menu = (
            picture.need_of(job, name, self.ledger),
            picture.menu(self.nodeset, self.ledger, self.now),
        )
        decisions = [
            menu.decisions[offering.name] for offering in allowed(need, menu) if offering.name in proven_since
        ]
        return any(not decision.out and need.size < (decision.refused or inf) for decision in decisions)


def enter_giving_back(action: GiveBack, ledger: Ledger, offerings: Sequence[Offering], now: float) -> None:
    """Enter it in the ledger. The attempt counts as failed, so that the chooser goes on to the next offering."""
    launch = ledger.launches[action.node]
    for offering in offerings:
        if offering.key == launch.offering and action.sets_aside:
            ledger.learn(offering, action.why[0].upper() + action.why[1:], now)
    if launch.state not in (State.BOOTING, State.QUEUED):
        return
    for attempt in ledger.tried(launch)[-1:]:
        failed = replace(
            attempt,
            answered=attempt.answered or now,
            cause=Cause.STOCKOUT if launch.offering.flex_start else Cause.UNKNOWN,
            partial=action.cue is Cue.ONLY_SOME,
            text=action.why,
            errors=({"code": "GIVEN_UP", "message": action.why, "cue": action.cue.name},),
        )
        ledger.set("attempts", attempt.id, failed)
    ledger.advance([action.node], events.GivenBack(), now)


def given_back_for(cue: Cue, attempt: Attempt) -> bool:
    return any(error.get("cue") == cue.name for error in attempt.errors)
