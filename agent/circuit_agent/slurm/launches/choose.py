"""The chooser: which offering some nodes try next. The hook's launches and failover both ask it. Pure."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from math import inf

from capacity_circuit.classify import is_shortage
from capacity_circuit.decision import LIMITS, Decision, Phase
from capacity_circuit.model import Cause
from capacity_circuit.offering import OWN, Offering, OfferingKey
from capacity_circuit.text import span
from circuit_agent.slurm.ledger import Attempt

RETRIES = 3  # Attempts in a row on one offering, after errors that say nothing of capacity.
RETRY_GAP = 15  # Seconds before a job that waits tries an offering again, whatever its circuit says.
LONGEST_PAUSE = 1800
_PASSING = (Cause.TRANSIENT, Cause.IGNORED)  # The second is a name that an old VM still had.
# Google's bounds for flex-start, in seconds.
SHORTEST_RUN, LONGEST_RUN, QUEUES = 600, 7 * 86400, 7200
OVER_BUDGET = "the month's budget would not cover the job's time limit"


class NoOffering(Enum):
    QUEUE = "another launch's answer may make way for it"
    WAIT = "its job would rather wait than fail"
    FAIL = "Slurm has to be told"


@dataclass(frozen=True)
class Need:
    """Nodes that are chosen for together: a job's, or some that have no job."""

    size: int = 1  # The fewest VMs that are of any use.
    for_job: bool = True  # A dearer VM is never bought for no job, or for a static node, which would keep it.
    waits: bool = False  # Whether a failure would harm its job more than waiting does.
    seconds: float = 0  # For which its VMs may have to be paid.
    denied_since: float = inf  # When its job first could not get its nodes.
    beside: frozenset[str] = frozenset()  # The zones of VMs that it has to join...
    beside_own: bool = True  # ...and whether all of those are own choices.
    barred: Mapping[OfferingKey, str] = field(
        default_factory=dict
    )  # Alternatives that its job may not have, and why.
    on_demand: bool = False  # Its job has been preempted too often.
    tried: Sequence[Attempt] = ()
    probe: OfferingKey | None = None


@dataclass
class Menu:
    """A nodeset's offerings as they stand just now."""

    offerings: Sequence[Offering]  # The own choice, and then the alternatives in the administrator's order.
    decisions: Mapping[str, Decision]
    now: float
    misfits: Mapping[OfferingKey, str] = field(default_factory=dict)  # Why some are not launched.
    vms: Counter[OfferingKey] = field(default_factory=Counter)  # With those that have been asked for.
    asked: Counter[OfferingKey] = field(default_factory=Counter)  # Nodes whose answer is awaited.
    dollars: float = inf  # That the budget has left.
    churn: Mapping[OfferingKey, int] = field(default_factory=dict)  # VMs that were lately taken back early.
    just_failed: set[OfferingKey] = field(default_factory=set)  # Since the decisions were made.

    @property
    def own(self) -> Decision:
        return self.decisions[self.offerings[0].name]

    def room(self, offering: Offering) -> float:
        """How many more VMs `max_nodes` allows. Those of an alternative that has been edited away still count."""
        if not offering.max_nodes:
            return inf
        tables = {one.key: one.number for one in self.offerings}
        return offering.max_nodes - sum(
            number
            for key, number in self.vms.items()
            if (tables[key] == offering.number if key in tables else key.dearer == offering.key.dearer)
        )

    def take(self, offering: Offering, nodes: int) -> None:
        self.vms[offering.key] += nodes
        self.asked[offering.key] += nodes


def obstacle(offering: Offering, need: Need, menu: Menu) -> str:
    """Why the need may not use the offering, whatever its capacity. Nothing, if it may."""
    key, own = offering.key, menu.own
    if key == OWN:
        joins = need.beside_own or need.beside <= set(offering.zones)
        return "" if joins else "the job's other VMs are in another zone"
    if misfit := menu.misfits.get(key):
        return misfit
    if own.phase is Phase.OVERRIDDEN and not own.own_choice_only:
        return "the whole nodeset has been opened"
    outage = None if own.own_choice_only else own.outage
    if outage and (outage.silent or is_mistake(outage.evidence.cause, outage.evidence.text)):
        return "the nodeset's own failure is not a shortage"
    if need.beside - {key.zone}:
        return "the job's other VMs are in another zone"
    if offering.only_for_jobs and not need.for_job:
        return "it is only for a job's own nodes"
    if offering.flex_start and not 0 < need.seconds <= LONGEST_RUN:
        return "it is only for a job whose time limit is under seven days"
    if key in need.barred:
        return need.barred[key]
    joins_others = need.beside and not need.beside_own and not key.dearer
    if offering.after and menu.now < need.denied_since + offering.after and not joins_others:
        return f"a job has to wait {span(offering.after)} for its nodes first"
    if cost(offering, need) > max(0, menu.dollars):
        return OVER_BUDGET
    return "it is at its max_nodes" if menu.room(offering) < need.size else ""


