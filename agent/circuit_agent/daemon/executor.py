"""Carrying out a plan's actions: one log line for each, with its cause."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from math import inf
from typing import Any

from capacity_circuit.decision import Decision
from capacity_circuit.errors import Problem
from circuit_agent.base.actions import Action
from circuit_agent.base.explain import summary
from circuit_agent.base.reconciler import Reconciler

log = logging.getLogger(__name__)
FEW = 6  # With no more nodesets than this, actions are taken one by one.

Outcome = tuple[Action, Problem | None]


class Executor:
    def __init__(self) -> None:
        self.outcomes: Counter[tuple[str, str]] = Counter()  # By verb.
        self.ran_out_of_time = False
        self._deadline = inf
        self._withheld: dict[str, set[str]] = {}  # By reconciler.

    def allow(self, seconds: float) -> None:
        """After this long a reconciler gets only its first action and the urgent ones. The next pass plans the rest."""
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
        for batch, run in groupby(actions, lambda action: action.batch):
            some = [action for action in run if action.nodeset not in halted]
            many = batch and len({action.nodeset for action in some}) > FEW
            together = self._together(by, some) if many and self._has_time(some[0], actions) else []
            in_turn = (
                _one(by, action)
                for action in some
                if action.nodeset not in halted and self._has_time(action, actions)
            )
            for action, problem in together or in_turn:
                if problem and action.vital:
                    halted.add(action.nodeset)
                yield action, problem

    def _has_time(self, action: Action, actions: Sequence[Action]) -> bool:
        late = action is not actions[0] and not action.urgent and time.monotonic() > self._deadline
        self.ran_out_of_time |= late
        return not late

    @staticmethod
    def _together(by: Reconciler[Any], actions: Sequence[Action]) -> list[Outcome]:
        """If one fails all count as failed, and the next pass plans again whichever were not done."""
        try:
            return [(action, None) for action in actions] if by.apply_together(actions) else []
        except Problem as problem:
            return [(action, problem) for action in actions]


def _one(by: Reconciler[Any], action: Action) -> Outcome:
    try:
        by.apply(action)
    except Problem as problem:
        return action, problem
    return action, None


def _with_cause(action: Action, decisions: Mapping[str, Decision]) -> str:
    decision = decisions.get(action.nodeset)
    return f"{action} ({action.nodeset} is {summary(decision)})" if decision else str(action)
