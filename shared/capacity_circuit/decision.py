"""What the policy makes of a circuit at one moment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Cause, Evidence

LIMITS = (Cause.QUOTA, Cause.RESERVATION, Cause.NETWORK)  # Under these, a VM that ends makes room.


class State(StrEnum):
    """A phase, in the three words that circuit breakers are known by."""

    CLOSED = "closed"
    OPEN = "open"
    HALF_OPEN = "half-open"


class Phase(StrEnum):
    HEALTHY = "healthy"  # Nothing is held back.
    BLOCKED = "blocked"  # A launch has failed, and it is too soon to try another.
    PROBING = "probing"  # One launch may be tried.
    RECOVERING = "recovering"  # A launch has succeeded, and the allowance is growing.
    OVERRIDDEN = "overridden"  # An operator has opened the circuit.


STATES = {
    Phase.HEALTHY: State.CLOSED,
    Phase.BLOCKED: State.OPEN,
    Phase.PROBING: State.HALF_OPEN,
    Phase.RECOVERING: State.HALF_OPEN,
    Phase.OVERRIDDEN: State.OPEN,
}


@dataclass(frozen=True)
class Outage:
    """Failed launches that no success has answered."""

    start: float
    last: float  # When the latest failed.
    evidence: Evidence

    @property
    def silent(self) -> bool:
        """Whether VMs are created, and so paid for, and never register or are refused."""
        return self.evidence.of_useless_vm

    @property
    def at_limit(self) -> bool:
        return self.evidence.cause in LIMITS


@dataclass(frozen=True)
class Decision:
    phase: Phase = Phase.HEALTHY
    allowance: int | None = None  # None is unlimited.
    evidence: Evidence | None = None
    since: float | None = None
    next_probe: float | None = None  # Set while it is blocked or probing.
    refused: int | None = None  # Launches of this many VMs wait...
    refused_until: float | None = None  # ...until then.
    borrowed: bool = False  # Only other nodesets have met the failure.
    unknown_errors: int = 0  # Lately, whether or not they opened the circuit.
    outage: Outage | None = None  # The one that is going on, even behind an override.
    answered: float | None = None  # When a success or `close` ended the latest outage that is over.
    own_choice_only: bool = False  # An override that leaves the nodeset's alternatives in use.
    warned: bool = False  # VMs that are no cluster's have just met a stockout there. That holds nothing back.
    pools: Mapping[CircuitKey, "Decision"] = field(default_factory=dict)  # A nodeset's, each on its own.

    @property
    def state(self) -> State:
        return STATES[self.phase]

    @property
    def limited(self) -> bool:
        return self.phase is not Phase.HEALTHY

    @property
    def out(self) -> bool:
        """Whether it cannot be counted on for any VM."""
        return self.phase in (Phase.BLOCKED, Phase.PROBING, Phase.OVERRIDDEN)

    @property
    def probing(self) -> bool:
        return self.phase is Phase.PROBING
