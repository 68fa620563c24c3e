"""What the chooser is given: what some nodes need, and their nodeset's offerings as they stand."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from capacity_circuit.decision import Decision
from capacity_circuit.offering import Offering, OfferingKey
from circuit_agent.slurm.bars import Bar
from circuit_agent.slurm.ledger.records import Attempt


class Obstacle(NamedTuple):
    bar: Bar
    detail: str = ""

    def __str__(self) -> str:
        return self.bar.value.format(self.detail)


Obstacles = Mapping[OfferingKey, Obstacle]


@dataclass(frozen=True)
class Need:
    """Nodes that are chosen for together: a job's, or some that have no job."""

    size: int = 1  # The fewest VMs that are of any use.
    # A more expensive VM is never bought for no job, or for a static node, which would keep it.
    for_job: bool = True
    waits: bool = False  # Whether its job waits on these nodes if there is no room, as an srun has to.
    requeues: bool = False  # Whether its job can wait in Slurm's queue.
    seconds: float = 0  # For which its VMs may be needed.
    counted: float = 0  # As many of those as the budget has to cover.
    accounts: frozenset[str] = frozenset()  # Of its jobs.
    denied_since: float = inf  # When its job first could not get its nodes.
    beside: frozenset[str] = frozenset()  # The zones of VMs that it has to join.
    beside_own: bool = True  # Whether all of those VMs are own choices.
    barred: Obstacles = field(default_factory=dict)  # Alternatives that its job may not have.
    on_demand: bool = False  # Its job has been preempted too often.
    tried: Sequence[Attempt] = ()
    probe: OfferingKey | None = None
    any_zone: bool = False  # One request is for all its VMs, so Google may choose their zone.

    def failures_on(self, offering: OfferingKey) -> list[Attempt]:
        return [attempt for attempt in self.tried if offering in attempt.found_wanting]

    def cost_on(self, offering: Offering) -> float:
        """The most that it could add to the bill."""
        return (offering.extra or 0) * self.size * self.counted / 3600


@dataclass
class Purse:
    """The dollars that the budget has left. Every nodeset draws on the one purse."""

    left: float = inf
    by_account: dict[str, float] = field(default_factory=dict)  # Those that have a part of their own.
    unknown: bool = False

    def refusal(self, dollars: float, accounts: Iterable[str]) -> Bar | None:
        if dollars <= 0:
            return None
        if self.unknown:
            return Bar.SPENDING_UNKNOWN
        if any(dollars > self.by_account.get(account, inf) for account in accounts):
            return Bar.ACCOUNT_BUDGET
        return Bar.BUDGET if dollars > self.left else None

    def overdrawn(self, accounts: Iterable[str]) -> bool:
        return min([self.left, *(self.by_account.get(account, inf) for account in accounts)]) < 0

    def take(self, dollars: float, accounts: Iterable[str]) -> None:
        self.left -= dollars
        for account in self.by_account.keys() & accounts:
            self.by_account[account] -= dollars


@dataclass
class Menu:
    """A nodeset's offerings as they stand just now."""

    offerings: Sequence[Offering]  # The own choice, and then the alternatives in the administrator's order.
    decisions: Mapping[str, Decision]
    now: float
    ruled_out: Obstacles = field(default_factory=dict)  # For every job.
    vms: Counter[OfferingKey] = field(default_factory=Counter)  # With those that have been asked for.
    asked: Counter[OfferingKey] = field(default_factory=Counter)  # Nodes whose answer is awaited.
    purse: Purse = field(default_factory=Purse)
    churn: Mapping[OfferingKey, int] = field(default_factory=dict)  # VMs that were lately taken back early.
    just_failed: set[OfferingKey] = field(default_factory=set)  # Since the decisions were made.

    @property
    def own(self) -> Decision:
        return self.decisions[self.offerings[0].name]

    def room(self, offering: Offering) -> float:
        """How many more VMs `max_nodes` allows. Those of an alternative that has been edited away still count."""
        if not offering.max_nodes:
            return inf
        tables = {listed.key: listed.number for listed in self.offerings}

        def counts(key: OfferingKey) -> bool:
            return (
                tables[key] == offering.number
                if key in tables
                else key.may_cost_more == offering.key.may_cost_more
            )

        return offering.max_nodes - sum(number for key, number in self.vms.items() if counts(key))

    def take(self, offering: Offering, nodes: int, also: Sequence[Offering] = ()) -> None:
        self.vms[offering.key] += nodes
        for asked in (offering, *also):
            self.asked[asked.key] += nodes
