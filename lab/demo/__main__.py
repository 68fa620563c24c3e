"""`make demo`. With --simulated it needs no root."""

import sys

from lab import roots
from lab.demo.story import tell


def main() -> None:
    if why_not := "--simulated was given" if "--simulated" in sys.argv else roots.obstacle():
        from lab.demo.simulated import simulated_stage

        print(
            f"Slurm and Compute Engine are SIMULATED, and so is the time. A real Slurm is not run, since {why_not}."
        )
        stage = simulated_stage()
    else:
        from lab.demo.real import real_stage

        roots.root()
        print(
            "Starting two real Slurm clusters, with a stand-in for Compute Engine. This takes about two minutes."
        )
        stage = real_stage()
    with stage as ready:
        tell(ready)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
