"""Pools, nodesets, evidence, and the circuit that evidence merges into."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from capacity_circuit import hostlist
from capacity_circuit.keys import CircuitKey

MAX_TEXT = 1000
ZONE = r"[a-z]{2,20}(?:-[a-z]{2,20}){1,2}-?\d{1,2}-?(?:[a-z]|ai\d[a-z])\b"  # Google's or AWS's.
FINEST_SLOT = 10  # Seconds. Of the evidence in one slot, a track may keep only the first time.
_SLOT_WIDTHS, _SLOTS = (FINEST_SLOT, 300, 3600, 86400), 24
AUDIT = "audit log"  # The one source that a cluster cannot speak for.
HOOK = "hook"  # Compute Engine's own answer to a launch, as the hook passed it on.


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


def _hostlist(text: str) -> str:
    text = ",".join(part.strip() for part in text.split(","))
    hostlist.expand(text)
    return text


def _spelled(pattern: str, fix: str, *, lower: bool = False) -> AfterValidator:
    def check(text: str) -> str:
        text = text.strip().lower() if lower else text.strip()
        if not re.fullmatch(pattern, text):
            raise ValueError(fix.format(repr(text[:70])))
        return text

    return AfterValidator(check)


Time = Annotated[float, Field(ge=0, le=1e10)]
Text = Annotated[str, Field(max_length=MAX_TEXT)]
Hostlist = Annotated[str, AfterValidator(_hostlist)]
Name = Annotated[
    str, _spelled(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}", "use only letters, digits, - and _, not {}")
]
GoogleName = Annotated[
    str, _spelled(r"[a-z0-9:.-]{0,100}", "{} is not a name; write it as Google does", lower=True)
]
Zone = Annotated[str, _spelled(ZONE, "{} is not a zone; write one like us-central1-a", lower=True)]


class Cause(StrEnum):
    STOCKOUT = "stockout"
    DISK = "disk"  # A stockout of the disk type, not of the machine.
    QUOTA = "quota"
    RESERVATION = "reservation"
    NETWORK = "network"
    CONFIGURATION = "configuration"
    TRANSIENT = "transient"
    UNKNOWN = "unknown"
    SUCCESS = "success"
    IGNORED = "ignored"
    OPENED = "opened"  # An operator's override, as is the next.
    CLOSED = "closed"

    @classmethod
    def _missing_(cls, value: object) -> "Cause":
        return cls.UNKNOWN  # A later release may store a cause that this one has not heard of.

    @property
    def kind(self) -> str:
        return "stockout" if self is Cause.DISK else self.value


class Nodeset(BaseModel):
    """Nodes that are launched alike: a Slurm nodeset, or a managed instance group."""

    model_config = ConfigDict(frozen=True)

    name: Name
    nodes: Hostlist = ""
    instance_prefix: GoogleName = ""  # A managed instance group's VMs are PREFIX-xxxx.
    machine_type: GoogleName = ""
    accelerators: GoogleName = ""
    local_ssds: int = Field(default=0, ge=0, le=1000)
    zones: tuple[Zone, ...] = Field(default=(), max_length=20)
    spot: bool = False
    reservation: Text = ""
    flex_start: bool = False
    placement: bool = False

    @cached_property
    def names(self) -> frozenset[str]:
        return hostlist.expand(self.nodes)

    @property
    def bought(self) -> str:
        return (
            "flex-start"
            if self.flex_start
            else "reserved"
            if self.reservation
            else "spot"
            if self.spot
            else "on-demand"
        )

    def owns(self, instance: str) -> bool:
        if self.instance_prefix:
            return instance.rpartition("-")[0] == self.instance_prefix
        return instance in self.names

    @cached_property
    def pools(self) -> dict[str, CircuitKey]:
        """The key of the pool that it draws on in each zone. Reserved and queued capacity is no pool's."""
        if not self.machine_type or self.reservation or self.flex_start:
            return {}
        parts = (self.machine_type, self.accelerators, self.local_ssds and f"local-ssd:{self.local_ssds}")
        shape = "+".join(part for part in parts if part)
        return {zone: CircuitKey.of_pool(zone, shape, spot=self.spot) for zone in self.zones}

    @cached_property
    def outside(self) -> list[CircuitKey]:
        """The keys of what other people's VMs have met in those pools."""
        return [CircuitKey.of_outside(zone, self.machine_type) for zone in self.pools]


@dataclass(frozen=True, order=True)
class Evidence:
    """A launch that failed or succeeded, or an operator's override."""

    time: Time
    cause: Cause
    size: Annotated[int, Field(ge=1, le=hostlist.MAX_NODES)] = 1  # The nodes of the job that it failed.
    zones_available: Annotated[tuple[Zone, ...], Field(max_length=20)] = ()
    quota: Text = ""
    text: Text = ""
    zone: Text = ""
    source: Text = ""  # Where it was read, or the operator's name.
    cluster: Text = ""
    until: Time = 0  # When an override ends.
    # It tells whether a VM joined its cluster, and not only whether it was created.
    registration: bool = False

    @property
    def of_useless_vm(self) -> bool:
        """Whether the VM was created, and so paid for, and then never registered or was refused."""
        return self.registration and self.cause in (Cause.UNKNOWN, Cause.CONFIGURATION)


