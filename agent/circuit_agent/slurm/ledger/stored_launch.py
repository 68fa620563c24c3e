"""A launch as format 1 of the ledger spells it."""

from dataclasses import dataclass, field, fields
from typing import Self

from capacity_circuit.offering import OWN, OfferingKey
from circuit_agent.slurm.ledger.launch import Ending, Launch, Purpose, Stage, Stray


@dataclass(frozen=True)
class StoredLaunch:
    began: float
    stage: Stage = Stage.ASKED
    since: float = 0
    offering: OfferingKey = OWN
    also: tuple[OfferingKey, ...] = ()
    zone: str = ""
    asked: float = 0
    created: float = 0
    job: str = ""
    job_seen: float = 0
    spare: bool = False
    probe: OfferingKey | None = None
    trial: bool = False
    extra: float = 0
    until: float = 0
    payers: dict[str, float] = field(default_factory=dict)
    despite_exclusion: bool = False
    run_for: float = 0
    listed_as_spot: bool = False
    ending: Ending | None = None
    hooked: bool = False
    request: str = ""
    carrier: str = ""
    attempts: tuple[str, ...] = ()
    timer: float = 0
    recalled: float = 0
    leftover: OfferingKey | None = None
    last_zone: str = ""
    unsure: bool = False
    given_back: bool = False
    owed: bool = False
    told: float = 0

    @classmethod
    def of(cls, launch: Launch) -> Self:
        return cls(
            trial=launch.purpose is Purpose.TRIAL,
            unsure=launch.may_have_unheard_vm,
            given_back=launch.given_back,
            **{name: getattr(launch, name) for name in _SPELLED_ALIKE},
        )

    def loaded(self) -> Launch:
        purpose, stray = Purpose.PROBE if self.probe else Purpose.SLURM, Stray.NONE
        if self.trial:
            purpose = Purpose.TRIAL
        if self.unsure:
            stray |= Stray.UNHEARD
        if self.given_back:
            stray |= Stray.GIVEN_BACK
        return Launch(purpose=purpose, stray=stray, **{name: getattr(self, name) for name in _SPELLED_ALIKE})


_SPELLED_ALIKE = [member.name for member in fields(Launch) if member.name not in ("purpose", "stray")]
