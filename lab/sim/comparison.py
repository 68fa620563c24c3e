"""The agent against Slurm alone, over paired seeds."""

from collections.abc import Iterator, Sequence
from statistics import median

from lab.sim.scenario import KINDS
from lab.sim.world import Outcome, Pair


def _by_kind(pairs: Sequence[Pair]) -> Iterator[tuple[str, list[Pair], Outcome, Outcome]]:
    """Each kind's pairs, and its totals with the agent and alone."""
    for kind in KINDS:
        if some := [pair for pair in pairs if pair.kind == kind]:
            yield (
                kind,
                some,
                _total([pair.with_agent for pair in some]),
                _total([pair.alone for pair in some]),
            )


def _total(outcomes: Sequence[Outcome]) -> Outcome:
    return Outcome._make(map(sum, zip(*outcomes, strict=True)))


def losses(pairs: Sequence[Pair], luck: float = 0) -> list[str]:
    """The kinds in which jobs did not bounce less, or waited longer by more than the share that is put down to luck."""
    return [
        kind
        for kind, _, ours, alone in _by_kind(pairs)
        if ours.bounces >= alone.bounces or ours.waited > alone.waited * (1 + luck)
    ]


def _extra_wait(pair: Pair) -> float:
    return (pair.with_agent.waited - pair.alone.waited) / pair.alone.jobs


def table(pairs: Sequence[Pair]) -> Iterator[str]:
    """Each pair of figures is with the agent, and then with Slurm alone."""
    yield "| Kind | Bounces a job | Wait a job | Unused VMs a job | Median seed | Worst seed |"
    yield "|---|---|---|---|---|---|"
    for kind, some, ours, alone in _by_kind(pairs):
        worst, jobs = max(some, key=_extra_wait), alone.jobs
        yield (
            f"| {kind.capitalize()} | {ours.bounces / jobs:.2f} / {alone.bounces / jobs:.2f}"
            f" | {ours.waited / jobs:.0f} / {alone.waited / jobs:.0f} s"
            f" | {ours.unused_vms / jobs:.2f} / {alone.unused_vms / jobs:.2f}"
            f" | {median(map(_extra_wait, some)):+.0f} s | {_extra_wait(worst):+.0f} s ({worst.seed}) |"
        )
