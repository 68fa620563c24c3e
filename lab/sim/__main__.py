"""`make simulate`: python -m lab.sim [FIRST_SEED [COUNT]]"""

import logging
import sys
from collections import Counter
from multiprocessing import Pool

from lab.sim.fate import Broken
from lab.sim.world import simulate


def _one(seed: int) -> Counter[str] | str:
    try:
        return simulate(seed)
    except Broken as broken:
        return str(broken)


def main(first: int = 0, count: int = 10_000) -> None:
    tally, failures = Counter[str](), 0
    logging.basicConfig(level=logging.INFO if count == 1 else logging.CRITICAL, format="%(message)s")
    with Pool() as pool:
        for done, result in enumerate(pool.imap_unordered(_one, range(first, first + count), 10), 1):
            if isinstance(result, str):
                failures += 1
                print(result, flush=True)
            else:
                tally += result
            if done % 1000 == 0:
                print(f"{done:,} seeds", flush=True)
    print(", ".join(f"{number:,} {what}" for what, number in sorted(tally.items())))
    print(f"{count - failures} passed, {failures} failed")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
