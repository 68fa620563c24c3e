"""Whether the report's advice saves what it says: a simulated month, and then the same month with its first change."""

from circuit_agent.history_page.advice import advise
from lab.bench.measure import require, table
from lab.sim.month import live
from lab.sim.scenario import OTHER_ZONE

DAYS = 30


def run() -> None:
    before, after = live(1, DAYS), live(1, DAYS, other_zone=True)
    first = advise(before.history)[0]
    require(first.title == f"Let hpc/a use {OTHER_ZONE} too", f"the first change is another: {first.title}")
    saved = (before.waited - after.waited) / 3600
    quiet = advise(live(1, DAYS, trouble=False).history)
    table(
        ("The first change", "It said", "It saved", "Changes advised in a month with no trouble"),
        [(first.title, f"{first.saving.hours:.1f} hours", f"{saved:.1f} hours", len(quiet))],
    )
