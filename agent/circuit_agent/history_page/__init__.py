"""`report`: the history, as one HTML page that needs nothing else."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from capacity_circuit.history import Record, What
from capacity_circuit.keys import CircuitKey
from capacity_circuit.text import count, moment, plain, span

MAX_BARS = 500  # In one row, the longest.
MAX_LISTED = 50


class Label(NamedTuple):
    name: str
    pools: str = ""


@dataclass(frozen=True)
class History:
    title: str
    start: float
    end: float
    records: Sequence[Record]
    labels: Mapping[CircuitKey, Label] = field(default_factory=dict)  # Rows to draw even if nothing happened.
    zones: Sequence[str] = ()  # Zones in use, likewise.
    replayed: bool = False
    has_jobs: bool = False  # Whether anything was in a position to count them.
    estimated_probe_time: int = 0


def _covered(outages: Iterable[Record], start: float) -> float:
    """The seconds in which any of them was going on."""
    total, reached = 0.0, start
    for outage in sorted(outages, key=lambda one: one.time):
        end = outage.end or outage.time
        total, reached = total + max(0, end - max(reached, outage.time)), max(reached, end)
    return total


def overlap(one: Record, other: Record) -> bool:
    return one.time <= (other.end or other.time) and other.time <= (one.end or one.time)


def render(history: History) -> str:
    start, length = history.start, max(1.0, history.end - history.start)
    outages = [record for record in history.records if record.what == What.OUTAGE]
    by_key: dict[CircuitKey, list[Record]] = defaultdict(list, {key: [] for key in history.labels})
    by_zone: dict[str, list[Record]] = defaultdict(list, {zone: [] for zone in history.zones})
    by_cause: dict[str, list[Record]] = defaultdict(list)
    for outage in outages:
        by_key[outage.key].append(outage)
        by_cause[outage.cause].append(outage)
        if outage.zone and outage.cause in ("stockout", "disk"):  # A quota is not the zone's fault.
            by_zone[outage.zone].append(outage)
    totals, counts = Counter[str](), defaultdict[str, Counter[CircuitKey]](Counter)
    for record in history.records:
        totals[record.what] += record.count
        counts[record.what][record.key] += record.count
    watches = [record for record in history.records if record.what in (What.ACTING, What.OBSERVING)]
    observing = [one for one in watches if one.what == What.OBSERVING]
    unhindered = [one for one in outages if any(overlap(one, watch) for watch in observing)]

    lasted = attrgetter("seconds")
    environment = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        span=span,
        plain=plain,
        minute=lambda time: f"{moment(time):%Y-%m-%d %H:%M}",
        place=lambda time: f"{100 * min(1, max(0, (time - start) / length)):.3f}%",
        label=lambda key: history.labels.get(key) or Label(key.label),
        hours=lambda seconds: f"{seconds / 3600:,.1f}" if seconds >= 360 else f"{seconds / 3600:.2f}",
        counted=count,
    )
    return environment.get_template("page.html").render(
        history=history,
        outages=outages,
        totals=totals,
        counts=counts,
        watches=sorted(watches, key=lasted)[-MAX_BARS:],
        observed_for=_covered(observing, start),
        unhindered=unhindered,
        bounced=sum(
            one.count
            for one in (history.records if observing else ())
            if one.what in (What.REQUEUED, What.KILLED) and any(overlap(one, watch) for watch in observing)
        ),
        ticks=[start + length * step / 4 for step in range(5)],
        rows=[
            (key, sorted(found, key=lasted)[-MAX_BARS:], _covered(found, start), counts[What.MOVED][key])
            for key, found in sorted(by_key.items(), key=lambda row: (-_covered(row[1], start), row[0]))
        ],
        zones=sorted((_covered(found, start), zone, len(found)) for zone, found in by_zone.items()),
        causes=sorted(
            ((sum(map(lasted, found)), cause, len(found)) for cause, found in by_cause.items()), reverse=True
        ),
        latest=sorted(outages, key=lambda one: -one.time)[:MAX_LISTED],
        overrides=[record for record in history.records if record.by][::-1][:MAX_LISTED],
    )