@dataclass(frozen=True)
class Track:
    """Evidence of one sort: the latest in full, and a bounded sample of when the rest came."""

    latest: Evidence | None = None
    times: Annotated[
        tuple[Time, ...], Field(max_length=100), AfterValidator(lambda times: tuple(sorted(times)))
    ] = ()

    @classmethod
    def of(cls, evidence: Sequence[Evidence]) -> Self:
        return cls(max(evidence, key=_rank), _thin({one.time for one in evidence}))

    @property
    def last(self) -> float:
        return self.times[-1] if self.times else 0

    def after(self, time: float) -> list[float]:
        return sorted(t for t in self.times if t > time)

    def as_of(self, time: float) -> "Track":
        times = tuple(t for t in self.times if t <= time)
        return Track(self.latest, times) if times else Track()

    def stands_for_until(self, time: float) -> float:
        """An old time stands for all the evidence in its slot. This is when the last of that may have come."""
        for width in _SLOT_WIDTHS:
            if len({t // width for t in self.times if t >= time}) <= _SLOTS:
                break
        return time if width == FINEST_SLOT else (time // width + 1) * width

    def __or__(self, other: "Track") -> "Track":
        if self.latest is None or other.latest is None or self == other:
            return other if self.latest is None else self
        return Track(max(self.latest, other.latest, key=_rank), _thin({*self.times, *other.times}))


def _rank(evidence: Evidence) -> tuple[float, bool, Evidence]:
    # The controller sees a failure just after Google logs it, and knows less about the cause.
    time = evidence.time + (20 if evidence.source == AUDIT else 0)
    return time, evidence.of_useless_vm and evidence.cause is not Cause.UNKNOWN, evidence


def _thin(times: set[float]) -> tuple[float, ...]:
    """Keep the last time, and the first in each of the latest 24 slots of four widths.

    What survives depends only on the whole set, not on the order that it arrived in.
    """
    if len(times) == 1:
        return tuple(times)
    newest_first = sorted(times, reverse=True)
    kept = set(newest_first[:1])
    for width in _SLOT_WIDTHS:
        firsts = {time // width: time for time in newest_first}
        kept.update(list(firsts.values())[:_SLOTS])
    return tuple(sorted(kept))


@dataclass(frozen=True)
class Circuit:
    """Evidence, merged. `|` is associative, commutative and idempotent."""

    failure: Track = Track()
    refusal: Track = Track()  # The failures of jobs that need several nodes.
    unknown: Track = Track()
    success: Track = Track()
    opened: Track = Track()
    closed: Track = Track()
    silent: Track = Track()  # VMs that were created, and never registered.
    registered: Track = Track()

    @classmethod
    def of(cls, *evidence: Evidence) -> "Circuit":
        by_track = defaultdict(list)
        for one in evidence:
            for name in _tracks_for(one):
                by_track[name].append(one)
        return cls(**{name: Track.of(some) for name, some in by_track.items()})

    @property
    def tracks(self) -> list[Track]:
        return [getattr(self, name) for name in _TRACKS]

    @property
    def last(self) -> float:
        """The time of its latest evidence of any sort."""
        return max(track.last for track in self.tracks)

    @property
    def registration(self) -> "Circuit":
        """The evidence of whether VMs register, as a circuit of its own. No other success answers that."""
        certain = self.silent.latest and self.silent.latest.cause is Cause.CONFIGURATION
        failure = self.silent if certain else Track()
        return Circuit(failure=failure, unknown=self.silent, success=self.registered, closed=self.closed)

    def as_of(self, time: float) -> "Circuit":
        """Without the evidence that is dated later, which came from a clock that was wrong."""
        return self if self.last <= time else Circuit(*(track.as_of(time) for track in self.tracks))

    def __or__(self, other: "Circuit") -> "Circuit":
        return Circuit(*(mine | theirs for mine, theirs in zip(self.tracks, other.tracks, strict=True)))


_TRACKS = [field.name for field in fields(Circuit)]


def _tracks_for(evidence: Evidence) -> tuple[str, ...]:
    match evidence.cause:
        case Cause.TRANSIENT | Cause.IGNORED:
            return ()
        case _ if evidence.of_useless_vm:
            return ("silent",)
        case Cause.SUCCESS if evidence.registration:
            return ("success", "registered")
        case Cause.UNKNOWN | Cause.SUCCESS | Cause.OPENED | Cause.CLOSED:
            return (evidence.cause.value,)
    return ("failure", "refusal") if evidence.size > 1 else ("failure",)
