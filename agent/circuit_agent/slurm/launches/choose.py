"""The chooser: which offering some nodes try next, and why. The hook's launches and failover both ask it."""

from collections.abc import Callable, Hashable, Sequence
from enum import Enum
from math import inf
from typing import NamedTuple

from capacity_circuit.classify import closed_reservation, is_shortage
from capacity_circuit.decision import LIMITS, Phase
from capacity_circuit.model import Cause
from capacity_circuit.offering import OWN, Offering
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.operations import is_rate_limit
from circuit_agent.slurm.launches.menu import Menu, Need
from circuit_agent.slurm.launches.obstacles import allowed, is_mistake
from circuit_agent.slurm.launches.regional import other_zones

RETRIES = 3  # Attempts in a row on one offering, after errors that say nothing of capacity.
# In seconds.
RETRY_GAP = 15  # Before a job that waits tries an offering again, whatever its circuit says.
LONGEST_PAUSE = 1800  # Before a job queues at Google again.
CAUSE_COMES_WITHIN = 12  # After a failure that did not give it. The script may have been killed.

_PASSING = (Cause.TRANSIENT, Cause.IGNORED)  # The second is a name that an old VM still had.


class NoOffering(Enum):
    LATER = "decide later"  # Another launch's answer may make way for it.
    WAIT = "wait for capacity"  # On the nodes.
    REQUEUE = "let the nodes go"  # Any job that has them waits in Slurm's queue.
    FAIL = "give up"  # Slurm has to be told.


class Why(Enum):
    """The reason for a choice, as the log gives it."""

    HEALTHY = "nothing is known against the own choice"
    PROBE = "the node was powered up to test it"
    PROBE_ANSWERED = "a probe makes only one attempt"
    MISTAKE = "the own choice failed in a way that neither waiting nor another zone would fix"
    PASSING_ERROR = "its last error said nothing of capacity"
    FIRST = "it is the first in the administrator's order that is allowed and may have room"
    STEERED = "those before it have failed more lately, or are preempting or running short"
    RECOVERING = "a cheaper offering is coming back, and another launch is testing it"
    CAUSE_AWAITED = "nothing else is left, and the cause of its last failure is being looked up"
    NO_ROOM = "no offering that it may use has room"
    AS_SLURM_ASKED = "nothing else is left, and the Toolkit alone would try it"
    UNKNOWN_ERROR = "nothing else is left, and its last error was not recognised"
    # These are found by needs.py, before the chooser is asked.
    JOB_GONE = "its job has gone"
    HELD = "its job has been held"
    DRAINED = "the node has been drained"
    OTHER_NODES = "the job's other nodes have to be settled first"


class Verdict(NamedTuple):
    outcome: Offering | NoOffering
    why: Why
    also: tuple[Offering, ...] = ()  # The same in other zones, among which Google is to choose.

    def __str__(self) -> str:
        if isinstance(self.outcome, NoOffering):
            return f"{self.outcome.value}, because {self.why.value}"
        labels = " or ".join(offering.key.label for offering in (self.outcome, *self.also))
        return f"try {labels}, because {self.why.value}"


def choose(need: Need, menu: Menu) -> Offering | NoOffering:
    return _first_choice(need, menu).outcome


def weigh(need: Need, menu: Menu) -> Verdict:
    def worth_trying(offering: Offering) -> bool:
        return _hopeful(offering, need, menu) and not _allowance_used_up(offering, menu)

    verdict = _first_choice(need, menu)
    if isinstance(verdict.outcome, NoOffering):
        return verdict
    return verdict._replace(also=other_zones(verdict.outcome, need, menu, worth_trying))


