"""VMs of alternatives, and queued requests, that are to be given back before they cost their job or the bill. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from capacity_circuit.model import Cause, Nodeset
from capacity_circuit.offering import Offering
from circuit_agent.base.actions import Action
from circuit_agent.slurm.actions import PowerDown
from circuit_agent.slurm.launches.choose import obstacle
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.launches.trials import NEVER_REGISTERED
from circuit_agent.slurm.ledger import Launch, Ledger, Stage
from circuit_agent.slurm.snapshot import Job, names

# In seconds.
MARGIN = 20  # Before ResumeTimeout, in which to renew it.
SENT_WITHIN = 10  # Of Slurm's call to a script that picks a request up.
USUAL_BOOT, LONGEST_PATIENCE = 60, 120


@dataclass(frozen=True)
class GiveUp(Action):
    """It changes only the ledger. The chooser then has the node's VM deleted, and tries the next offering."""

    verb = "give up"

    node: str
    why: str
    sets_aside: bool = False
    partial: bool = False

    @property
    def subject(self) -> str:
        return f"the VM of {self.node}: {self.why}"


def duds(picture: Picture, ledger: Ledger, now: float) -> Iterator[Action]:
    snapshot = picture.snapshot
    for nodeset in picture.nodesets if ledger.away else ():
        launches, timeout = (
            dict(ledger.of(sorted(nodeset.names & ledger.away))),
            picture.boot_limits[nodeset.name],
        )
        refused = launches.keys() & snapshot.having("invalid_reg")
        # One VM that hangs says nothing against an alternative whose others have registered.
        proven = {
            one.offering for node, one in launches.items() if one.stage is Stage.UP and node not in refused
        }
        for node in refused - snapshot.having("power_down", "powering_down"):
            yield GiveUp(node, f"Slurm refused its VM: {snapshot.reason(node)}", True, nodeset=nodeset.name)
            yield PowerDown((node,), nodeset=nodeset.name)
        for node, one in launches.items():
            made = one.stage is Stage.CREATED and one.hooked
            if node not in snapshot.booting or not (made or _in_the_queue(one, ledger, now)):
                continue
            if one.created and now >= one.timer + timeout - min(timeout / 4, MARGIN):
                sets_aside = one.offering not in proven and _had_its_chance(one, timeout, now)
                yield GiveUp(node, NEVER_REGISTERED, sets_aside, nodeset=nodeset.name)
            elif one.offering.flex_start and _only_some(picture.jobs_on.get(node, ()), nodeset, ledger, now):
                yield GiveUp(node, "its job has only some of its VMs", partial=True, nodeset=nodeset.name)
            elif one.asked <= snapshot.time and (why := _unwanted(node, one, nodeset, picture, ledger, now)):
                yield GiveUp(node, why, nodeset=nodeset.name)


def _in_the_queue(launch: Launch, ledger: Ledger, now: float) -> bool:
    """A request that is yet to be sent cannot be cancelled. A script that was killed may not have said that it was."""
    acknowledged = any(attempt.operation for attempt in ledger.tried(launch)[-1:])
    return launch.queued and (acknowledged or (launch.unsure and now - launch.timer >= SENT_WITHIN))


def _had_its_chance(launch: Launch, timeout: float, now: float) -> bool:
    """Not if it came late or was preempted. Slurm also ignores a VM that began to boot before its node was renewed."""
    renewed_since = launch.timer > max(launch.asked, launch.created - MARGIN)
    return now - launch.created >= timeout / 2 and not launch.ending and not renewed_since


def _only_some(jobs: Sequence[Job], nodeset: Nodeset, ledger: Ledger, now: float) -> bool:
    """Once a VM has registered it has to be kept, so the rest have half a boot's time to follow the first."""
    theirs = [one for job in jobs for _, one in ledger.of(names(job.nodes))]
    patience = min(LONGEST_PATIENCE, ledger.summary.boot_seconds.get(nodeset.name, USUAL_BOOT) / 2)
    if not any(one.queued for one in theirs):
        return False
    if any(one.stage is Stage.UP for one in theirs):
        return all(job.requeues for job in jobs)  # A requeue frees that VM.
    return any(one.stage is Stage.WANTED or 0 < one.created <= now - patience for one in theirs)


def _unwanted(
    node: str, launch: Launch, nodeset: Nodeset, picture: Picture, ledger: Ledger, now: float
) -> str:
    """Slurm gives a booting node whose job has been cancelled to the next job, whatever that is."""
    jobs = picture.jobs_on.get(node, ())
    if launch.trial:
        return "" if any(one.node == node for one in ledger.trials.values()) else "its trial was interrupted"
    for job in jobs:
        barred = (
            picture.barred_for(job, nodeset.name)
            if launch.queued
            else picture.barred(nodeset.name, job.needs)
        )
        if launch.offering in barred:
            return barred[launch.offering]
    if not launch.offering.flex_start:
        return ""
    if not jobs or picture.seconds_for(jobs, nodeset.name) > launch.run_for:
        return "the job that it was for has gone"
    at_once = launch.queued and _room_at_once(launch, jobs, nodeset, picture, ledger, now)
    return "a VM can now be had at once" if at_once else ""


def _room_at_once(
    launch: Launch, jobs: Sequence[Job], nodeset: Nodeset, picture: Picture, ledger: Ledger, now: float
) -> bool:
    """A place in Google's queue is given up only for an offering that has made a VM since."""
    since = [
        one
        for one in picture.offerings[nodeset.name]
        if not one.flex_start and ledger.summary.made_at.get(one.name, 0) > launch.asked
    ]
    if not since:
        return False
    menu, need = picture.menu(nodeset, ledger, now), picture.need_of(jobs[0], nodeset.name, ledger)
    decisions = [menu.decisions[one.name] for one in since if not obstacle(one, need, menu)]
    return any(not one.out and need.size < (one.refused or need.size + 1) for one in decisions)


def give_up(action: GiveUp, ledger: Ledger, offerings: Sequence[Offering], now: float) -> None:
    launch = ledger.launches[action.node]
    for offering in offerings:
        if offering.key == launch.offering and action.sets_aside:
            ledger.learn(offering, action.why[0].upper() + action.why[1:], now)
    if launch.stage is Stage.CREATED or launch.queued:
        for attempt in ledger.tried(launch)[-1:]:
            cause = (
                Cause.STOCKOUT if launch.offering.flex_start else Cause.UNKNOWN
            )  # The first opens no circuit.
            errors = ({"code": "GIVEN_UP", "message": action.why},)
            ledger.set(
                "attempts",
                attempt.id,
                replace(
                    attempt,
                    answered=attempt.answered or now,
                    cause=cause,
                    partial=action.partial,
                    text=action.why,
                    errors=errors,
                ),
            )
        ledger.give_back([action.node], now)
