"""Whether the report's advice saves what it says: a simulated month, and then the same month with its first change."""

from concurrent.futures import ProcessPoolExecutor

from circuit_agent.history_page.advice import advise
from lab.bench.measure import require, table
from lab.sim.month import live
from lab.sim.scenario import OTHER_ZONE

DAYS, SEEDS = 30, (1, 2, 3, 4)


def _month(seed: int) -> tuple[int, str, str]:
    before, after = live(seed, DAYS), live(seed, DAYS, other_zone=True)
    first = advise(before.history)[0]
    require(first.title == f"Let hpc/a use {OTHER_ZONE} too", f"the first change is another: {first.title}")
    return seed, f"{first.saving.hours:.1f} hours", f"{(before.waited - after.waited) / 3600:.1f} hours"


def run() -> None:
    with ProcessPoolExecutor() as pool:
        table(("Seed", "It said", "It saved"), list(pool.map(_month, SEEDS)))
    print(f"Changes advised in a month with no trouble: {len(advise(live(1, DAYS, trouble=False).history))}")