def _first_choice(need: Need, menu: Menu) -> Verdict:
    if need.probe:
        return _for_a_probe(need, menu)
    at_home = need.failures_on(OWN)
    if at_home and is_mistake(at_home[-1].cause, at_home[-1].text):
        return Verdict(NoOffering.FAIL, Why.MISTAKE)
    offerings = allowed(need, menu)
    if again := _worth_repeating(offerings, need, _PASSING):
        return Verdict(again, Why.PASSING_ERROR)
    if best := _best([offering for offering in offerings if _hopeful(offering, need, menu)], need, menu):
        return best
    if _cause_awaited(need, menu.now):
        return Verdict(NoOffering.LATER, Why.CAUSE_AWAITED)
    if need.waits and _waiting_helps(need, menu):
        return Verdict(NoOffering.WAIT, Why.NO_ROOM)
    return _last_resort(offerings, need, menu)


def _for_a_probe(need: Need, menu: Menu) -> Verdict:
    if _cause_awaited(need, menu.now):
        return Verdict(NoOffering.LATER, Why.CAUSE_AWAITED)
    if need.tried:
        return Verdict(NoOffering.FAIL, Why.PROBE_ANSWERED)
    # If the offering has been edited away since, the own choice takes its place.
    probed = next((offering for offering in menu.offerings if offering.key == need.probe), menu.offerings[0])
    return Verdict(probed, Why.PROBE)


def _cause_awaited(need: Need, now: float) -> bool:
    """Another offering is tried without it. But it decides whether a job should wait, and Slurm is told it."""
    return any(
        attempt.cause_awaited and now - attempt.answered < CAUSE_COMES_WITHIN for attempt in need.tried
    )


def _worth_repeating(offerings: Sequence[Offering], need: Need, causes: Sequence[Cause]) -> Offering | None:
    """The offering of the last attempt, if that had one of these causes, but not too many times in a row.

    A rate limit is the whole project's, so no other offering would do better. The hook sets the pace of such tries.
    """
    last = need.tried[-RETRIES:]
    if not last or last[-1].cause not in causes:
        return None
    key = last[-1].offering
    counted = (attempt for attempt in last if attempt.cause in causes and not is_rate_limit(attempt.text))
    if sum(attempt.offering == key for attempt in counted) == RETRIES:
        return None
    return next((offering for offering in offerings if offering.key == key), None)


def _best(hopeful: Sequence[Offering], need: Need, menu: Menu) -> Verdict | None:
    """The first whose allowance is not used up.

    Wait for a recovering offering's answer before buying a more expensive one, which the job would keep for its
    whole run.
    """
    recovering = False
    for offering in _in_order(hopeful, need, menu):
        if _allowance_used_up(offering, menu):
            recovering |= menu.decisions[offering.name].phase is Phase.RECOVERING
        elif not (recovering and offering.key.may_cost_more):
            return Verdict(offering, Why.FIRST if offering is hopeful[0] else Why.STEERED)
    return Verdict(NoOffering.LATER, Why.RECOVERING) if recovering else None


def _last_resort(offerings: Sequence[Offering], need: Need, menu: Menu) -> Verdict:
    home = menu.offerings[0]
    opened = need.tried and menu.own.phase is Phase.OVERRIDDEN
    if home in offerings and not need.failures_on(OWN) and not opened:
        return Verdict(home, Why.AS_SLURM_ASKED)
    if again := _worth_repeating(offerings, need, [Cause.UNKNOWN]):
        return Verdict(again, Why.UNKNOWN_ERROR)
    can_wait = need.requeues and _waiting_helps(need, menu)
    return Verdict(NoOffering.REQUEUE if can_wait else NoOffering.FAIL, Why.NO_ROOM)


# Which offerings may have room


def _hopeful(offering: Offering, need: Need, menu: Menu) -> bool:
    decision = menu.decisions[offering.name]
    if decision.allowance == 0 or offering.key in menu.just_failed or _tried_lately(offering, need, menu.now):
        return False
    if decision.outage and decision.outage.silent and offering.key != OWN:
        return False  # Its VMs never register, and the job would find that out only at ResumeTimeout.
    if need.size < (decision.refused or inf):
        return True
    # A large launch that finds no room bounces its job, and one at a limit also buys VMs only to delete them.
    return bool(need.waits and decision.evidence and decision.evidence.cause not in LIMITS)


def _allowance_used_up(offering: Offering, menu: Menu) -> bool:
    return menu.asked[offering.key] >= (menu.decisions[offering.name].allowance or inf)


