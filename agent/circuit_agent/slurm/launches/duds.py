"""VMs of alternatives that will never run a job. Each is given back before Slurm would end its job for it. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from capacity_circuit.model import Cause
from capacity_circuit.offering import Offering
from circuit_agent.base.actions import Action
from circuit_agent.slurm.actions import PowerDown
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.launches.trials import NEVER_REGISTERED
from circuit_agent.slurm.ledger import Ledger, Stage

MARGIN = 20  # Seconds before ResumeTimeout, in which to renew it.


@dataclass(frozen=True)
class GiveUp(Action):
    """It changes only the ledger. The chooser then has the node's VM deleted, and tries the next offering."""

    verb = "give up"

    node: str
    why: str
    sets_aside: bool

    @property
    def subject(self) -> str:
        return f"the VM of {self.node}: {self.why}"


def duds(picture: Picture, ledger: Ledger, now: float) -> Iterator[Action]:
    snapshot = picture.snapshot
    for nodeset in picture.nodesets if ledger.away else ():
        launches, timeout = (
            dict(ledger.of(nodeset.names & ledger.away)),
            picture.resume_timeouts[nodeset.name],
        )
        refused = launches.keys() & snapshot.having("invalid_reg")
        # One VM that hangs says nothing against an alternative whose others have registered.
        proven = {
            one.offering for node, one in launches.items() if one.stage is Stage.UP and node not in refused
        }
        for node, one in launches.items():
            if node in refused and node not in snapshot.having("power_down", "powering_down"):
                yield GiveUp(
                    node, f"Slurm refused its VM: {snapshot.reason(node)}", True, nodeset=nodeset.name
                )
                yield PowerDown((node,), nodeset=nodeset.name)
            elif one.stage is Stage.CREATED and one.hooked and node in snapshot.booting:
                if now >= one.timer + timeout - min(timeout / 4, MARGIN):
                    yield GiveUp(node, NEVER_REGISTERED, one.offering not in proven, nodeset=nodeset.name)
                elif one.trial and all(trial.node != node for trial in ledger.trials.values()):
                    yield GiveUp(node, "its trial was interrupted", False, nodeset=nodeset.name)


def give_up(action: GiveUp, ledger: Ledger, offerings: Sequence[Offering], now: float) -> None:
    launch = ledger.launches[action.node]
    for offering in offerings:
        if offering.key == launch.offering and action.sets_aside:
            ledger.learn(offering, action.why[0].upper() + action.why[1:], now)
    if launch.stage is Stage.CREATED:
        for attempt in ledger.tried(launch)[-1:]:
            errors = ({"code": "NOT_REGISTERED", "message": action.why},)
            ledger.set(
                "attempts", attempt.id, replace(attempt, cause=Cause.UNKNOWN, text=action.why, errors=errors)
            )
        ledger.update(
            [action.node],
            stage=Stage.WANTED,
            since=now,
            created=0,
            given_back=True,
            leftover=launch.offering,
            zone="",
        )
