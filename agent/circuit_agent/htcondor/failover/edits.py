"""Every change that the agent makes to jobs. The constraint keeps an edit from a job that has just started."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from capacity_circuit.history import What
from circuit_agent.base.actions import Command
from circuit_agent.htcondor.snapshot import AWAY, HOME, MOVED, OWNERS_PIN, PINNED, WHY, JobId, Kind

RANGES = 200  # In one command.
# A range can span a job whose RequireId is an expression that gives one of the two groups.
_PLAIN = "substr(unparse(RequireId), 1, -1) == RequireId"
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


def _settings(at: str, home: str, to: str, why: str, now: float) -> tuple[str, ...]:
    """HTCondor tests the constraint again for each attribute, so in this order OWNERS_PIN never changes."""
    values: list[tuple[str, str | int]] = []
    if at != to == home:
        values = [("RequireId", to), (HOME, ""), (AWAY, ""), (MOVED, "")]
    elif at != to:
        values = [(HOME, home), (AWAY, ""), ("RequireId", to), (AWAY, to), (MOVED, int(now))]
    return tuple(
        part
        for name, value in (*values, (WHY, why))
        for part in (name, json.dumps(value) if value else "undefined")
    )


def _sort(at: str, home: str, to: str) -> tuple[type[Edit], str]:
    if at == to:
        return NoteWhy, f"in {at}"
    return MoveBack if to == home else Move, f"from {at} to {to}"


def _beyond(sign: str, job: JobId) -> str:
    return f"(ClusterId {sign} {job[0]} || ClusterId == {job[0]} && ProcId {sign}= {job[1]})"


def edit_jobs(
    at: str,
    home: str,
    to: str,
    why: str,
    ranges: Sequence[tuple[Range, int]],
    now: float,
    *,
    idle: bool = True,
) -> Iterator[Edit]:
    """Each range comes with its number of jobs. Without `idle`, it edits held and running jobs too."""
    sort, where = _sort(at, home, to)
    state, jobs = ("JobStatus == 1 && ", "idle jobs") if idle else ("", "jobs")
    for start in range(0, len(ranges), RANGES):
        batch = ranges[start : start + RANGES]
        among = " || ".join(f"{_beyond('>', first)} && {_beyond('<', last)}" for (first, last), _ in batch)
        route = f'member(RequireId, {{"{at}", "{to}"}}) && {OWNERS_PIN} == "{home}"'
        route += f" && {_PLAIN}" if at != to else ""
        constraint = f"{state}{PINNED} && {route} && ({among})"
        number = sum(number for _, number in batch)
        which, settings = ("-constraint", constraint), _settings(at, home, to, why, now)
        moved = number if at == home != to else 0
        yield sort(f"{number} {jobs} {where}", which, settings, moved, nodeset=home)


def return_factory(cluster: int, kind: Kind) -> Edit:
    """For one that release 0.2.0 moved. HTCondor edits a factory only together with every job that it has made."""
    sort, where = _sort(kind.at, kind.home, kind.home)
    settings = _settings(kind.at, kind.home, kind.home, "", 0)
    return sort(f"factory {cluster} {where}", (str(cluster),), settings, nodeset=kind.home)
