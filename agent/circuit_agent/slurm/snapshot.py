"""Slurm's state at one moment."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from math import inf
from typing import NamedTuple

from capacity_circuit.hostlist import expand
from capacity_circuit.model import Nodeset
from circuit_agent.base.durations import parse_duration
from circuit_agent.slurm import words
from circuit_agent.slurm.words import JobPhase

Nodes = frozenset[str]
Gres = tuple[tuple[str, str, float], ...]  # Each is a name, a type if it has one, and a count.
NO_NODES: Nodes = frozenset()
# Seconds that a VM is given to register where Slurm would wait for ever. No blueprint of the Toolkit gives it more.
LONGEST_BOOT = 3600


class Group(NamedTuple):
    """Nodes in one state, with one reason."""

    nodes: Nodes
    flags: frozenset[str]  # The base state and its flags, in lower case.
    reason: str = ""
    time: float = 0  # When the reason was set...
    user: str = ""  # ...and by whom.
    hostlist: str = ""


class Hardware(NamedTuple):
    cpus: int
    memory: float  # MiB
    features: frozenset[str]
    gres: Gres


class Wish(IntEnum):
    """Which alternatives a job's owner accepts, from the narrowest."""

    NONE, ZONES, ANY = range(3)

    @classmethod
    def in_comment(cls, comment: str) -> "Wish":
        """A word that is misspelt was still meant to narrow, so it counts as the narrowest."""
        words = re.findall(r"(?i)(?<![\w-])alternatives? *[=:] *[\"']?(\w*)", comment)
        return min((cls.__members__.get(word.upper(), cls.NONE) for word in words), default=cls.ANY)


class Needs(NamedTuple):
    """What a job asks for, and who asks. Thousands of jobs share one."""

    cpus: int = 1  # In all.
    # On each node.
    node_cpus: int = 1
    memory: float = 0
    gres: Gres = ()
    features: str = ""
    avoided: str = ""  # Nodes.
    reservations: str = ""  # Comma-separated.
    time_limit: float = 0
    account: str = ""
    qos: str = ""
    user: str = ""
    group: str = ""
    wish: Wish = Wish.ANY
    unknown: tuple[str, ...] = ()  # Values that could not be read.
    patience: float = (
        inf  # Seconds after which its owner would rather that it ended than went on waiting for a VM.
    )


def patience_in(comment: str) -> float:
    """No job is ended on a guess, so a value that is no duration counts for nothing."""
    patience = inf
    for text in re.findall(r"(?i)(?<![\w-])wait *[=:] *[\"']?(\d[\w.]*)", comment):
        with suppress(ValueError):
            patience = min(patience, parse_duration(text.rstrip(".")))
    return patience


def _states(*phases: JobPhase) -> frozenset[str]:
    return frozenset(state for state, phase in words.JOB_STATES.items() if phase in phases)


# Each pass asks these of every job several times, and a set is the quickest to ask.
_QUEUED, _BOOTING = _states(JobPhase.QUEUED), _states(JobPhase.BOOTING)
_OVER = _states(JobPhase.LEAVING, JobPhase.ENDED)


class Job(NamedTuple):
    id: str  # As people write it: 12, 12_3, 12+1.
    state: str  # Slurm's word. What it means is asked of the properties below.
    partitions: str = ""  # Comma-separated.
    size: int = 1  # The fewest nodes that it needs.
    restarts: int = 0
    submitted: float = 0  # A requeue resets this.
    eligible: float = 0  # 0 if it has been held, or waited on a dependency, from the start.
    started: float = 0
    ended: float = 0
    reason: str = ""
    comment: str = ""  # AdminComment
    nodes: str = ""
    requested: str = ""  # Nodes that it asked for by name.
    needs: Needs = Needs()
    batch: bool = True  # Not an srun or an salloc.
    requeues: bool = True  # Whether a node's failure puts it back in the queue. Otherwise that ends it.
    name: str = ""

    @property
    def tasks(self) -> list[range]:
        """The indexes of an array's waiting tasks, which are listed as one job: 12_[1-9:2,20%4]."""
        spans = re.findall(r"[\[,](\d{1,9})(?:-(\d{1,9}))?(?::([1-9]\d{0,8}))?", self.id)
        return [range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in spans]

    @property
    def phase(self) -> JobPhase:
        return words.JOB_STATES.get(self.state, JobPhase.UNKNOWN)

    @property
    def queued(self) -> bool:
        return self.state in _QUEUED

    @property
    def booting(self) -> bool:
        return self.state in _BOOTING

    @property
    def running(self) -> bool:
        return self.phase is JobPhase.RUNNING

    @property
    def over(self) -> bool:
        """Slurm takes no more changes to it."""
        return self.state in _OVER

    @property
    def held(self) -> bool:
        """Slurm takes no notice of that once the job has its nodes."""
        return self.phase is JobPhase.HELD or bool(words.HELD.search(self.reason))

    @property
    def died_with_node(self) -> bool:
        return self.state == "NODE_FAIL"

    @property
    def cancelled(self) -> bool:
        return self.state == "CANCELLED"

    @property
    def leader(self) -> str:
        """The same for every component of a heterogeneous job."""
        return self.id.partition("+")[0]

    @property
    def addressable(self) -> str:
        """As scontrol takes it: without an array's throttle."""
        return re.sub(r"%\d+", "", self.id)

    @property
    def number(self) -> int:
        """How many jobs it stands for."""
        return sum(map(len, self.tasks)) if self.id.endswith("]") else 1


