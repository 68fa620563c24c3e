"""What to change, and what each change would have saved. Nothing is advised that was not seen to work."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from math import ceil
from typing import NamedTuple

from capacity_circuit.classify import classify
from capacity_circuit.history import What
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Cause, Nodeset, region_of
from capacity_circuit.text import count, dollars
from circuit_agent.history_page.history import HOUR, History, Shortage
from circuit_agent.machines.prices import price

MOST = 5
LEAST_WORTH = 0.25  # Hours of a job's waiting.
REQUEUE_WORTH = 1 / 30  # Slurm holds a requeued job back for two minutes.
ON_DEMAND = '[alternatives]\nallow = ["on-demand"]\n\n[budget]\nper_month = 500  # The most that you would pay for it.'

_diagnosis = lru_cache(maxsize=1024)(classify)


class Saving(NamedTuple):
    hours: float = 0  # That jobs waited.
    dollars: float = 0
    killed: int = 0
    requeues: int = 0

    @property
    def worth(self) -> float:
        """To put changes in order, a killed job and a dollar each count as an hour of waiting."""
        return self.hours + self.dollars + self.killed + self.requeues * REQUEUE_WORTH

    def __str__(self) -> str:
        parts = [
            (self.hours >= 0.05, f"{self.hours:,.1f} hours of jobs' waiting"),
            (self.dollars >= 0.01, dollars(self.dollars)),
            (self.killed, count(self.killed, "killed job")),
            (self.requeues, count(self.requeues, "requeue")),
        ]
        return " and ".join(text for matters, text in parts if matters)


class Change(NamedTuple):
    title: str
    evidence: str
    saving: Saving
    place: str  # Where the edit goes.
    edit: str = ""


def advise(history: History) -> list[Change]:
    """The most valuable first."""
    changes = [*_let_it_act(history), *_raise_quotas(history)]
    for key in history.shortages:
        for rule in (_use_another_zone, _allow_on_demand, _reserve, _fix_a_mistake):
            changes += rule(key, history)
    worth_it = [change for change in changes if change.saving.worth >= LEAST_WORTH]
    return sorted(worth_it, key=lambda change: -change.saving.worth)[:MOST]


def _total(shortages: Iterable[Shortage], what: What) -> float:
    return sum(shortage.losses[what] for shortage in shortages)


def _without(shortages: Sequence[Shortage]) -> Saving:
    """If they had held no job back."""
    return Saving(_total(shortages, What.WAITED) / HOUR, _total(shortages, What.EXTRA) / 100)


def _all(history: History) -> list[Shortage]:
    return [shortage for shortages in history.shortages.values() for shortage in shortages]


def _let_it_act(history: History) -> Iterator[Change]:
    acted, observed_at = (
        max((watch.end or 0 for watch in history.by_what[mode]), default=0)
        for mode in (What.ACTING, What.OBSERVING)
    )
    if acted > observed_at:
        return
    observed = [
        shortage
        for shortage in _all(history)
        if shortage.observed and shortage.outage.cause != Cause.CONFIGURATION
    ]
    killed, requeued = round(_total(observed, What.KILLED)), round(_total(observed, What.REQUEUED))
    evidence = (
        f"In {count(len(observed), 'outage')}, failed launches killed"
        f" {count(killed, 'job')} and caused {count(requeued, 'requeue')}."
    )
    if not history.has_jobs:
        requeued = sum(shortage.outage.count for shortage in observed)
        evidence = (
            f"In {count(len(observed), 'outage')}, {count(requeued, 'launch', 'launches')}"
            " failed, and each is taken to have requeued a job."
        )
    saving = Saving(killed=killed, requeues=max(0, requeued - len(observed)))
    evidence += " With the agent acting, no job dies of a shortage, and about one is requeued for each."
    if history.replayed:
        yield Change(
            "Install the agent", evidence, saving, "On the controller, from the bundle:", "sudo ./install.sh"
        )
    else:
        yield Change("Let the agent act", evidence, saving, "In the agent's config:", "observe_only = false")


def _raise_quotas(history: History) -> Iterator[Change]:
    by_quota = defaultdict(list)
    for shortage in _all(history):
        if shortage.outage.cause == Cause.QUOTA:
            by_quota[_diagnosis(shortage.outage.text).quota].append(shortage)
    for quota, shortages in by_quota.items():
        jobs = {
            shortage: ceil(shortage.losses[What.WAITED] / max(60, shortage.outage.seconds))
            for shortage in shortages
        }
        worst = max(jobs, key=jobs.__getitem__)
        title, nodeset = f"Raise the quota {quota}".strip(), history.offerings.get(worst.outage.key)
        found = re.match(r"([^(]{1,200}) \(limit (\d{1,20})", quota)
        if nodeset and found and (each := _quota_of_a_vm(found[1], nodeset)):
            title += f" to at least {int(found[2]) + max(1, jobs[worst]) * each:,}"
        evidence = (
            f"It was reached {count(len(shortages), 'time')}. At"
            f" the worst, about {count(jobs[worst], 'job')} waited for it."
        )
        yield Change(
            title, evidence, _without(shortages), "In the Cloud Console, under IAM & Admin, and then Quotas."
        )


def _quota_of_a_vm(quota: str, nodeset: Nodeset) -> int:
    """0, unless its machine type's name or its template says."""
    found = None
    if "GPU" in quota.upper():
        found = re.search(r":(\d+)", nodeset.accelerators) or re.search(r"-(\d+)g\b", nodeset.machine_type)
    elif "CPU" in quota.upper():
        found = re.search(r"-(\d+)\b", nodeset.machine_type)
    elif "INSTANCES" in quota.upper():
        return 1
    return int(found[1]) if found else 0