def _tried_lately(offering: Offering, need: Need, now: float) -> bool:
    """A launch tries each offering once. One whose job waits goes round again."""
    failed = max((attempt.answered for attempt in need.failures_on(offering.key)), default=0)
    if failed and not (need.waits and now - failed >= RETRY_GAP):
        return True
    # A job that keeps getting only some of its VMs pays for them each time, so it queues less and less often.
    partial = [attempt.answered for attempt in need.tried if attempt.partial]
    if offering.flex_start and partial:
        return now < partial[-1] + min(LONGEST_PAUSE, RETRY_GAP * 4.0 ** len(partial))
    return False


def _waiting_helps(need: Need, menu: Menu) -> bool:
    def passes(error: str) -> bool:
        """A reservation that has gone does not come back, but an alternative may have room later."""
        return is_shortage(error) or bool(closed_reservation(error) and menu.offerings[1:])

    for attempt in need.tried:
        # A bulkInsert that says only that it made too few has found no room.
        if attempt.offering.flex_start or passes(attempt.text) or "VM_MIN_COUNT_NOT_REACHED" in attempt.text:
            return True
    if menu.own.outage and menu.own.phase is not Phase.OVERRIDDEN:
        return passes(menu.own.outage.evidence.text)
    return not need.failures_on(OWN)


# The order in which they are tried


def _in_order(offerings: Sequence[Offering], need: Need, menu: Menu) -> list[Offering]:
    """Whatever can be had at once is tried once before a job queues at Google, and again after each queue."""
    at_once = _steered([offering for offering in offerings if not offering.flex_start], need, menu)
    queues = [offering for offering in offerings if offering.flex_start]
    if not queues:
        return at_once
    turns = {key: number for number, attempt in enumerate(need.tried) for key in attempt.offerings}
    last_queue = max((number for key, number in turns.items() if key.flex_start), default=-1)
    untried = [offering for offering in at_once if turns.get(offering.key, -1) <= last_queue]
    return [*untried, *sorted(queues, key=lambda offering: turns.get(offering.key, -1))]


def _steered(offerings: Sequence[Offering], need: Need, menu: Menu) -> list[Offering]:
    """No job pays more for a stranger's stockout, and none leaves spot for another job's preemption."""

    def warned(offering: Offering) -> bool:
        return menu.decisions[offering.name].warned

    def preemptions(offering: Offering) -> int:
        return menu.churn.get(offering.key, 0) if offering.spot else 0

    offerings = _reordered(_by_doubt(offerings, need, menu), among=_price_and_terms, key=warned)
    offerings = _reordered(offerings, among=_is_spot, key=preemptions)
    return sorted(offerings, key=_is_spot) if need.on_demand else offerings


def _by_doubt(offerings: Sequence[Offering], need: Need, menu: Menu) -> Sequence[Offering]:
    """Those that nothing is known against come first, and then the one that has been due a probe for longest.

    But a launch's first attempt keeps the administrator's order, which is how launches go home again. A job
    that waits does so only if it has a healthy offering to fall back on.
    """
    by_doubt = sorted(offerings, key=lambda offering: menu.decisions[offering.name].next_probe or 0)
    has_fallback = by_doubt and not menu.decisions[by_doubt[0].name].out
    return offerings if not need.tried and (has_fallback or not need.waits) else by_doubt


def _is_spot(offering: Offering) -> bool:
    return offering.spot


def _price_and_terms(offering: Offering) -> Hashable:
    return offering.spot, offering.machine_type if offering.extra is None else offering.extra


def _reordered(
    offerings: Sequence[Offering], among: Callable[[Offering], Hashable], key: Callable[[Offering], int]
) -> list[Offering]:
    """Sorted by `key`, but each changes places only with others that have the same `among`."""
    in_order = sorted(offerings, key=key)
    groups = {
        group: iter([offering for offering in in_order if among(offering) == group])
        for group in set(map(among, offerings))
    }
    return [next(groups[among(offering)]) for offering in offerings]
