"""The alternatives that `allow` stands for, in the order in which they are tried. Pure."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import inf

from capacity_circuit.offering import Offering
from circuit_agent.config import AlternativeConfig, Alternatives
from circuit_agent.machines.families import family_name, family_of, oldest_cpu
from circuit_agent.machines.market import is_opt_in
from circuit_agent.platforms.toolkit.alternatives import MOST, Original, by_zone
from circuit_agent.platforms.toolkit.suiting import can_ask_for_cpu, has_cpu, needed_cpu, takes_placement

MOST_MACHINES = 4  # Each takes a try in every zone, and a stockout takes up to half a minute to fail.
SIZES_TRIED = 3  # Of a family. What is wrong with these is wrong with the whole family.


def derive(original: Original, policy: Alternatives) -> list[Offering]:
    """Those that are ruled out are among them, each with its fault."""
    own = original.own
    if not own.machine_type or own.flex_start or not original.market.zones(original.region):
        return []
    found = _Deriver(original, policy).offerings()
    usable = [offering for offering in found if not offering.fault][:MOST]
    ruled_out = [offering for offering in found if offering.fault]
    return [offering.model_copy(update={"derived": True}) for offering in (*usable, *ruled_out)]


@dataclass
class _Deriver:
    original: Original
    policy: Alternatives

    def offerings(self) -> list[Offering]:
        own, allow = self.original.own, self.policy.allow
        found: list[Offering] = []
        # The only way out of a reservation is to buy on demand.
        if not (own.spot or own.reservation) or "on-demand" in allow:
            found = self._bought_as(spot=False)
        if own.spot and not own.reservation:
            found = self._spot_around(on_demand=found)
        if "no-placement" in allow and own.placement and not own.reservation:
            found += self._in_each_zone(placement=False)
        if "flex-start" in allow:
            found += self._in_each_zone(flex_start=True)
        return found

    def _spot_around(self, on_demand: list[Offering]) -> list[Offering]:
        """Spot comes first, but for a machine that costs more than the nodeset's own does on demand.

        No spot machine is refused for its price while an on-demand one that costs more is allowed.
        """
        prices = [offering.price for offering in on_demand if offering.price and not offering.fault]
        spot = self._bought_as(spot=True, allowed_anyway=max(prices, default=0))
        own_on_demand = self._price(self.original.own.machine_type, spot=False)
        cheaper = [offering for offering in spot if (offering.price or 0) <= own_on_demand]
        more_expensive = [offering for offering in spot if (offering.price or 0) > own_on_demand]
        return [*cheaper, *on_demand, *more_expensive]

    def _bought_as(self, *, spot: bool, allowed_anyway: float = 0) -> list[Offering]:
        """The nodeset's own machine type, and then others."""
        found = self._in_each_zone(machine_type=self.original.own.machine_type, spot=spot, reservation="")
        if "machines" in self.policy.allow:
            found += self._other_machines(spot, allowed_anyway)
        return found

    def _other_machines(self, spot: bool, allowed_anyway: float) -> Iterator[Offering]:
        taken = 0
        for name in self._candidates(spot):
            offerings = self._in_each_zone(machine_type=name, spot=spot, reservation="")
            why_not = self._lacks_instructions(name) or self._too_expensive(name, spot, allowed_anyway)
            if not why_not and taken >= MOST_MACHINES:
                why_not = "enough others come before it"
            if why_not:
                offerings = [offering.model_copy(update={"fault": why_not}) for offering in offerings]
            if not all(offering.fault for offering in offerings):
                taken += 1
            yield from offerings

    def _candidates(self, spot: bool) -> list[str]:
        """The cheapest of each other family, and then the next sizes of its own: a shortage often takes a whole family.

        For a nodeset with placement, those that would be launched without it come last.
        """
        own, template = self.original.own, self.original.template
        by_family: dict[str, list[str]] = {}
        for name in sorted(self._large_enough, key=lambda name: (self._price(name, spot), name)):
            by_family.setdefault(family_name(name), []).append(name)
        next_sizes = by_family.pop(family_name(own.machine_type), [])[:2]
        others = [
            self._cheapest_that_works(names, spot) for names in by_family.values() if family_of(names[0])
        ]
        found = [*sorted(others, key=lambda name: self._price(name, spot)), *next_sizes]
        if own.placement:
            found.sort(key=lambda name: not takes_placement(name, template))
        return found

    def _cheapest_that_works(self, names: list[str], spot: bool) -> str:
        """A family's cheapest may be bare metal, or lack Tier 1 networking. If none works, that one shows why."""
        for name in names[:SIZES_TRIED]:
            if not all(
                offering.fault
                for offering in self._in_each_zone(machine_type=name, spot=spot, reservation="")
            ):
                return name
        return names[0]

    @cached_property
    def _large_enough(self) -> list[str]:
        """The other machine types that have its very GPUs, and at least its cores and its memory."""
        own = self.original.own.machine_type
        least, found = self.original.machine(own), []
        for name, facts in self.original.market.machine_types.items():
            machine = self.original.machine(name)
            if name == own or least is None or machine is None or facts.get("isSharedCpu"):
                continue
            same_gpus = (machine.gpu_type, machine.gpus) == (least.gpu_type, least.gpus)
            if (
                same_gpus
                and machine.cpus >= least.cpus
                and machine.cores >= least.cores
                and machine.memory >= least.memory
            ):
                found.append(name)
        return found

    def _lacks_instructions(self, name: str) -> str:
        own = self.original.own.machine_type
        if family_name(name) == family_name(own):
            return ""  # The request keeps the template's minCpuPlatform, or gets one.
        needed, oldest = needed_cpu(self.original.template | {"machineType": own}), oldest_cpu(name)
        if needed and (has_cpu(name, needed) or can_ask_for_cpu(name, needed)):
            return ""
        theirs = f"the nodeset's {needed.name}" if needed else "the nodeset's, which is not known"
        return f"its CPU is {oldest and oldest.name}, which may lack instructions of {theirs}"

    def _too_expensive(self, name: str, spot: bool, allowed_anyway: float) -> str:
        price, own_price = self._price(name, spot), self._price(self.original.own.machine_type, spot)
        if inf in (price, own_price):
            return "no price is known for it, or for the nodeset's own; add it to [prices]"
        if price <= max(self.policy.max_price * own_price, allowed_anyway):
            return ""
        return f"it costs {price / own_price:.2f} times as much, and max_price is {self.policy.max_price:g}"

    def _price(self, machine_type: str, spot: bool) -> float:
        vm = self.original.own.model_copy(update={"machine_type": machine_type, "spot": spot})
        return self.original.price(vm) or inf

    def _in_each_zone(self, **differences: str | bool) -> list[Offering]:
        table = AlternativeConfig.model_construct(zones=self._zones, features=self.policy.features)
        return list(by_zone(self.original, table.model_copy(update=differences)))

    @cached_property
    def _zones(self) -> tuple[str, ...]:
        zones = list(self.original.own.zones)
        if "zones" in self.policy.allow:
            zones += (
                zone for zone in self.original.market.zones(self.original.region) if not is_opt_in(zone)
            )
        return tuple(dict.fromkeys(zones))
