"""The alternatives that `allow` stands for, in the order in which they are tried. Pure."""

from collections.abc import Collection, Iterator
from math import inf

from capacity_circuit.offering import Offering
from circuit_agent.config import AlternativeConfig, Alternatives
from circuit_agent.machines.families import family_name, family_of
from circuit_agent.platforms.toolkit.alternatives import MOST, Original, by_zone

MOST_MACHINES = 4  # Each takes a try in every zone, and a stockout takes up to half a minute to fail.


def derive(original: Original, policy: Alternatives) -> list[Offering]:
    """Those that are ruled out are among them, each with its fault."""
    own, allow = original.own, policy.allow
    if not own.machine_type or own.flex_start or not original.market.zones(original.region):
        return []
    zones = [*own.zones, *(original.market.zones(original.region) if "zones" in allow else ())]
    # The only way out of a reservation is to buy on demand.
    ways = [] if own.reservation else [own.spot]
    ways += [False] if "on-demand" in allow and (own.spot or own.reservation) else []
    found = [one for spot in ways for one in _bought_as(original, policy, tuple(dict.fromkeys(zones)), spot)]
    if "flex-start" in allow:
        queued = AlternativeConfig.model_construct(zones=tuple(dict.fromkeys(zones)), flex_start=True)
        found += (_without(one, one.fault or _unpriced(one)) for one in by_zone(original, queued))
    usable = [one for one in found if not one.fault][:MOST]
    return [
        one.model_copy(update={"derived": True}) for one in (*usable, *(one for one in found if one.fault))
    ]


def _bought_as(
    original: Original, policy: Alternatives, zones: tuple[str, ...], spot: bool
) -> Iterator[Offering]:
    own = original.own

    def offerings(machine_type: str) -> list[Offering]:
        table = AlternativeConfig.model_construct(
            zones=zones, machine_type=machine_type, spot=spot, reservation=""
        )
        return list(by_zone(original, table))

    def priced(machine_type: str) -> float:
        return original.price(own.model_copy(update={"machine_type": machine_type, "spot": spot})) or inf

    yield from (_without(one, _unpriced(one)) for one in offerings(own.machine_type))
    limit, taken = policy.max_price * priced(own.machine_type), 0
    for name in (
        _candidates(original, sorted(original.market.machine_types, key=lambda one: (priced(one), one)))
        if "machines" in policy.allow
        else ()
    ):
        its = offerings(name)
        ratio = priced(name) / priced(own.machine_type)
        too_dear = f"it costs {ratio:.2f} times as much, and max_price is {policy.max_price:g}"
        why = (
            _other_cpu(name, own.machine_type)
            or _unpriced(its[0])
            or too_dear * (priced(name) > limit or limit == inf)
        )
        why = why or "there are enough cheaper ones" * (taken >= MOST_MACHINES)
        yield from (_without(one, why) for one in its)
        taken += not why and not all(one.fault for one in its)


def _without(offering: Offering, why: str) -> Offering:
    return offering.model_copy(update={"fault": why or offering.fault})


def _unpriced(offering: Offering) -> str:
    return "no price is known for it, or for the nodeset's own; add it to [prices]" * (offering.extra is None)


def _candidates(original: Original, cheapest_first: Collection[str]) -> list[str]:
    """The cheapest of each other family that is large enough, and then the next sizes of its own.

    A shortage often takes a whole family.
    """
    own = original.own.machine_type
    if (least := original.machine(own)) is None:
        return []
    of_others, of_its_own = dict[str, str](), []
    for name in cheapest_first:
        machine, shared = original.machine(name), original.market.machine_types[name].get("isSharedCpu")
        if (
            name == own
            or machine is None
            or shared
            or (machine.gpu_type, machine.gpus) != (least.gpu_type, least.gpus)
        ):
            continue
        if machine.cpus >= least.cpus and machine.cores >= least.cores and machine.memory >= least.memory:
            if family_name(name) == family_name(own):
                of_its_own.append(name)
            elif family_of(name):
                of_others.setdefault(family_name(name), name)
    return [*of_others.values(), *of_its_own[:2]]


def _other_cpu(name: str, own: str) -> str:
    """Code is compiled for its CPU."""
    its, ours = family_of(name), family_of(own)
    if family_name(name) == family_name(own) or (its and ours and its.cpu == ours.cpu):
        return ""
    return f"its CPU is {its and its.cpu}, and the nodeset's is {ours.cpu if ours else 'not known'}"
