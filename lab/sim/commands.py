"""A checksum of all that the agent does in each seed: python -m lab.sim.commands FIRST_SEED COUNT

A change that is meant to alter no behaviour has to print the same before and after. With a COUNT of 1 it prints
the commands themselves.
"""

import logging
import sys
from hashlib import sha256
from multiprocessing import Pool

from lab.sim.compute import Launch
from lab.sim.fate import START, Broken
from lab.sim.world import World


def commands(seed: int) -> list[str]:
    """Each command to Slurm and each request to Compute Engine, with its time."""
    world, found = World(seed, with_agent=True), list[str]()

    def note(*words: object) -> None:
        found.append(" ".join(map(str, (round(world.fate.now - START), *words))))

    def requested(launch: Launch) -> None:
        note("launch", *launch.nodes, launch.zone, launch.least, launch.dearer, launch.run_for)

    world.compute.on_request.append(requested)
    for host in world.hosts:
        host.on_command = lambda argv: note(*argv)
    try:
        world.run()
    except Broken as broken:
        note(broken)
    return found


def _checksum(seed: int) -> str:
    found = commands(seed)
    return f"{seed} {len(found)} {sha256(str(found).encode()).hexdigest()[:16]}"


def main(first: int, count: int) -> None:
    logging.disable()
    if count == 1:
        print(*commands(first), sep="\n")
        return
    with Pool() as pool:
        for line in pool.imap(_checksum, range(first, first + count), 4):
            print(line, flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
