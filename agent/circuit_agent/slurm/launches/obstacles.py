"""Which offerings a launch may not use, whatever their capacity."""

from math import inf

from capacity_circuit.classify import closed_reservation, is_shortage
from capacity_circuit.decision import Decision, Phase
from capacity_circuit.model import Cause
from capacity_circuit.offering import OWN, Offering
from capacity_circuit.text import span
from circuit_agent.slurm.bars import Bar
from circuit_agent.slurm.launches.menu import Menu, Need, Obstacle

LONGEST_FLEX_START = 7 * 86400  # Seconds. It is Google's limit.


def obstacle(offering: Offering, need: Need, menu: Menu) -> Obstacle | None:
    if offering.key == OWN:
        joins = need.beside_own or need.beside <= set(offering.zones)
        return None if joins else Obstacle(Bar.OTHER_ZONE)
    return (
        menu.ruled_out.get(offering.key)
        or _for_the_nodeset(menu.own)
        or _for_the_job(offering, need)
        or _for_now(offering, need, menu)
    )


def _for_the_nodeset(own: Decision) -> Obstacle | None:
    if own.own_choice_only:
        return None
    if own.phase is Phase.OVERRIDDEN:
        return Obstacle(Bar.NODESET_OPENED)
    if own.outage and (own.outage.silent or is_mistake(own.outage.evidence.cause, own.outage.evidence.text)):
        return Obstacle(Bar.NO_SHORTAGE)
    return None


def _for_the_job(alternative: Offering, need: Need) -> Obstacle | None:
    if need.beside - {alternative.key.zone}:
        return Obstacle(Bar.OTHER_ZONE)
    if alternative.key.loose and need.size + len(need.beside) < 2:
        return Obstacle(Bar.NO_GROUP)
    if alternative.only_for_jobs and not need.for_job:
        return Obstacle(Bar.NO_JOB)
    if alternative.flex_start and not 0 < need.seconds <= LONGEST_FLEX_START:
        return Obstacle(Bar.TOO_LONG)
    return need.barred.get(alternative.key)


def _for_now(alternative: Offering, need: Need, menu: Menu) -> Obstacle | None:
    joins_others = need.beside and not need.beside_own and not alternative.key.may_cost_more
    if alternative.after and menu.now < need.denied_since + alternative.after and not joins_others:
        return Obstacle(Bar.TOO_SOON, span(alternative.after))
    if bar := menu.purse.refusal(need.cost_on(alternative), need.accounts):
        return Obstacle(bar)
    if menu.room(alternative) < need.size:
        return Obstacle(Bar.MAX_NODES)
    return None


def allowed(need: Need, menu: Menu) -> list[Offering]:
    return [offering for offering in menu.offerings if not obstacle(offering, need, menu)]


def budget_in_the_way(need: Need, menu: Menu) -> Bar | None:
    """Which budget is all that keeps it from some offering, if any is."""
    if menu.purse.left == inf:
        return None
    bars = {found.bar for offering in menu.offerings if (found := obstacle(offering, need, menu))}
    return next((bar for bar in (Bar.SPENDING_UNKNOWN, Bar.BUDGET, Bar.ACCOUNT_BUDGET) if bar in bars), None)


def is_mistake(cause: Cause | None, text: str) -> bool:
    """Whether neither waiting nor another zone would fix it."""
    if cause is Cause.RESERVATION:
        return not (is_shortage(text) or closed_reservation(text))
    return cause in (Cause.CONFIGURATION, Cause.NETWORK)