def _like(key: CircuitKey, history: History) -> dict[CircuitKey, Nodeset]:
    """The other offerings, of any nodeset, that have the same machine and one zone."""
    own = history.offerings.get(key)
    return {
        other_key: other
        for other_key, other in history.offerings.items()
        if own and other_key != key and len(other.zones) == 1 and other.pools
        if (other.machine_type, other.accelerators) == (own.machine_type, own.accelerators)
    }


def _bought_alike(key: CircuitKey, history: History) -> dict[CircuitKey, Nodeset]:
    return {
        other_key: other
        for other_key, other in _like(key, history).items()
        if other.spot == history.offerings[key].spot
    }


def _zones_with_room(shortage: Shortage, alike: dict[CircuitKey, Nodeset], history: History) -> set[str]:
    named = set(_diagnosis(shortage.outage.text).zones_available)
    worked = {other.zones[0] for key, other in alike.items() if history.worked_during(key, shortage)}
    out = {other.zones[0] for key, other in alike.items() if history.was_out_during(key, shortage)}
    home = shortage.outage.zone
    return {
        zone for zone in (named | worked) - out - {home} if not home or region_of(zone) == region_of(home)
    }


def _saving_in(
    zone: str,
    helped: Sequence[Shortage],
    shortages: Sequence[Shortage],
    alike: dict[CircuitKey, Nodeset],
    history: History,
) -> tuple[Saving, int]:
    """Also gives the number of shortages in which nobody tried the zone.

    Those count at the rate at which it had room in the rest, with one more taken to have gone badly.
    """
    there = [key for key, other in alike.items() if other.zones == (zone,)]
    unseen = [
        shortage
        for shortage in set(shortages).difference(helped)
        if shortage.outage.zone != zone and not any(history.was_out_during(key, shortage) for key in there)
    ]
    rate, sure, likely = len(helped) / (len(shortages) - len(unseen) + 1), _without(helped), _without(unseen)
    return Saving(sure.hours + rate * likely.hours, sure.dollars + rate * likely.dollars), len(unseen)


def _use_another_zone(key: CircuitKey, history: History) -> Iterator[Change]:
    own, name, alike = history.offerings.get(key), history.label(key).name, _bought_alike(key, history)
    shortages, by_zone = (
        [shortage for shortage in history.shortages[key] if shortage.of_stock],
        defaultdict(list),
    )
    for shortage in shortages:
        # It may have been moved to one of those zones since.
        for zone in _zones_with_room(shortage, alike, history).difference(own.zones if own else ()):
            by_zone[zone].append(shortage)
    if not by_zone:
        return
    zone = max(sorted(by_zone), key=lambda zone: _without(by_zone[zone]).worth)
    evidence = (
        f"In {len(by_zone[zone])} of its {count(len(shortages), 'stockout')}, {zone} gave VMs of the same machine type,"
        " or Google said that it had room."
    )
    saving, unseen = _saving_in(zone, by_zone[zone], shortages, alike, history)
    if unseen:
        evidence += f" Nothing was seen of it in {unseen}, which count at the rate of the rest."
    allowed = any(other.zones == (zone,) for other_key, other in alike.items() if other_key.own_choice == key)
    if not allowed:
        edit = '[alternatives]\nallow = ["zones"]'
        yield Change(
            f"Let {name} use {zone} too",
            evidence,
            saving,
            "In the agent's config, add this to what is allowed:",
            edit,
        )
    else:
        place = "In the blueprint, in the nodeset's settings:"
        yield Change(f"Move {name} to {zone}", evidence, saving, place, f"zone: {zone}")


