"""Every change that the agent makes to jobs. The constraint keeps an edit from a job that has just started."""

import json
from collections.abc import Iterator, Sequence

from circuit_agent.base.scheduler import Action
from circuit_agent.htcondor.snapshot import HOME, MOVED, PINNED, WHY, JobId, Kind

RANGES = 200  # In one command.
Range = tuple[JobId, JobId]
RESCHEDULE = Action("ask for", "a negotiation cycle", ("condor_reschedule",))


def _settings(home: str, to: str, why: str, now: float) -> list[str]:
    """HTCondor tests the constraint again for each attribute, so in this order the job's home never changes."""
    away = {HOME: home, "RequireId": to, MOVED: int(now)}
    values = (away if to != home else {"RequireId": to, HOME: None, MOVED: None}) | {WHY: why}
    return [
        part for name, value in values.items() for part in (name, json.dumps(value) if value else "undefined")
    ]


def _verb(at: str, home: str, to: str) -> tuple[str, str]:
    if at == to:
        return "note why on", f"in {at}"
    return "move back" if to == home else "move", f"from {at} to {to}"


def _beyond(sign: str, job: JobId) -> str:
    return f"(ClusterId {sign} {job[0]} || ClusterId == {job[0]} && ProcId {sign}= {job[1]})"


def edit_jobs(
    at: str, home: str, to: str, why: str, ranges: Sequence[tuple[Range, int]], now: float
) -> Iterator[Action]:
    """Each range comes with its number of jobs."""
    verb, where = _verb(at, home, to)
    for start in range(0, len(ranges), RANGES):
        batch = ranges[start : start + RANGES]
        among = " || ".join(f"{_beyond('>', first)} && {_beyond('<', last)}" for (first, last), _ in batch)
        route = f'member(RequireId, {{"{at}", "{to}"}}) && ({HOME} ?: RequireId) == "{home}"'
        constraint = f"JobStatus == 1 && {PINNED} && {route} && ({among})"
        number = sum(number for _, number in batch)
        argv = ("condor_qedit", "-constraint", constraint, *_settings(home, to, why, now))
        moved = number if at == home != to else 0
        yield Action(verb, f"{number} idle jobs {where}", argv, home, moved=moved)


def edit_factory(cluster: int, kind: Kind, to: str, now: float) -> Action:
    """A factory can be edited only together with every job that it has made."""
    verb, where = _verb(kind.at, kind.home, to)
    argv = ("condor_qedit", str(cluster), *_settings(kind.home, to, "", now))
    return Action(verb, f"factory {cluster} {where}", argv, kind.home)