class Reservation(NamedTuple):
    nodes: Nodes
    start: float = 0
    purge: float = 0  # Seconds from its creation to its lapse, or 0 if it will not lapse.
    end: float = 0
    users: str = "root"
    comment: str = ""
    flags: frozenset[str] = frozenset()
    whole_nodes: bool = True  # Not only some of their cores.
    hostlist: str = ""

    @property
    def overlaps(self) -> bool:
        """Whether its jobs can be given its nodes though another reservation has them too."""
        return not self.flags.isdisjoint(words.IGNORES_OTHERS)


class Access(NamedTuple):
    """Accounts or QOSes, as a partition lists them."""

    allowed: frozenset[str] | None = None  # None is all.
    denied: frozenset[str] = frozenset()

    def admits(self, name: str) -> bool:
        return not name or (name not in self.denied if self.allowed is None else name in self.allowed)


class Partition(NamedTuple):
    schedules: bool = True
    # As the Toolkit means it: a VM ends with its job. That a job takes whole nodes does not make it so.
    exclusive: bool = False
    min_nodes: float = 0
    max_nodes: float = inf
    max_time: float = inf
    default_time: float = inf
    accounts: Access = Access()
    qos: Access = Access()
    groups: frozenset[str] | None = None  # None is all.
    # In seconds, if it has its own.
    resume_timeout: float = 0
    over_time: float | None = None


@dataclass(frozen=True)
class Settings:
    """What matters of slurm.conf."""

    version: tuple[int, ...] = (24, 11)
    requeue_delay: int = 121
    static: Nodes = NO_NODES
    suspend_time: float = inf
    suspend_times: Mapping[str, float] = field(default_factory=dict)  # Of the partitions that have their own.
    resume_timeout: float = 60
    over_time: float = 0  # Seconds for which a job may run past its limit.
    values: Mapping[str, str] = field(default_factory=dict)
    partitions: Mapping[str, Partition] = field(default_factory=dict)
    hardware: Mapping[Hardware, Nodes] = field(default_factory=dict)
    members: Mapping[str, frozenset[str]] = field(default_factory=dict)  # Of the groups that partitions name.
    unknown: tuple[str, ...] = ()  # Values that could not be read.

    @property
    def spared_states(self) -> list[str]:
        return [state.upper() for state in self.values.get("SuspendExcStates", "").split(",") if state]

    @property
    def hides_usage(self) -> bool:
        """Whether an ordinary user is kept from seeing what other users and accounts run."""
        private = self.values.get("PrivateData", "").lower()
        return any(word in private for word in ("account", "job", "usage", "user"))

    @property
    def has_comments(self) -> bool:
        return self.version >= (23, 2)


