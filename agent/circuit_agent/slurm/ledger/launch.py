"""What is known of one node's launch, and the state that this puts it in. `machine.py` is what changes it."""

from dataclasses import dataclass, field
from enum import Enum, Flag, StrEnum, auto

from capacity_circuit.offering import OWN, SOMEWHERE, OfferingKey


class Stage(StrEnum):
    """How far the node's VM has got."""

    WANTED = "wanted"  # Slurm waits for a VM, and none has been asked for.
    ASKED = "asked"  # Compute Engine has not answered, so there may be one.
    CREATED = "created"  # It boots.
    UP = "up"  # It has registered with Slurm.
    FAILED = "failed"  # There is none, and none will be asked for.
    ENDING = "ending"  # Slurm has finished with the node, which may still have one.
    GONE = "gone"


UNDER_WAY = (Stage.WANTED, Stage.ASKED, Stage.CREATED)
WITH_VM = (Stage.ASKED, Stage.CREATED, Stage.UP, Stage.ENDING)


class State(Enum):
    """A stage, together with what the launch is waiting for."""

    CHOOSING = "a script waits for the agent to choose an offering"
    PARKED = "the node waits for capacity, and no script is running for it"
    RECALLED = "Slurm has been asked to run the script again"
    LOOKING = "a script has to find out whether the node has a VM"
    DELETING = "a script has to delete the VM that was given back"
    ASKED = "the hook has asked Compute Engine for a VM"
    QUEUED = "a flex-start request waits at Google"
    UNHOOKED = "Slurm is powering the node up, and the hook has not reported that"
    BOOTING = "the VM has been made"
    UP = "the VM has registered with Slurm"
    FAILING = "the launch has failed, and Slurm does not show that yet"
    FAILED = "the node has no VM, and none will be asked for"
    ENDING = "Slurm has finished with the node, which may still have a VM"
    GONE = "the node is powered down"


class Purpose(Enum):
    """Who had the node powered up."""

    SLURM = auto()  # For a job, or because the node is static.
    PROBE = auto()
    TRIAL = auto()  # An administrator's `try`. No job may have its VM.


class Stray(Flag):
    """Why a VM may have the node's name, though the stage says that there is none."""

    NONE = 0
    UNHEARD = auto()  # A script was killed, or went on without the agent, and may have made one.
    GIVEN_BACK = auto()  # One was made or queued for, and is to be deleted.


@dataclass(frozen=True)
class Ending:
    """How a spot VM stopped or went."""

    time: float  # When that was seen.
    preempted: bool
    # The jobs that it had, each with its restarts until then.
    jobs: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Launch:
    """One node's, from Slurm's call to the end of its VM."""

    began: float
    stage: Stage = Stage.ASKED
    since: float = 0  # In this stage. For FAILED, when it was last known to have no VM.
    despite_exclusion: bool = False  # The node was excluded before this began.

    # What the VM is for.
    purpose: Purpose = Purpose.SLURM
    probe: OfferingKey | None = None  # The offering that a probe or a trial has to use.
    spare: bool = False  # No job has the VM: it is a probe's, or a partly failed launch left it behind.
    job: str = ""  # The last that was seen on the node while it booted.
    job_seen: float = 0  # When that was first seen.

    # What is known of the VM.
    offering: OfferingKey = OWN
    also: tuple[
        OfferingKey, ...
    ] = ()  # Google was left to choose the zone, so it may be of one of these instead.
    zone: str = ""
    asked: float = 0
    created: float = 0
    run_for: float = 0  # Seconds after which a flex-start VM ends by itself.
    listed_as_spot: bool = False
    ending: Ending | None = None
    stray: Stray = Stray.NONE
    leftover: OfferingKey | None = None  # An earlier VM of this offering may still have the node's name.
    last_zone: str = ""  # Where that was. A redeploy may have moved the own choice since.

    # What it costs.
    extra: float = 0  # Dollars for each hour, above the own choice.
    until: float = 0  # When the time limits of its jobs run out, if it has an `extra`.
    payers: dict[str, float] = field(default_factory=dict)  # The same for each of their accounts.

    # What the Toolkit's script is doing. These are known only of a launch that goes through the hook.
    hooked: bool = False
    request: str = ""  # The id of the script's request from which each attempt is made.
    carrier: str = ""  # The id of the request that a script has open for the node now.
    attempts: tuple[str, ...] = ()
    timer: float = 0  # When Slurm's ResumeTimeout last began.
    recalled: float = 0  # When Slurm was asked to run the script again, if it has not done so yet.
    owed: bool = False  # It has failed, and Slurm does not show that yet.
    told: float = 0  # When Slurm was told of the failure.

    @property
    def state(self) -> State:
        if self.stage is Stage.WANTED:
            return self._waiting_for()
        if self.stage is Stage.ASKED and not self.hooked:
            return State.UNHOOKED
        if self.queued:
            return State.QUEUED
        if self.stage is Stage.FAILED and self.owed:
            return State.FAILING
        return State.BOOTING if self.stage is Stage.CREATED else State[self.stage.name]

    def _waiting_for(self) -> State:
        if self.given_back:
            return State.DELETING
        if self.may_have_unheard_vm:
            return State.LOOKING
        if self.recalled:
            return State.RECALLED
        return State.CHOOSING if self.carrier else State.PARKED

    @property
    def offerings(self) -> tuple[OfferingKey, ...]:
        return self.offering, *self.also

    @property
    def whereabouts(self) -> OfferingKey:
        """Its offering, with no more of its zone than is known."""
        return self.offering.in_zone(SOMEWHERE) if self.also else self.offering

    @property
    def queued(self) -> bool:
        """Whether a flex-start request waits at Google."""
        return self.stage is Stage.ASKED and self.offering.flex_start and self.hooked

    @property
    def may_have_stray_vm(self) -> bool:
        """Whether there may be a VM, though the stage says that there is none."""
        return self.stray is not Stray.NONE

    @property
    def given_back(self) -> bool:
        return Stray.GIVEN_BACK in self.stray

    @property
    def may_have_unheard_vm(self) -> bool:
        return Stray.UNHEARD in self.stray

    @property
    def away(self) -> bool:
        """Whether it has, or may have, a VM of an alternative."""
        has_vm = self.stage in WITH_VM or (self.given_back and self.stage is not Stage.GONE)
        return has_vm and self.offering != OWN


NO_LAUNCH = Launch(0, Stage.GONE)  # Of a node that the ledger does not have.
