"""Everything that can happen to a launch, and what each changes. `machine.py` says in which states it can happen."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

from capacity_circuit.offering import OWN, OfferingKey
from circuit_agent.slurm.ledger.launch import WITH_VM, Ending, Launch, Purpose, Stage, State, Stray

SCRIPT_STARTS_WITHIN = 10  # Seconds from Slurm's call.
KEPT_ATTEMPTS = 40  # Of one launch.


class Event(ABC):
    @abstractmethod
    def apply(self, launch: Launch, now: float) -> Launch: ...


# A launch begins.


class Beginning(Event):
    """It takes the place of the node's last launch, if there was one."""

    @staticmethod
    def after(last: Launch, new: Launch) -> Launch:
        """Slurm frees a node after SuspendTimeout, whether or not its last VM has been deleted."""
        had_vm = last.created or last.stage in WITH_VM
        if had_vm:
            return replace(new, leftover=last.whereabouts, last_zone=last.zone)
        return replace(new, leftover=last.leftover, last_zone=last.last_zone)


@dataclass(frozen=True)
class PoweredUp(Beginning):
    """A pass sees that Slurm has powered the node up."""

    began: float
    despite_exclusion: bool = False

    def apply(self, launch: Launch, now: float) -> Launch:
        time = self.began
        new = Launch(time, since=time, asked=time, despite_exclusion=self.despite_exclusion)
        return self.after(launch, new)


@dataclass(frozen=True)
class Probed(Beginning):
    """The agent powers the node up itself, to test an offering."""

    offering: OfferingKey
    purpose: Purpose = Purpose.PROBE

    def apply(self, launch: Launch, now: float) -> Launch:
        new = Launch(now, since=now, asked=now, offering=self.offering)
        return self.after(launch, replace(new, purpose=self.purpose, probe=self.offering, spare=True))


@dataclass(frozen=True)
class Requested(Beginning):
    """The hook brings the script's request for a new VM. A pass may have seen the node powering up first."""

    request: str

    def apply(self, launch: Launch, now: float) -> Launch:
        if launch.state is not State.UNHOOKED:
            launch = self.after(launch, Launch(now))
        # With no job, a pass knows only that it began after the pass before, which can be long ago.
        timer = launch.began if launch.job else max(launch.began, now - SCRIPT_STARTS_WITHIN)
        launch = replace(launch, hooked=True, request=self.request, carrier=self.request, timer=timer)
        return replace(launch, stage=Stage.WANTED, since=now, offering=OWN)


# The script comes and goes.


class Recalled(Event):
    """The agent asks Slurm to run the script again, which also restarts ResumeTimeout."""

    def apply(self, launch: Launch, now: float) -> Launch:
        if launch.recalled and launch.stage is Stage.WANTED:
            # The last call brought no script to the agent, so that one may have gone on alone.
            launch = replace(launch, stray=launch.stray | Stray.UNHEARD)
        return replace(launch, recalled=now)


@dataclass(frozen=True)
class PickedUp(Event):
    """That run of the script has come. Slurm names no job to it."""

    request: str
    last_script_runs: bool = False
    at_google: bool = False  # The node's latest attempt is known to have been sent.
    # The last request is of no more use, nor are its failures: after a redeploy, or if its group was never made.
    outdated: bool = False

    def apply(self, launch: Launch, now: float) -> Launch:
        timer = max(launch.recalled, now - SCRIPT_STARTS_WITHIN) if launch.recalled else launch.timer
        renewed = replace(launch, timer=timer, recalled=0, request=launch.request or self.request)
        if self.outdated:
            unanswered = launch.attempts[-1:] if launch.stage is Stage.ASKED else ()
            renewed = replace(renewed, request=self.request, attempts=unanswered)
        if launch.queued and self.at_google:
            # The latest run follows all that are queued, so that the earlier ones can end.
            return replace(renewed, carrier=self.request)
        if launch.created or self.last_script_runs:
            return renewed
        if launch.carrier:  # The last script never said that it had finished.
            return replace(renewed, carrier=self.request, stray=launch.stray | Stray.UNHEARD)
        return replace(renewed, carrier=self.request)


class ScriptLeft(Event):
    """The script has nothing more to do for the node."""

    def apply(self, launch: Launch, now: float) -> Launch:
        return replace(launch, carrier="")


class HandedOver(Event):
    """The agent has had the script run one last time, to launch the node by itself."""

    def apply(self, launch: Launch, now: float) -> Launch:
        if launch.state is not State.ASKED:  # Otherwise Google may yet make the VM that it was asked for.
            launch = replace(launch, offering=OWN, also=(), extra=0, run_for=0, zone="")
        launch = replace(launch, hooked=False, request="", carrier="", recalled=0, stray=Stray.NONE)
        return replace(launch, stage=Stage.ASKED, since=now, asked=now)