@dataclass(frozen=True)
class Snapshot:
    time: float  # Just before it was read.
    groups: Sequence[Group]
    partitions: Mapping[str, Nodes]
    jobs: Sequence[Job] = ()
    reservations: Mapping[str, Reservation] = field(default_factory=dict)
    settings: Settings = Settings()
    claimed: Nodes = NO_NODES  # Out of service on a person's word, whatever the platform has written since.

    def claimed_too(self, nodes: Collection[str]) -> "Snapshot":
        return replace(self, claimed=frozenset(nodes)) if nodes else self

    def knowing(self, nodesets: Iterable[Nodeset]) -> "Snapshot":
        """SuspendExcNodes may name nodesets, whose members no command lists. The config may have them."""
        static = self.settings.static
        named = {one.name: one.names & self.nodes for one in nodesets if one.name in static}
        if not named:
            return self
        static = static.difference(named).union(*named.values())
        return replace(self, settings=replace(self.settings, static=static))

    def having(self, *flags: str) -> Nodes:
        return union(group.nodes for group in self.groups if not group.flags.isdisjoint(flags))

    def partitions_of(self, nodes: Collection[str]) -> set[str]:
        return {name for name, members in self.partitions.items() if not members.isdisjoint(nodes)}

    def _rules_for(self, nodes: Collection[str]) -> list[Partition]:
        return [self.settings.partitions.get(name, Partition()) for name in self.partitions_of(nodes)]

    def shared(self, nodes: Collection[str]) -> bool:
        """Whether their VMs outlast a job, and so can be given to the next."""
        return not all(one.exclusive for one in self._rules_for(nodes))

    def resume_timeout(self, nodes: Collection[str]) -> float:
        """Slurm takes the longest of their partitions', or else the global one."""
        return (
            max([0, *(one.resume_timeout for one in self._rules_for(nodes))]) or self.settings.resume_timeout
        )

    def boot_limit(self, nodes: Collection[str]) -> float:
        """Seconds after which an alternative's VM that has not registered is given up. Unlike Slurm's, it is finite."""
        timeout = self.resume_timeout(nodes)
        return timeout if timeout < words.LONGEST_RESUME_TIMEOUT else LONGEST_BOOT

    def over_time(self, nodes: Collection[str]) -> float:
        """The most seconds for which a job may run on them past its time limit."""
        usual = self.settings.over_time
        limits = [usual if rules.over_time is None else rules.over_time for rules in self._rules_for(nodes)]
        return max(limits, default=usual)

    @cached_property
    def unknown_values(self) -> list[str]:
        """What this Slurm has printed that `words` does not have."""
        job_states = {job.state for job in self.jobs} - words.JOB_STATES.keys()
        node_states = {flag for group in self.groups for flag in group.flags} - words.NODE_WORDS
        flags = {flag for reservation in self.reservations.values() for flag in reservation.flags}
        return sorted(
            {
                *(f"the job state {state}" for state in job_states),
                *(f"the node state {state}" for state in node_states),
                *(f"the reservation flag {flag}" for flag in flags - words.RESERVATION_FLAGS),
                *(value for job in self.jobs for value in job.needs.unknown),
                *self.settings.unknown,
            }
        )

    @cached_property
    def nodes(self) -> Nodes:
        return union(self.partitions.values())

    @cached_property
    def warm(self) -> Nodes:
        """Nodes with a working VM."""
        return union(group.nodes for group in self.groups if group.flags.isdisjoint(words.NO_WORKING_VM))

    @cached_property
    def booting(self) -> Nodes:
        allocated = self.having("allocated", "mixed") & self.having("powered_down")  # For a second, at first.
        return (self.having("powering_up", "power_up") | allocated) - self.down

    @cached_property
    def busy(self) -> Nodes:
        return self.having(*words.BUSY)

    @cached_property
    def idle(self) -> Nodes:
        """Nodes with a working VM, which a job could have now."""
        return self.warm - self.busy - self.withdrawn - self.having("power_down", *words.BLOCKED)

    @cached_property
    def withdrawn(self) -> Nodes:
        """Nodes that someone has taken out of service. One in a base state that we do not know is left alone too."""
        strange = union(group.nodes for group in self.groups if group.flags.isdisjoint(words.BASE_STATES))
        return self.having(*words.WITHDRAWN) | strange | self.claimed

    @cached_property
    def refused(self) -> Nodes:
        """Nodes whose VMs Slurm will not have. One that a person has drained too has their reason, and is left out."""
        invalid = (group for group in self.groups if "invalid_reg" in group.flags)
        return union(group.nodes for group in invalid if words.REFUSAL.match(group.reason))

    @cached_property
    def down(self) -> Nodes:
        return self.having("down")

    @cached_property
    def out_of_service(self) -> Nodes:
        return self.having("down", "drain", "fail")

    @cached_property
    def static(self) -> Nodes:
        """Nodes that stay up. A name that is no node's could stand for any of them."""
        return self.settings.static if self.settings.static <= self.nodes else self.nodes

    @cached_property
    def ready(self) -> Nodes:
        """Nodes with no VM, which Slurm could launch now."""
        idle = union(group.nodes for group in self.groups if {"idle", "powered_down"} <= group.flags)
        unready = self.withdrawn | self.having(*words.CHANGING_POWER, *words.BLOCKED)
        return idle - unready if unready else idle

    @cached_property
    def reasons(self) -> dict[str, Group]:
        return {node: group for group in self.groups if group.reason for node in group.nodes}

    def reason(self, node: str) -> str:
        return self.reasons[node].reason if node in self.reasons else ""


def accounts_of(jobs: Iterable[Job]) -> frozenset[str]:
    return frozenset(job.needs.account for job in jobs) - {""}


def union(sets: Iterable[Nodes]) -> Nodes:
    distinct = list({id(one): one for one in sets}.values())
    return distinct[0] if len(distinct) == 1 else NO_NODES.union(*distinct)


def names(hostlist: str) -> Nodes:
    """The nodes in a job's list. Its owner may have written that, so one that makes no sense is empty."""
    try:
        return expand(hostlist)
    except ValueError:
        return NO_NODES
