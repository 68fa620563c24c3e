"""What the hook and the agent say to each other. The agent validates each message against these types."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]
TEST_INDEX = 999_999  # In the name of the VM with which the agent tests whether a nodeset has room.

# Seconds from the writing of a list of holders.
HOLDERS_LAST = 600  # For which the hook goes by it.
CALLS_COME_WITHIN = 120  # In which any script has started that the agent called for those nodes.


@dataclass(frozen=True)
class Insert:
    """A bulkInsert, as the script made it."""

    place: str  # Such as zones/us-central1-a.
    body: Json


@dataclass(frozen=True)
class Order:
    """Something to do for some nodes: look for their VMs, launch them, or the one and then the other."""

    id: str
    request: str  # The script's request that it is carried out for.
    nodes: list[str]
    look: bool = False
    doomed: list[str] = field(default_factory=list)  # Nodes whose VMs the look is to delete.
    attempt: str = ""  # Also the launch's requestId.
    # The rest are only for a launch.
    body: Json | None = None
    path: str = ""
    template: str = ""  # Of a plain insert. A bulkInsert names its own in its body.
    merge: bool = False  # Whether to send the template's properties in place of its name.
    own: bool = False  # Whether it is for the very VMs that the script asked for.
    operation: str = ""  # If it has been sent already, by an earlier run of the script.


@dataclass(frozen=True)
class Outcome:
    """What came of an order. Its nodes that are not in `made` are sure to have no VM."""

    made: dict[str, str] = field(default_factory=dict)  # By node, the zone of its VM.
    found: list[str] = field(default_factory=list)  # Those that had their VMs already.
    errors: list[Json] = field(default_factory=list)  # As Google gave them.
    status: int = 0  # The HTTP status that came with those.
    # By node, when its VM was, if that was looked up.
    created: dict[str, float] = field(default_factory=dict)
    cause_awaited: bool = False  # The errors do not give it, and the hook is looking it up.


@dataclass(frozen=True)
class Answer:
    order: Order  # Without its body.
    outcome: Outcome


@dataclass(frozen=True)
class Recap:
    """All that a script has open. It begins with one, and sends another after any reply that it did not get."""

    open: list[str]  # Requests.
    running: list[str]  # Orders.


@dataclass(frozen=True)
class Progress:
    """What has changed since the agent's last reply. The hook sends it whenever there is news, and every second besides."""

    script: str  # The id of this run.
    recap: Recap | None = None
    new: dict[str, Insert] = field(default_factory=dict)  # Requests that the agent has not taken yet.
    closed: list[str] = field(default_factory=list)  # Those that the hook has ended by itself.
    started: dict[str, str] = field(default_factory=dict)  # By attempt, the link of its Operation.
    answers: list[Answer] = field(default_factory=list)
    causes: dict[str, list[Json]] = field(default_factory=dict)  # By attempt, the errors that were awaited.


@dataclass(frozen=True)
class Instructions:
    """The reply to Progress."""

    declined: list[str]  # Requests that are left to the Toolkit.
    orders: list[Order]  # All that are not running yet.
    finished: dict[str, bool]  # By request, whether the script has a failure to tell.
    log: list[str]  # Lines for resume.log.
    again: float  # Seconds until the next message.
    # Nodes that may move on, so the script must never fail them.
    let_go: list[str] = field(default_factory=list)
    needs_recap: bool = False  # The agent does not know this script, and has done nothing.

    @classmethod
    def read(cls, reply: Json) -> Instructions:
        members: Json = {**reply, "orders": [Order(**order) for order in reply["orders"]]}
        return cls(**members)


@dataclass(frozen=True)
class Telling:
    """The script is about to tell Slurm of a request's failures."""

    request: str


@dataclass(frozen=True)
class Failures:
    """The reply to Telling."""

    errors: dict[str, list[Json]]  # By node. One that has moved on to another launch is not among them.


@dataclass(frozen=True)
class Listing:
    """One of the scripts has listed the cluster's VMs."""

    statuses: dict[str, str]  # By name.
    spot: list[str]
    listed_at: float  # When its first page was asked for.
    operations: list[Json] | None = None  # Google's answers to the agent's questions, once it has asked.
    zones: dict[str, str] = field(default_factory=dict)  # By name.


@dataclass(frozen=True)
class ListingReply:
    not_to_restart: list[str]  # Preempted VMs that the sync is to delete.
    questions: list[str] = field(default_factory=list)  # Operations to fetch, or lists of them.


@dataclass(frozen=True)
class Restarting:
    """The sync has asked Google to start a stopped VM."""

    node: str
    operation: str  # Such as zones/us-central1-a/operations/operation-7.


@dataclass(frozen=True)
class Installed:
    """From `hook install`, so that the agent stops holding it against the hook that it missed some launches."""


@dataclass(frozen=True)
class Leaving:
    """From `hook remove`. The nodes that wait have to be handed over while there is still a hook to do that."""


@dataclass(frozen=True)
class StillHeld:
    """The reply to Leaving."""

    nodes: int


@dataclass(frozen=True)
class Holders:
    """Nodes on which jobs wait for capacity. The agent keeps this in a file, for a hook that it does not answer.

    Such a hook neither launches these nodes nor fails them, so that their jobs outlast a restart of the agent.
    """

    nodes: list[str] = field(default_factory=list)
    until: float = 0  # When the list is too old to go by.
    # When the agent left for good. A script that starts after that launches them after all.
    handed_over: float = 0
    # Those whose place in Google's queue, or VM, has to go first.
    doomed: list[str] = field(default_factory=list)
    format: int = 1

    def left_alone_by(self, script_began: float) -> set[str]:
        """A script that starts long after the agent's last word is Slurm's own call, for a new job."""
        too_late = script_began > self.until - HOLDERS_LAST + CALLS_COME_WITHIN
        return set() if too_late or 0 < self.handed_over <= script_began else set(self.nodes)
