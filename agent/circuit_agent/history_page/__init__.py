"""`report`: the history, as one HTML page that needs nothing else."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import attrgetter

from jinja2 import Environment, PackageLoader, StrictUndefined

from capacity_circuit.history import Record, What
from capacity_circuit.keys import CircuitKey
from capacity_circuit.text import count, dollars, moment, plain, span
from circuit_agent.history_page.advice import advise
from circuit_agent.history_page.history import History, covered
from circuit_agent.history_page.zones import zone_rows

MAX_BARS = 500  # In one row, the longest.
MAX_LISTED = 50

_lasted = attrgetter("seconds")


def render(history: History) -> str:
    outages = [outage for key in history.shortages for outage in history.outages[key]]
    totals = Counter({what: counts.total() for what, counts in history.counts.items()})
    observing = history.by_what[What.OBSERVING]
    template = _environment(history).get_template("page.html")
    return template.render(
        history=history,
        summary=_in_a_sentence(history, outages, totals),
        changes=advise(history),
        outages=outages,
        totals=totals,
        counts=history.counts,
        watches=sorted([*history.by_what[What.ACTING], *observing], key=_lasted)[-MAX_BARS:],
        observed_for=covered(observing, history.start),
        ticks=[history.start + (history.end - history.start) * step / 4 for step in range(5)],
        rows=_timeline(history),
        zones=zone_rows(history),
        causes=_causes(outages, history.start),
        latest=sorted(outages, key=lambda outage: -outage.time)[:MAX_LISTED],
        overrides=sorted(
            (record for record in history.records if record.by), key=lambda record: -record.time
        )[:MAX_LISTED],
    )


def _environment(history: History) -> Environment:
    length = max(1.0, history.end - history.start)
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
        place=lambda time: f"{100 * min(1, max(0, (time - history.start) / length)):.3f}%",
        label=history.label,
        hours=_hours,
    )
    return environment


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.1f}" if seconds >= 360 else f"{seconds / 3600:.2f}"


def _in_a_sentence(history: History, outages: Sequence[Record], totals: Counter[str]) -> str:
    period = span(history.end - history.start)
    if not outages:
        return f"In {period}, no outage was seen."
    said = [
        f"In {period}, {count(len(outages), 'outage')} left some nodeset out for {span(covered(outages, history.start))}"
    ]
    if totals[What.WAITED]:
        said.append(f"jobs waited {_hours(totals[What.WAITED])} hours in all")
    if history.has_jobs:
        said.append(f"{count(totals[What.KILLED], 'job was', 'jobs were')} killed")
    if totals[What.EXTRA]:
        said.append(f"alternatives cost an estimated {dollars(totals[What.EXTRA] / 100)} more")
    return f"{', '.join(said[:-1])}, and {said[-1]}." if said[1:] else f"{said[0]}."


def _timeline(history: History) -> list[tuple[CircuitKey, list[Record], float, int]]:
    """A row for each nodeset, the worst first."""
    keys = {key.own_choice for key in history.offerings}.union(history.shortages)
    rows = [
        (
            key,
            sorted(history.outages[key], key=_lasted)[-MAX_BARS:],
            covered(history.outages[key], history.start),
            history.counts[What.MOVED][key],
        )
        for key in sorted(keys)
    ]
    return sorted(rows, key=lambda row: -row[2])


def _causes(outages: Sequence[Record], start: float) -> list[tuple[float, str, int]]:
    by_cause = defaultdict(list)
    for outage in outages:
        by_cause[outage.cause].append(outage)
    return sorted(
        ((covered(found, start), cause, len(found)) for cause, found in by_cause.items()), reverse=True
    )