def lacks_only_budget(need: Need, menu: Menu) -> bool:
    return menu.dollars < inf and any(obstacle(one, need, menu) == OVER_BUDGET for one in menu.offerings)


def cost(offering: Offering, need: Need) -> float:
    """The most that it could add to the bill."""
    return (offering.extra or 0) * need.size * need.seconds / 3600


def is_mistake(cause: Cause | None, text: str) -> bool:
    """Whether neither waiting nor another zone would mend it."""
    return cause in (Cause.CONFIGURATION, Cause.NETWORK) or (
        cause is Cause.RESERVATION and not is_shortage(text)
    )


def choose(need: Need, menu: Menu) -> Offering | NoOffering:
    home = menu.offerings[0]
    if need.probe:
        probed = next((one for one in menu.offerings if one.key == need.probe), home)
        return NoOffering.FAIL if need.tried else probed
    at_home = [one for one in need.tried if one.offering == OWN and one.failed]
    if at_home and is_mistake(at_home[-1].cause, at_home[-1].text):
        return NoOffering.FAIL
    allowed = [one for one in menu.offerings if not obstacle(one, need, menu)]
    if again := next((one for one in allowed if _worth_repeating(one, need, _PASSING)), None):
        return again
    queue = False
    for offering in _in_order([one for one in allowed if _hopeful(one, need, menu)], need, menu):
        decision = menu.decisions[offering.name]
        if menu.asked[offering.key] >= (decision.allowance or inf):
            # One that is coming back is worth a launch's time, where the next would cost more for good.
            queue |= decision.phase is Phase.RECOVERING
        elif not (queue and offering.key.dearer):
            return offering
    if queue:
        return NoOffering.QUEUE
    if need.waits and _waiting_helps(need, menu):
        return NoOffering.WAIT
    # Slurm has asked, and without us the own choice would be tried, whatever is known against it.
    opened = need.tried and menu.own.phase is Phase.OVERRIDDEN
    if home in allowed and not at_home and not opened:
        return home
    return next((one for one in allowed if _worth_repeating(one, need, [Cause.UNKNOWN])), NoOffering.FAIL)


def _worth_repeating(offering: Offering, need: Need, causes: Sequence[Cause]) -> bool:
    last = need.tried[-RETRIES:]
    in_a_row = len(last) == RETRIES and all(
        one.offering == offering.key and one.cause in causes for one in last
    )
    return bool(last) and last[-1].offering == offering.key and last[-1].cause in causes and not in_a_row


def _hopeful(offering: Offering, need: Need, menu: Menu) -> bool:
    decision = menu.decisions[offering.name]
    failed = max(
        (one.answered for one in need.tried if one.offering == offering.key and one.failed), default=0
    )
    if failed and not (need.waits and menu.now - failed >= RETRY_GAP):
        return False
    # A job that keeps getting only some of its VMs pays for them each time, so it queues less and less often.
    partial = [one.answered for one in need.tried if one.partial]
    if (
        offering.flex_start
        and partial
        and menu.now < partial[-1] + min(LONGEST_PAUSE, RETRY_GAP * 4 ** len(partial))
    ):
        return False
    if decision.outage and decision.outage.silent and offering.key != OWN:
        return False  # Its VMs never register, and the job would find that out only at ResumeTimeout.
    # A large launch that finds no room bounces its job, and one at a limit also buys VMs only to delete them.
    harmless = need.waits and decision.evidence and decision.evidence.cause not in LIMITS
    too_large = need.size >= (decision.refused or inf) and not harmless
    return decision.allowance != 0 and not too_large and offering.key not in menu.just_failed