def _allow_on_demand(key: CircuitKey, history: History) -> Iterator[Change]:
    own = history.offerings.get(key)
    on_demand = [
        other_key
        for other_key, other in _like(key, history).items()
        if not other.spot and own and other.zones[0] in own.zones
    ]
    if not (own and own.spot) or any(other.own_choice == key for other in on_demand):
        return
    stockouts = [shortage for shortage in history.shortages[key] if shortage.of_stock]
    helped = [
        shortage
        for shortage in stockouts
        if any(history.worked_during(other, shortage) for other in on_demand)
    ]
    evidence = (
        f"In {len(helped)} of its {count(len(stockouts), 'stockout')} of spot"
        " VMs, its zone gave on-demand VMs of the same machine type. They cost more."
    )
    title = f"Let {history.label(key).name} use on-demand VMs, within a budget"
    yield Change(title, evidence, Saving(_without(helped).hours), "In the agent's config:", ON_DEMAND)


def _reserve(key: CircuitKey, history: History) -> Iterator[Change]:
    """A reserved VM is paid for while it is idle, and in a shortage it takes the place of a more expensive one."""
    own = history.offerings.get(key)
    rate = (
        price(own, region_of(own.zones[0]), {}) if own and own.zones and own.bought == "on-demand" else None
    )
    if not rate or not _without(history.shortages[key]).dollars:
        return
    at_home, away, extra = (
        _by_hour(key, what, history) for what in (What.VM_TIME, What.ALTERNATIVE, What.EXTRA)
    )
    hours = range(int(history.start // HOUR), int(history.end // HOUR) + 1)

    def gain(vms: int) -> float:
        idle = sum(max(0, vms * HOUR - at_home[hour] - away[hour]) for hour in hours) / HOUR
        spared = sum(
            extra[hour] * min(1, max(0, vms * HOUR - at_home[hour]) / away[hour])
            for hour in hours
            if away[hour]
        )
        return spared / 100 - idle * rate

    most = ceil(max(at_home[hour] + away[hour] for hour in hours) / HOUR)
    best = max(range(1, most + 2, 1 + most // 100), key=gain)
    if gain(best) > 0:
        evidence = (
            f"Its alternatives cost {dollars(sum(extra.values()) / 100)}"
            " more than its own choice. The saving is what is left"
            f" after paying {dollars(rate)} for each hour in which a reserved VM would have been idle."
        )
        title = f"Reserve {count(best, 'VM')} for {history.label(key).name}"
        place = "Make a specific reservation, and name it in the blueprint, in the nodeset's settings:"
        yield Change(title, evidence, Saving(dollars=gain(best)), place, "reservation_name: NAME")


def _by_hour(key: CircuitKey, what: What, history: History) -> defaultdict[int, float]:
    totals = defaultdict[int, float](float)
    for record in history.by_what[what]:
        if record.key.own_choice == key:
            totals[int(record.time // HOUR)] += record.count
    return totals


def _fix_a_mistake(key: CircuitKey, history: History) -> Iterator[Change]:
    mistakes = [
        shortage
        for shortage in history.shortages[key]
        if shortage.outage.cause in (Cause.CONFIGURATION, Cause.NETWORK)
    ]
    if mistakes:
        error = mistakes[-1].outage.text[:300]
        evidence = f'Its launches failed in a way that waiting does not fix. The latest error was: "{error}"'
        saving = _without(mistakes)._replace(killed=round(_total(mistakes, What.KILLED)))
        yield Change(
            f"Fix the definition of {history.label(key).name}", evidence, saving, "In the blueprint."
        )
