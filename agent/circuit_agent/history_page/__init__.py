"""`report`: the history, as one HTML page that needs nothing else."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from jinja2 import Environment, PackageLoader, StrictUndefined

from capacity_circuit.history import Record, What
from capacity_circuit.keys import CircuitKey
from capacity_circuit.text import moment, plain, span

MAX_BARS = 500  # In one row, the longest.
MAX_LISTED = 50


@dataclass(frozen=True)
class History:
    title: str
    start: float
    end: float
    records: Sequence[Record]
    labels: Mapping[CircuitKey, str] = field(
        default_factory=dict
    )  # Rows to draw even if nothing happened, by key.
    zones: Sequence[str] = ()  # Zones in use, likewise.
    replayed: bool = False


def _covered(outages: Iterable[Record], start: float) -> float:
    """The seconds in which any of them was going on."""
    total, reached = 0.0, start
    for outage in sorted(outages, key=lambda one: one.time):
        end = outage.end or outage.time
        total, reached = total + max(0, end - max(reached, outage.time)), max(reached, end)
    return total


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
    moved, totals = Counter[str](), Counter[str]()
    for record in history.records:
        totals[record.what] += record.count
        if record.what == What.MOVED:
            moved[record.key] += record.count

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
        label=lambda key: history.labels.get(key) or key.label,
    )
    return environment.get_template("page.html").render(
        history=history,
        outages=outages,
        totals=totals,
        ticks=[start + length * step / 4 for step in range(5)],
        rows=[
            (key, sorted(found, key=lasted)[-MAX_BARS:], _covered(found, start), moved[key])
            for key, found in sorted(by_key.items())
        ],
        zones=sorted(
            ((1 - _covered(found, start) / length, zone, len(found)) for zone, found in by_zone.items()),
            reverse=True,
        ),
        causes=sorted(
            ((sum(map(lasted, found)), cause, len(found)) for cause, found in by_cause.items()), reverse=True
        ),
        latest=sorted(outages, key=lambda one: -one.time)[:MAX_LISTED],
        overrides=[record for record in history.records if record.by][::-1][:MAX_LISTED],
    )
