"""Every change that the agent makes to jobs. The constraint keeps an edit from a job that has just started."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from capacity_circuit.history import What
from circuit_agent.base.actions import Command
from circuit_agent.htcondor.snapshot import HOME, MOVED, PINNED, WHY, JobId, Kind

RANGES = 200  # In one command.
Range = tuple[JobId, JobId]


class Reschedule(Command):
    verb = "ask for"

    @property
    def subject(self) -> str:
        return "a negotiation cycle"

    @property
    def argv(self) -> tuple[str, ...]:
        return ("condor_reschedule",)


@dataclass(frozen=True)
class Edit(Command):
    jobs: str  # For the log.
    which: tuple[str, ...]  # The arguments that select them.
    settings: tuple[str, ...]
    moved: int = 0  # How many leave their home.

    @property
    def subject(self) -> str:
        return self.jobs

    @property
    def argv(self) -> tuple[str, ...]:
        return ("condor_qedit", *self.which, *self.settings)

    @property
    def history(self) -> tuple[What, int] | None:
        return (What.MOVED, self.moved) if self.moved else None


class NoteWhy(Edit):
    verb = "note why on"


class Move(Edit):
    verb = "move"


class MoveBack(Move):
    verb = "move back"


def _settings(home: str, to: str, why: str, now: float) -> tuple[str, ...]:
    """HTCondor tests the constraint again for each attribute, so in this order the job's home never changes."""
    away = {HOME: home, "RequireId": to, MOVED: int(now)}
    values = (away if to != home else {"RequireId": to, HOME: None, MOVED: None}) | {WHY: why}
    return tuple(
        part for name, value in values.items() for part in (name, json.dumps(value) if value else "undefined")
    )


def _sort(at: str, home: str, to: str) -> tuple[type[Edit], str]:
    if at == to:
        return NoteWhy, f"in {at}"
    return MoveBack if to == home else Move, f"from {at} to {to}"


def _beyond(sign: str, job: JobId) -> str:
    return f"(ClusterId {sign} {job[0]} || ClusterId == {job[0]} && ProcId {sign}= {job[1]})"


def edit_jobs(
    at: str, home: str, to: str, why: str, ranges: Sequence[tuple[Range, int]], now: float
) -> Iterator[Edit]:
    """Each range comes with its number of jobs."""
    sort, where = _sort(at, home, to)
    for start in range(0, len(ranges), RANGES):
        batch = ranges[start : start + RANGES]
        among = " || ".join(f"{_beyond('>', first)} && {_beyond('<', last)}" for (first, last), _ in batch)
        route = f'member(RequireId, {{"{at}", "{to}"}}) && ({HOME} ?: RequireId) == "{home}"'
        constraint = f"JobStatus == 1 && {PINNED} && {route} && ({among})"
        number = sum(number for _, number in batch)
        which, settings = ("-constraint", constraint), _settings(home, to, why, now)
        moved = number if at == home != to else 0
        yield sort(f"{number} idle jobs {where}", which, settings, moved, nodeset=home)


def edit_factory(cluster: int, kind: Kind, to: str, now: float) -> Edit:
    """A factory can be edited only together with every job that it has made."""
    sort, where = _sort(kind.at, kind.home, to)
    settings = _settings(kind.home, to, "", now)
    return sort(f"factory {cluster} {where}", (str(cluster),), settings, nodeset=kind.home)
