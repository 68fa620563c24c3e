"""Which other zones a request takes in, so that one answer from Google covers them all."""

from collections.abc import Callable
from math import inf

from capacity_circuit.classify import SHORTAGES
from capacity_circuit.decision import Phase
from capacity_circuit.model import Cause, region_of
from capacity_circuit.offering import OWN, Offering
from circuit_agent.slurm.launches.menu import Menu, Need
from circuit_agent.slurm.launches.obstacles import obstacle


def other_zones(
    chosen: Offering, need: Need, menu: Menu, worth_trying: Callable[[Offering], bool]
) -> tuple[Offering, ...]:
    """The offerings that go in the same request as the chosen one.

    While some zone may have room, those are the zones of the same table that are worth trying. The own choice is
    asked for alone, since it is preferred. Once every zone is out, a request is only a probe, and tests them all.
    """
    if not _can_share_a_request(chosen, need) or _zone_by_zone(need):
        return ()
    alike = [other for other in menu.offerings if _could_stand_in(other, chosen, need, menu)]
    out = [other for other in alike if _out_of_stock(other, need, menu)]
    with_room = [other for other in alike if _may_have_room(other, need, menu)]
    if _out_of_stock(chosen, need, menu) and not any(map(worth_trying, with_room)):
        return tuple(out)
    if chosen.key == OWN:
        return ()
    return tuple(filter(worth_trying, (other for other in with_room + out if other.number == chosen.number)))


def _could_stand_in(other: Offering, chosen: Offering, need: Need, menu: Menu) -> bool:
    alike = other is not chosen and _differs_only_in_zone(other, chosen) and _can_share_a_request(other, need)
    return alike and _as_good(other, chosen, menu) and not obstacle(other, need, menu)


def _can_share_a_request(offering: Offering, need: Need) -> bool:
    """Only a request for the own choice alone can join the nodeset's standing placement group. A probe joins none."""
    in_own_group = offering.key == OWN and offering.placement and not need.probe
    return bool(offering.zones) and not (offering.flex_start or offering.reservation or in_own_group)


def _zone_by_zone(need: Need) -> bool:
    """If Google has found fault with a regional request, only one for each zone shows which are to blame."""
    return not need.any_zone or any(attempt.also and attempt.cause is Cause.IGNORED for attempt in need.tried)


def _differs_only_in_zone(other: Offering, chosen: Offering) -> bool:
    """Until Google has answered, a VM is counted against the price and the `max_nodes` of only one of them."""
    if other.key.in_zone("") != chosen.key.in_zone("") or other.extra != chosen.extra or not other.zones:
        return False
    same_cap = other.number == chosen.number or not (other.max_nodes or chosen.max_nodes)
    return same_cap and region_of(other.zones[0]) == region_of(chosen.zones[0])


def _as_good(other: Offering, chosen: Offering, menu: Menu) -> bool:
    """Google must not pick a zone that the chooser puts behind for its preemptions, or for other people's stockouts."""
    warned = menu.decisions[other.name].warned and not menu.decisions[chosen.name].warned
    preempts = other.spot and menu.churn.get(other.key, 0) > menu.churn.get(chosen.key, 0)
    return not (warned or preempts)


def _may_have_room(offering: Offering, need: Need, menu: Menu) -> bool:
    decision = menu.decisions[offering.name]
    return not decision.out and need.size < (decision.refused or inf)


def _out_of_stock(offering: Offering, need: Need, menu: Menu) -> bool:
    """For a launch of this size."""
    decision = menu.decisions[offering.name]
    if (
        decision.phase is Phase.OVERRIDDEN
        or not decision.evidence
        or (decision.outage and decision.outage.silent)
    ):
        return False
    return not _may_have_room(offering, need, menu) and decision.evidence.cause in SHORTAGES
