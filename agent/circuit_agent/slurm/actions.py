"""Every command that the agent gives Slurm."""

import re
from collections.abc import Iterable, Iterator, Sequence

from capacity_circuit.hostlist import fold, ordered
from circuit_agent.base.scheduler import Action
from circuit_agent.slurm.snapshot import Nodes, Reservation, Snapshot

PREFIX = "capacity-circuit-"
BATCH = 10_000  # However scattered, this many nodes fit in Linux's 128 KiB for an argument.
JOB_BATCH = 500
_YEAR = 365 * 86400
_OWNER = re.compile(r" \[agent (\S+)\]$")
_STATES = {"return": "power_down", "power down": "power_down", "resume": "resume", "probe": "power_up"}


def batches(items: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _brief(text: str) -> str:
    return text if len(text) <= 200 else f"{text[:200]}..."


def on_nodes(verb: str, nodeset: str, nodes: Iterable[str], *settings: str) -> Iterator[Action]:
    for batch in batches(ordered(nodes), BATCH):
        hostlist = fold(batch)
        argv = ("scontrol", "update", f"nodename={hostlist}", *settings)
        yield Action(verb, _brief(hostlist), argv, nodeset, tuple(batch))


def change_state(verb: str, nodeset: str, nodes: Iterable[str]) -> Iterator[Action]:
    return on_nodes(verb, nodeset, nodes, f"state={_STATES[verb]}")


def set_reason(verb: str, nodes: Iterable[str], reason: str, *, drain: bool = False) -> Iterator[Action]:
    # scontrol strips one pair of quotes, which would otherwise be the reason's own.
    return on_nodes(verb, "", nodes, *(["state=drain"] if drain else []), f'reason="{reason}"')


def move(nodeset: str, jobs: Sequence[str], moved: int) -> Iterator[Action]:
    for number, batch in enumerate(batches(jobs, JOB_BATCH)):
        ids = ",".join(batch)
        argv = ("scontrol", "update", f"jobid={ids}", "starttime=now")
        yield Action("move", f"job {_brief(ids)}", argv, nodeset, tuple(batch), moved=0 if number else moved)


def reservation_name(nodeset: str, block: int) -> str:
    return f"{PREFIX}{nodeset}" + (f".{block + 1}" if block else "")


def nodeset_of(reservation: str) -> str:
    return reservation.removeprefix(PREFIX).partition(".")[0]


def exclusions(snapshot: Snapshot) -> dict[str, Reservation]:
    """The reservations that are ours, or another agent's."""
    return {name: one for name, one in snapshot.reservations.items() if name.startswith(PREFIX)}


def signed(comment: str, owner: str) -> str:
    return f"{comment} [agent {owner}]"


def unsigned(comment: str) -> tuple[str, str]:
    """A reservation's text, and the agent that keeps it."""
    match = _OWNER.search(comment)
    return (comment[: match.start()], match[1]) if match else (comment, "")


def release(name: str) -> Action:
    return Action("release", name, ("scontrol", "delete", f"reservationname={name}"), nodeset_of(name))


def exclude(
    name: str, nodes: Nodes, comment: str, have: Reservation | None, lease: int, now: float
) -> list[Action]:
    """Bring one reservation into line. Its lease is `purge_comp`: an end time would make backfill idle."""
    if not nodes:  # Given an empty list, Slurm would pick nodes itself.
        return [release(name)] if have else []
    said = [f"comment={comment}"] if comment else []
    if have and _sound(have, now):
        lapse = _duration(max(0, now - have.start) + lease)
        update = ("scontrol", "update", f"reservationname={name}", f"flags+=purge_comp={lapse}", *said)
        if have.nodes != nodes:
            return [_exclusion(name, nodes, update)]
        if have.comment != comment or not lease * 2 / 3 < have.lapses - now <= lease + 2:
            return [Action("renew", name, update, nodeset_of(name))]
        return []
    terms = ("starttime=now", "duration=365-00:00:00", "users=root")
    flags = f"flags=ignore_jobs,overlap,purge_comp={_duration(lease)}"
    create = ("scontrol", "create", "reservation", f"reservationname={name}", *terms, flags, *said)
    return [release(name), _exclusion(name, nodes, create)] if have else [_exclusion(name, nodes, create)]


def _sound(have: Reservation, now: float) -> bool:
    """Whether it is still on our terms. One that someone has edited is made afresh."""
    lasting = have.start <= now + 60 and have.end >= now + _YEAR / 2
    return lasting and have.purge > 0 and have.users == "root"


def _exclusion(name: str, nodes: Nodes, argv: tuple[str, ...]) -> Action:
    hostlist = fold(nodes)
    return Action("exclude", _brief(hostlist), (*argv, f"nodes={hostlist}"), nodeset_of(name), vital=True)


def _duration(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours // 24}-{hours % 24:02}:{minute:02}:{second:02}"
