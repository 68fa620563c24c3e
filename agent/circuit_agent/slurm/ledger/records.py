"""What the ledger keeps beside its launches."""

from dataclasses import dataclass, field
from typing import NamedTuple

from capacity_circuit.model import Cause
from capacity_circuit.offering import OfferingKey


@dataclass(frozen=True)
class Attempt:
    """One request that the hook sends, for some nodes, on one offering or on several that differ only in zone."""

    id: str  # Also its requestId, which makes sending it twice harmless.
    nodeset: str
    offering: OfferingKey
    nodes: str
    began: float
    whole: bool = False  # Whether it is to make all its VMs or none.
    operation: str = ""
    answered: float = 0
    cause: Cause | None = None  # Of its failure, or SUCCESS.
    text: str = ""
    errors: tuple[dict[str, str], ...] = ()  # As Google gave them.
    zone: str = ""  # In which it made its VMs, or else asked for them if that was only one.
    partial: bool = False  # It was given up because its job got only some of its flex-start VMs.
    grouped: bool = False  # It named a placement group, and was for several VMs.
    # It left the zone to Google, so it is for these too. Once it has made a VM, `offering` is that VM's.
    also: tuple[OfferingKey, ...] = ()
    cause_awaited: bool = False  # It has failed, and the hook is looking up why.

    @property
    def offerings(self) -> tuple[OfferingKey, ...]:
        return self.offering, *self.also

    @property
    def found_wanting(self) -> tuple[OfferingKey, ...]:
        """The offerings that its launch has no need to try again. An error that passes leaves the other zones untried."""
        if not self.failed:
            return ()
        return (self.offering,) if self.cause in (Cause.TRANSIENT, Cause.IGNORED) else self.offerings

    @property
    def failed(self) -> bool:
        return self.cause not in (None, Cause.SUCCESS)


@dataclass(frozen=True)
class Denial:
    """A job that could not get its nodes at once."""

    nodeset: str
    since: float
    bounced: dict[str, float] = field(
        default_factory=dict
    )  # By nodeset, when Slurm last heard of its failure there.
    lent_requeue: bool = False  # It is --no-requeue, and has to be made so again.


@dataclass(frozen=True)
class Lesson:
    """What a launch has shown to be wrong with an alternative."""

    time: float
    text: str
    template: int  # A checksum. Another template may suit the alternative.
    registers: bool = False  # Its VMs register and fail later, so one more that registers does not end this.


@dataclass(frozen=True)
class Trial:
    """An alternative that `try` is proving. It lasts only while that command runs."""

    nodeset: str
    offering: OfferingKey
    heard: float  # From the command.
    node: str = ""
    started: float = 0
    progress: str = "waiting for a free node"
    passed: bool | None = None
    silent: bool = False  # It failed because its VM never registered.


class Payer(NamedTuple):
    """A VM that has no job has only its nodeset. Dollars that were counted with no such record have nothing."""

    nodeset: str = ""
    job: str = ""
    user: str = ""
    account: str = ""


class Charge(NamedTuple):
    time: float
    payer: Payer
    dollars: float


@dataclass(frozen=True)
class Summary:
    """What is known of the cluster as a whole."""

    read_at: float = 0
    followed: tuple[str, ...] = ()  # Nodesets, as of then.
    excluded: tuple[str, ...] = ()  # Hostlists, as of then.
    vm_ended: float = 0  # When a VM last went.
    # By node, when its launch failed, if nothing has said why yet.
    cause_awaited: dict[str, float] = field(default_factory=dict)
    unhooked: tuple[str, ...] = ()  # Nodesets whose latest launch the hook did not see.
    saved: dict[str, int] = field(default_factory=dict)  # Jobs, by nodeset.
    boot_seconds: dict[str, float] = field(default_factory=dict)  # By nodeset, about the longest lately.
    # By the name of an offering's circuit.
    failed_at: dict[str, float] = field(default_factory=dict)
    made_at: dict[str, float] = field(default_factory=dict)  # When it last gave a VM after a failure.
    registered_at: dict[str, float] = field(default_factory=dict)
    useless: dict[str, tuple[str, ...]] = field(default_factory=dict)  # A few of its launches since then.
    node_seconds: dict[str, float] = field(default_factory=dict)
    dollars: dict[str, float] = field(default_factory=dict)  # Above the own choice.
    set_aside: dict[str, Lesson] = field(default_factory=dict)
    spent: dict[str, float] = field(default_factory=dict)  # Those dollars, by month.
    by_account: dict[str, dict[str, float]] = field(default_factory=dict)  # Their part of that.
    # In which the record of spending was lost, until an administrator gives the figure.
    unknown_month: str = ""
    # When the ledger began: at the install, or after the last one was lost. 0 for one that an older release began.
    began: float = 0
    # The same if the books were lost too, until a listing has shown which VMs there are.
    blank_since: float = 0
