"""From the config's alternatives to offerings, each with its price and any reason that it cannot work. Pure."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from capacity_circuit.model import Nodeset, region_of
from capacity_circuit.offering import Machine, Offering
from circuit_agent.base.merge import Json
from circuit_agent.config import AlternativeConfig
from circuit_agent.machines.families import ATTACHES_GPUS, family_name, family_of
from circuit_agent.machines.market import Market
from circuit_agent.machines.prices import price
from circuit_agent.platforms.toolkit.faults import fault

MOST = 100  # Offerings of one nodeset.


@dataclass(frozen=True)
class Original:
    """A nodeset's own choice, and all that its alternatives are worked out from."""

    own: Nodeset
    template: Json = field(default_factory=dict)
    market: Market = field(default_factory=Market)
    prices: Mapping[str, float] = field(default_factory=dict)  # The administrator's.

    @property
    def region(self) -> str:
        return region_of("".join(self.own.zones[:1]))

    def price(self, vm: Nodeset) -> float | None:
        return price(vm, self.region, self.prices)

    def machine(self, name: str) -> Machine | None:
        """As the Toolkit would define a node of this type with the nodeset's template."""
        facts, family = self.market.machine_types.get(name, {}), family_of(name)
        if "guestCpus" not in facts or not self.own.machine_type:
            return None
        features, cpus, memory = (
            self.template.get("advancedMachineFeatures") or {},
            facts["guestCpus"],
            facts["memoryMb"],
        )
        threads = min(cpus, family.threads if family else 2)
        cores = min(cpus // threads, features.get("visibleCoreCount") or cpus)
        gpu_type, _, gpus = self.own.accelerators.partition(".")[0].partition(":")
        if built_in := facts.get("accelerators"):
            gpu_type, gpus = built_in[0]["guestAcceleratorType"], built_in[0]["guestAcceleratorCount"]
        elif family_name(name) != ATTACHES_GPUS:
            gpu_type, gpus = "", "0"
        return Machine(
            cpus=cores * min(threads, features.get("threadsPerCore") or threads),
            cores=cores,
            memory=memory - 400 - 30 * (memory // 1024),  # The kernel's share.
            gpus=int(gpus or 0),
            gpu_type=gpu_type,
        )

    def in_place_of_own(self, name: str) -> Machine | None:
        machine, own = self.machine(name), self.machine(self.own.machine_type)
        if machine and own and family_name(name) == family_name(self.own.machine_type):
            return machine.model_copy(update={"like_own": machine.gpu_type == own.gpu_type})
        return machine


def resolve(original: Original, tables: Sequence[AlternativeConfig]) -> list[Offering]:
    """One for each zone, so that it is always known which pool was tried and where a VM is."""
    found: dict[str, Offering] = {}
    for number, table in enumerate(tables, 1):
        for alternative in by_zone(original, table, number):
            found.setdefault(alternative.name, alternative)
    return list(found.values())[:MOST]


def by_zone(original: Original, table: AlternativeConfig, number: int = 1) -> Iterator[Offering]:
    own = original.own
    given = {"machine_type": table.machine_type or None, "spot": table.spot, "reservation": table.reservation}
    given |= {"placement": table.placement}
    if table.flex_start:
        given |= {"flex_start": True, "spot": False, "reservation": ""}
    # Until its template has been read, it is not known whether the nodeset is spot.
    unknown = () if own.machine_type else ("spot",)
    changes = {
        key: value
        for key, value in given.items()
        if value is not None and (key in unknown or value != getattr(own, key))
    }
    keys: Json = own.model_dump(include=set(Nodeset.model_fields) - {"nodes"}) | changes
    keys |= table.model_dump(include={"after", "max_nodes", "features", "accounts", "qos"})
    keys["template"] = json.dumps(original.template, sort_keys=True)
    if "machine_type" in changes:
        keys["machine"] = machine = original.in_place_of_own(table.machine_type)
        if machine and own.accelerators:
            keys["accelerators"] = f"{machine.gpu_type}:{machine.gpus}" * bool(machine.gpus)
    for zone in table.zones or own.zones:
        if differs_in := frozenset(changes if zone in own.zones else [*changes, "zones"]):
            keys["zones"] = (zone,)
            made = Offering(**keys, of=own.name, number=number, differs_in=differs_in)
            its_price = original.price(made)
            yield made.model_copy(
                update={
                    "name": made.key.circuit_name(own.name),
                    "fault": fault(made, own, original.template, original.market),
                    "price": its_price,
                    "extra": _extra(made, its_price, original),
                }
            )


def _extra(alternative: Offering, its_price: float | None, original: Original) -> float | None:
    """A reservation is paid for whether or not it is used. What costs less is no credit."""
    if alternative.reservation or not alternative.key.may_cost_more:
        return 0
    own_price = 0 if original.own.reservation else original.price(original.own)
    return None if its_price is None or own_price is None else round(max(0, its_price - own_price), 4)