class AgentStarted(Event):
    """While there was no agent to ask, a script may have launched the node by itself."""

    def apply(self, launch: Launch, now: float) -> Launch:
        return replace(launch, stage=Stage.WANTED, stray=launch.stray | Stray.UNHEARD, owed=False)


@dataclass(frozen=True)
class Adopted(Event):
    """The node was waiting for a VM when the last ledger was lost, and a listing shows that it still has none."""

    timer: float
    queued: bool = False  # It has a flex-start request at Google, which no script can follow any more.

    def apply(self, launch: Launch, now: float) -> Launch:
        stray = Stray.GIVEN_BACK if self.queued else Stray.UNHEARD
        launch = replace(launch, hooked=True, timer=self.timer, stray=stray, leftover=launch.whereabouts)
        return replace(launch, stage=Stage.WANTED, since=now, created=0)


# Compute Engine is asked, and answers.


@dataclass(frozen=True)
class Asked(Event):
    attempt: str
    offering: OfferingKey
    extra: float = 0
    until: float = 0
    run_for: float = 0
    also: tuple[OfferingKey, ...] = ()
    accounts: frozenset[str] = frozenset()

    def apply(self, launch: Launch, now: float) -> Launch:
        # The first attempt stays, since it tells whether waiting can help.
        attempts = (*launch.attempts[:1], *launch.attempts[1:][-KEPT_ATTEMPTS:], self.attempt)
        launch = replace(launch, extra=self.extra, until=self.until, run_for=self.run_for, also=self.also)
        launch = replace(
            launch, payers=dict.fromkeys(sorted(self.accounts), self.until) if self.extra else {}
        )
        return replace(
            launch, stage=Stage.ASKED, since=now, asked=now, offering=self.offering, attempts=attempts
        )


@dataclass(frozen=True)
class Refused(Event):
    """The attempt made no VM for the node."""

    looked: bool = False  # The script also saw that no earlier VM has its name.

    def apply(self, launch: Launch, now: float) -> Launch:
        leftover = None if self.looked else launch.leftover
        return replace(launch, stage=Stage.WANTED, since=now, stray=Stray.NONE, leftover=leftover, also=())


@dataclass(frozen=True)
class Made(Event):
    """The script has made a VM for the node, or found one."""

    zone: str
    offering: OfferingKey

    def apply(self, launch: Launch, now: float) -> Launch:
        as_asked = launch.stage is Stage.ASKED and self.offering in launch.offerings
        extra = launch.extra if as_asked else 0  # The next pass prices any other.
        launch = replace(launch, zone=self.zone, offering=self.offering, also=(), extra=extra)
        return replace(launch, stage=Stage.CREATED, since=now, created=now, stray=Stray.NONE, leftover=None)


class NoneFound(Event):
    """The script has seen that no VM has the node's name, after deleting any that was given back."""

    def apply(self, launch: Launch, now: float) -> Launch:
        return replace(launch, stray=Stray.NONE, leftover=None, zone="", also=())


class GivenBack(Event):
    """The agent no longer wants the node's VM, or its place in Google's queue.

    A VM that boots may register at any moment, and get a job. So no script may delete it until its node
    has been recalled: Slurm does that only if the VM has not registered, and ignores the VM from then on.
    """

    def apply(self, launch: Launch, now: float) -> Launch:
        carrier = launch.carrier if launch.queued else ""
        launch = replace(launch, stray=launch.stray | Stray.GIVEN_BACK, leftover=launch.whereabouts)
        return replace(launch, stage=Stage.WANTED, since=now, created=0, carrier=carrier)


@dataclass(frozen=True)
class MadeAlone(Event):
    """The platform's log says that it made the VM, and the hook did not see that."""

    time: float

    def apply(self, launch: Launch, now: float) -> Launch:
        return replace(launch, stage=Stage.CREATED, since=now, created=self.time)


# The launch fails.


class NoOfferingLeft(Event):
    """The script is to tell Slurm."""

    def apply(self, launch: Launch, now: float) -> Launch:
        return replace(launch, stage=Stage.FAILED, since=now, owed=True)


class Reported(Event):
    """The script or the agent is about to tell Slurm of the failure."""

    def apply(self, launch: Launch, now: float) -> Launch:
        return replace(launch, stage=Stage.FAILED, since=now, owed=True, told=now)


class ShownBySlurm(Event):
    """Slurm no longer waits for the node to boot."""

    def apply(self, launch: Launch, now: float) -> Launch:
        return replace(launch, owed=False)