def _in_order(offerings: Sequence[Offering], need: Need, menu: Menu) -> list[Offering]:
    """Whatever can be had at once is tried once before a job queues at Google, and again after each queue."""
    at_once = _by_doubt([one for one in offerings if not one.flex_start], need, menu)
    # No job pays more for a stranger's stockout, and none leaves spot for another job's preemption.
    at_once = _reordered(at_once, _terms, lambda one: menu.decisions[one.name].warned)
    at_once = _reordered(at_once, lambda one: one.spot, lambda one: menu.churn.get(one.key, 0) * one.spot)
    if need.on_demand:
        at_once.sort(key=lambda one: one.spot)
    turns = {one.offering: number for number, one in enumerate(need.tried)}
    last_queue = max((number for key, number in turns.items() if key.flex_start), default=-1)
    queues = sorted((one for one in offerings if one.flex_start), key=lambda one: turns.get(one.key, -1))
    untried = [one for one in at_once if turns.get(one.key, -1) <= last_queue]
    return [*untried, *queues] if queues else at_once


def _terms(offering: Offering) -> Hashable:
    """The same for offerings that are bought alike, at one price."""
    return offering.spot, offering.machine_type if offering.extra is None else offering.extra


def _reordered(
    offerings: Sequence[Offering], sort: Callable[[Offering], Hashable], key: Callable[[Offering], int]
) -> list[Offering]:
    """Each changes places only with others of its sort."""
    in_order = sorted(offerings, key=key)
    by_sort = {its: iter([one for one in in_order if sort(one) == its]) for its in set(map(sort, offerings))}
    return [next(by_sort[sort(one)]) for one in offerings]


def _by_doubt(offerings: Sequence[Offering], need: Need, menu: Menu) -> list[Offering]:
    """Those that nothing is known against come first, and then the one that has been due a probe for longest.

    But a launch's first attempt keeps the administrator's order, which is how launches go home again.
    """
    if not need.tried and not need.waits:
        return list(offerings)
    by_doubt = sorted(offerings, key=lambda one: menu.decisions[one.name].next_probe or 0)
    has_fallback = by_doubt and not menu.decisions[by_doubt[0].name].out
    return sorted(by_doubt, key=menu.offerings.index) if has_fallback and not need.tried else by_doubt


def _waiting_helps(need: Need, menu: Menu) -> bool:
    """A bulkInsert that says only that it made too few has found no room."""
    if any(
        one.offering.flex_start or is_shortage(one.text) or "VM_MIN_COUNT_NOT_REACHED" in one.text
        for one in need.tried
    ):
        return True
    outage = menu.own.outage
    if outage and menu.own.phase is not Phase.OVERRIDDEN:
        return is_shortage(outage.evidence.text)
    return not any(one.offering == OWN and one.failed for one in need.tried)


def outlook(menu: Menu, needs: Sequence[Need], booting: Counter[OfferingKey]) -> tuple[Decision, Offering]:
    """What the nodeset as a whole can give these needs, as failover has to know it, and by which offering."""

    def within_room(offering: Offering) -> Decision:
        decision, room = menu.decisions[offering.name], menu.room(offering)
        if room == inf:
            return decision
        limited = replace(decision, refused=int(min(decision.refused or inf, room + 1)))
        # Failover takes the nodes that are booting off an allowance, and `room` has them taken off already.
        allowance = int(min(decision.allowance or inf, room + booting[offering.key]))
        return limited if decision.out else replace(limited, phase=Phase.RECOVERING, allowance=allowance)

    def merit(found: tuple[Decision, Offering]) -> tuple[float, bool, bool]:
        """Of those that are due a probe, one that only a job can try counts."""
        decision, needs_job = found[0], found[1].only_for_jobs
        return (
            0 if decision.out else decision.allowance or inf,
            decision.probing,
            needs_job == decision.probing,
        )

    usable = [
        one
        for one in menu.offerings
        if any(not obstacle(one, need, menu) for need in needs)
        and (one.key == OWN or not ((outage := menu.decisions[one.name].outage) and outage.silent))
    ]
    return max(
        ((within_room(one), one) for one in usable),
        key=merit,
        default=(Decision(Phase.BLOCKED, 0), menu.offerings[0]),
    )
