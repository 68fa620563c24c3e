"""Carrying out a plan's actions: one log line for each, with its cause."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from math import inf
from typing import Any

from capacity_circuit.decision import Decision
from capacity_circuit.errors import Problem
from circuit_agent.base.actions import Action
from circuit_agent.base.explain import summary
from circuit_agent.base.reconciler import Reconciler

log = logging.getLogger(__name__)
WORKERS = 6  # For a regional event. With no more nodesets than this, actions are taken one by one.

Outcome = tuple[Action, Problem | None]


class Executor:
    def __init__(self) -> None:
        self.outcomes: Counter[tuple[str, str]] = Counter()  # By verb.
        self.ran_out_of_time = False
        self._deadline = inf
        self._withheld: dict[str, set[str]] = {}  # By reconciler.

    def allow(self, seconds: float) -> None:
        """After this long each reconciler gets only its first action, and the next pass plans the rest again."""
        self._deadline, self.ran_out_of_time = time.monotonic() + seconds, False

    def withhold(
        self, by: Reconciler[Any], actions: Sequence[Action], decisions: Mapping[str, Decision]
    ) -> None:
        """Say what would be done, once for as long as it stays so."""
        for action in actions:
            if str(action) not in self._withheld.get(by.name, ()):
                log.info("would %s", _with_cause(action, decisions))
        self._withheld[by.name] = set(map(str, actions))

    def perform(
        self,
        by: Reconciler[Any],
        actions: Sequence[Action],
        decisions: Mapping[str, Decision],
        problems: list[str],
    ) -> Iterator[Action]:
        """Yields those that were done, and adds to `problems` for the rest."""
        for action, problem in self._outcomes(by, actions):
            self.outcomes[action.verb, "failed" if problem else "done"] += 1
            if problem:
                problems.append(f"could not {action}: {problem}")
            else:
                log.log(
                    logging.DEBUG if action.routine else logging.INFO, "%s", _with_cause(action, decisions)
                )
                yield action

    def _outcomes(self, by: Reconciler[Any], actions: Sequence[Action]) -> Iterator[Outcome]:
        halted: set[str] = set()

        def in_turn(some: Sequence[Action]) -> Iterator[Outcome]:
            for action in some:
                if action is not actions[0] and time.monotonic() > self._deadline:
                    self.ran_out_of_time = True
                elif action.nodeset not in halted:
                    try:
                        by.apply(action)
                    except Problem as problem:
                        if action.vital:
                            halted.add(action.nodeset)
                        yield action, problem
                    else:
                        yield action, None

        for independent, run in groupby(actions, lambda action: action.independent):
            some, by_nodeset = list(run), defaultdict(list)
            for action in some:
                by_nodeset[action.nodeset].append(action)
            if independent and len(by_nodeset) > WORKERS:
                with ThreadPoolExecutor(WORKERS) as pool:
                    for outcomes in pool.map(lambda its: list(in_turn(its)), by_nodeset.values()):
                        yield from outcomes
            else:
                yield from in_turn(some)


def _with_cause(action: Action, decisions: Mapping[str, Decision]) -> str:
    decision = decisions.get(action.nodeset)
    return f"{action} ({action.nodeset} is {summary(decision)})" if decision else str(action)
