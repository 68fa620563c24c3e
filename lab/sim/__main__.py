"""`make simulate`: python -m lab.sim [FIRST_SEED [COUNT]]"""

import logging
import sys
from collections import Counter
from multiprocessing import Pool

from lab.sim.comparison import losses, table
from lab.sim.fate import Broken
from lab.sim.world import Pair, simulate


def _one(seed: int) -> Pair | str:
    try:
        return simulate(seed)
    except Broken as broken:
        return str(broken)


def main(first: int = 0, count: int = 10_000) -> None:
    pairs = []
    logging.basicConfig(level=logging.INFO if count == 1 else logging.CRITICAL, format="%(message)s")
    with Pool() as pool:
        for done, result in enumerate(pool.imap_unordered(_one, range(first, first + count), 10), 1):
            if isinstance(result, str):
                print(result, flush=True)
            else:
                pairs.append(result)
            if done % 1000 == 0:
                print(f"{done:,} seeds", flush=True)
    tally = sum((pair.tally for pair in pairs), Counter[str]())
    print(", ".join(f"{number:,} {what}" for what, number in sorted(tally.items())))
    print(*table(pairs), sep="\n")
    print(f"{len(pairs)} passed, {count - len(pairs)} failed")
    if lost := losses(pairs):
        print(f"No better than Slurm alone: {', '.join(lost)}")
    sys.exit(len(pairs) < count or bool(lost))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
