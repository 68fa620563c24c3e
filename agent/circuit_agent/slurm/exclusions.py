"""An exclusion is a reservation that no job is allowed to use, with a lease that the agent renews.

It floats (TIME_FLOAT), because Slurm leaves such a reservation out of its accounts. Its start then
always reads as the present, so its fixed end, a year on, is what tells when it was made.
"""

from dataclasses import dataclass

from capacity_circuit.hostlist import fold
from circuit_agent.base.actions import Action, Command, brief
from circuit_agent.slurm import reservation_text
from circuit_agent.slurm.snapshot import Nodes, Reservation, Snapshot, union

PREFIX = "capacity-circuit-"
_YEAR = 365 * 86400


@dataclass(frozen=True)
class _ReservationCommand(Command):
    batch = "reservations"

    name: str

    @property
    def subject(self) -> str:
        return self.name


class Release(_ReservationCommand):
    verb = "release"

    @property
    def argv(self) -> tuple[str, ...]:
        return ("scontrol", "delete", f"reservationname={self.name}")


@dataclass(frozen=True)
class Renew(_ReservationCommand):
    verb, routine = "renew", True

    lapse: float  # Seconds from when it was made. This is `purge_comp`: an end time would make backfill idle.
    comment: str

    @property
    def argv(self) -> tuple[str, ...]:
        lease = f"flags+=purge_comp={_duration(self.lapse)}"
        return ("scontrol", "update", f"reservationname={self.name}", lease, *self._comment)

    @property
    def _comment(self) -> list[str]:
        return [f"comment={self.comment}"] if self.comment else []


@dataclass(frozen=True)
class Exclude(Renew):
    verb, routine, vital = "exclude", False, True

    nodes: Nodes
    made: float | None  # Now, if it is new.

    @property
    def subject(self) -> str:
        return brief(fold(self.nodes))

    @property
    def argv(self) -> tuple[str, ...]:
        nodes = f"nodes={fold(self.nodes)}"
        if self.made is None:
            return (*super().argv, nodes)
        terms = ("starttime=now", f"endtime=uts{self.made + _YEAR:.0f}", "users=root")
        flags = f"flags=ignore_jobs,overlap,time_float,purge_comp={_duration(self.lapse)}"
        return (
            "scontrol",
            "create",
            "reservation",
            f"reservationname={self.name}",
            *terms,
            flags,
            *self._comment,
            nodes,
        )


def reservation_name(nodeset: str, block: int) -> str:
    return f"{PREFIX}{nodeset}" + (f".{block + 1}" if block else "")


def nodeset_of(reservation: str) -> str:
    return reservation.removeprefix(PREFIX).partition(".")[0]


def in_place(snapshot: Snapshot) -> dict[str, Reservation]:
    """The reservations that are ours, or another agent's."""
    return {name: one for name, one in snapshot.reservations.items() if name.startswith(PREFIX)}


def release(name: str) -> Release:
    return Release(name, nodeset=nodeset_of(name))


def exclude(
    name: str, nodes: Nodes, comment: str, have: Reservation | None, lease: int, now: float
) -> list[Action]:
    """Bring one reservation into line."""
    nodeset = nodeset_of(name)
    if not nodes:  # Given an empty list, Slurm would pick nodes itself.
        return [release(name)] if have else []
    if not have or not _on_our_terms(have, now):
        create = Exclude(name, lease, comment, nodes, made=now // 1, nodeset=nodeset)
        return [release(name), create] if have else [create]
    lapse = max(0, now - _made(have)) + lease
    if have.nodes != nodes:
        return [Exclude(name, lapse, comment, nodes, made=None, nodeset=nodeset)]
    longest = lease + max(0, _made(have) - now) + 2  # The clock may have been set back since it was made.
    if (
        reservation_text.read(have.comment)[-2:] != reservation_text.read(comment)[-2:]
        or not lease * 2 / 3 < lapses(have) - now <= longest
    ):
        return [Renew(name, lapse, comment, nodeset=nodeset)]
    return []


def excluded_nodes(snapshot: Snapshot) -> Nodes:
    return union(one.nodes for one in in_place(snapshot).values())


def lapses(exclusion: Reservation) -> float:
    return _made(exclusion) + exclusion.purge


def _made(exclusion: Reservation) -> float:
    return exclusion.end - _YEAR


def _on_our_terms(have: Reservation, now: float) -> bool:
    """One that someone has edited is made afresh."""
    lasting = have.start <= now + 60 and now - _YEAR / 2 < _made(have) <= now + 60
    return lasting and have.purge > 0 and have.users == "root"


def _duration(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours // 24}-{hours % 24:02}:{minute:02}:{second:02}"