@dataclass(frozen=True)
class FailedAlone(Event):
    """The platform has told Slurm of a failure that the hook did not report."""

    time: float

    def apply(self, launch: Launch, now: float) -> Launch:
        return replace(launch, stage=Stage.FAILED, since=min(self.time, now), spare=False)


class StillWithoutVm(Event):
    """The failed node is DOWN or being returned, so it cannot have had another launch."""

    def apply(self, launch: Launch, now: float) -> Launch:
        return replace(launch, since=now)


class FailureAged(Event):
    """So long after its failure, the node may have had a launch that no pass saw."""

    def apply(self, launch: Launch, now: float) -> Launch:
        offering = launch.offering if launch.given_back else OWN
        return replace(launch, stage=Stage.ENDING, since=now, offering=offering)


# Slurm uses the node, and finishes with it.


@dataclass(frozen=True)
class JobSeen(Event):
    job: str

    def apply(self, launch: Launch, now: float) -> Launch:
        if launch.state is State.FAILING and not launch.told:
            # Slurm has given the node to a job that must not fail with the last one.
            launch = replace(
                launch, stage=Stage.WANTED, since=now, owed=False, request="", carrier="", attempts=()
            )
        # The last job's label and placement group are in the request, and the group goes with that job.
        elif launch.job and launch.stage is Stage.WANTED:
            launch = replace(launch, request="", carrier="", attempts=())
        elif launch.job and launch.stage is Stage.CREATED:
            launch = replace(launch, request="")
        return replace(launch, job=self.job, job_seen=now)


class Registered(Event):
    """Slurm has taken the VM into service. If it was to be given back, it now stays."""

    def apply(self, launch: Launch, now: float) -> Launch:
        if launch.given_back and launch.may_have_unheard_vm and launch.carrier:
            # The script deleted that VM, lost the agent, and launched the own choice.
            launch = replace(launch, offering=OWN, also=(), zone="", extra=0, run_for=0)
        launch = replace(launch, stray=launch.stray & ~Stray.GIVEN_BACK, carrier="", owed=False)
        return replace(launch, stage=Stage.UP, since=now, created=launch.created or now)


class Stopped(Event):
    """Slurm no longer waits for the node's VM, or is powering it down."""

    def apply(self, launch: Launch, now: float) -> Launch:
        if launch.stage is Stage.WANTED and not launch.may_have_stray_vm:
            return replace(launch, stage=Stage.FAILED, since=now)
        if launch.stage is Stage.ASKED:  # Google may yet make the VM.
            launch = replace(launch, leftover=launch.whereabouts)
        return replace(launch, stage=Stage.ENDING, since=now)


class PoweredDown(Event):
    def apply(self, launch: Launch, now: float) -> Launch:
        return replace(launch, stage=Stage.GONE, since=now, spare=False, owed=False)


# More is learnt of the VM. These change no state.


@dataclass(frozen=True)
class Spared(Event):
    """The VM has lost its job to another node's failure, or it is no longer spare."""

    spare: bool

    def apply(self, launch: Launch, now: float) -> Launch:
        return replace(launch, spare=self.spare)


@dataclass(frozen=True)
class Priced(Event):
    extra: float

    def apply(self, launch: Launch, now: float) -> Launch:
        return replace(launch, extra=self.extra)


@dataclass(frozen=True)
class NeededUntil(Event):
    """The VM has other jobs, or their time limits have changed."""

    by_account: dict[str, float]

    def apply(self, launch: Launch, now: float) -> Launch:
        payers = {account: until for account, until in self.by_account.items() if account}
        return replace(launch, until=max(self.by_account.values(), default=0), payers=payers)


@dataclass(frozen=True)
class Located(Event):
    """A listing shows which offering made the VM, where no script was left to hear that, or the ledger has been lost."""

    zone: str
    offering: OfferingKey

    def apply(self, launch: Launch, now: float) -> Launch:
        return replace(launch, zone=self.zone, offering=self.offering, also=())


class ListedRunning(Event):
    """A listing shows a spot VM that runs. One that had ended has been restarted in place."""

    def apply(self, launch: Launch, now: float) -> Launch:
        created = now if launch.ending else launch.created
        return replace(launch, listed_as_spot=True, ending=None, created=created)


@dataclass(frozen=True)
class ListedEnded(Event):
    ending: Ending

    def apply(self, launch: Launch, now: float) -> Launch:
        return replace(launch, ending=self.ending)


class ClockSetBack(Event):
    """Times in the future would hold everything up."""

    def apply(self, launch: Launch, now: float) -> Launch:
        times = ("began", "since", "job_seen", "asked", "created", "timer", "recalled", "told")
        capped: dict[str, Any] = {name: min(getattr(launch, name), now) for name in times}
        return replace(launch, **capped)
