"""What a VM costs for an hour, in US dollars, without its disks or any discount.

prices.csv has a row for each series, such as n2-standard, with the price of each unit of its size. A machine
type that is out of line with its series has a row of its own. `python -m lab.prices` writes it.
"""

import csv
import re
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

from capacity_circuit.model import Nodeset
from circuit_agent.machines.families import ATTACHES_GPUS, family_name

TABLE = Path(__file__).with_name("prices.csv")
# The GPUs that are attached to an N1, on demand in us-central1. They are not in the table's source.
ATTACHED = {
    "nvidia-tesla-t4": 0.35,
    "nvidia-tesla-p4": 0.60,
    "nvidia-tesla-p100": 1.46,
    "nvidia-tesla-v100": 2.48,
}
ATTACHED_SPOT = (
    0.09  # Google's deepest discount, so that leaving spot is never taken to cost less than it does.
)


@cache
def _table() -> tuple[str, dict[str, dict[str, str]]]:
    with TABLE.open(newline="") as file:
        return file.readline().strip(), {row["name"]: row for row in csv.DictReader(file)}


def table_date() -> str:
    return _table()[0]


def series(machine_type: str) -> tuple[str, int]:
    """Its name without its size, and that size."""
    size = re.fullmatch(r"(\w+-[a-z]+)-(\d{1,4})g?((?:-[a-z]+)*)", machine_type)
    return (size[1] + size[3], int(size[2])) if size else (machine_type, 1)


def list_price(machine_type: str, region: str, *, spot: bool) -> float | None:
    """A region that the table lacks is taken to be as expensive as the most expensive that it has."""
    name, units = (machine_type, 1) if machine_type in _table()[1] else series(machine_type)
    by_region = _by_region(name, spot)
    return units * by_region.get(region, max(by_region.values())) if by_region else None


@cache
def _by_region(name: str, spot: bool) -> dict[str, float]:
    return {
        column.partition(" ")[0]: float(price)
        for column, price in _table()[1].get(name, {}).items()
        if price and column != "name" and column.endswith(" spot") == spot
    }


def price(vm: Nodeset, region: str, overrides: Mapping[str, float]) -> float | None:
    """Flex-start is in no list. It costs less than on-demand, which is therefore taken for it."""
    if vm.flex_start and (given := overrides.get(f"{vm.machine_type} flex-start")) is not None:
        return given
    suffix = " spot" * vm.spot
    machine = overrides.get(vm.machine_type + suffix, list_price(vm.machine_type, region, spot=vm.spot))
    if machine is None or not vm.accelerators or family_name(vm.machine_type) != ATTACHES_GPUS:
        return machine
    gpu, _, number = vm.accelerators.partition(".")[0].partition(":")
    each = overrides.get(
        gpu + suffix, ATTACHED[gpu] * (ATTACHED_SPOT if vm.spot else 1) if gpu in ATTACHED else None
    )
    return None if each is None else machine + each * int(number or 1)


def names_a_machine(key: str, sold: Collection[str]) -> bool:
    """Of `[prices]`. `sold` has the machine types and GPUs that are known here. Other regions may have more."""
    name = key.partition(" ")[0]
    if name in sold or name in ATTACHED or name in _table()[1]:
        return True
    its_series = series(name)[0]
    return its_series in _table()[1] and all(series(other)[0] != its_series for other in sold)
