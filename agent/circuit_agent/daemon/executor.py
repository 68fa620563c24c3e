"""Carrying out a plan's actions: one log line for each, with its cause."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from capacity_circuit.decision import Decision
from capacity_circuit.errors import Problem
from circuit_agent.base.actions import Action
from circuit_agent.base.explain import summary
from circuit_agent.base.reconciler import Reconciler

log = logging.getLogger(__name__)


class Executor:
    def __init__(self) -> None:
        self.outcomes: Counter[tuple[str, str]] = Counter()  # By verb.
        self._withheld: dict[str, set[str]] = {}  # By reconciler.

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
        halted = set()
        for action in actions:
            if action.nodeset in halted:
                continue
            try:
                by.apply(action)
            except Problem as problem:
                self.outcomes[action.verb, "failed"] += 1
                problems.append(f"could not {action}: {problem}")
                if action.vital:
                    halted.add(action.nodeset)
            else:
                self.outcomes[action.verb, "done"] += 1
                log.log(
                    logging.DEBUG if action.routine else logging.INFO, "%s", _with_cause(action, decisions)
                )
                yield action


def _with_cause(action: Action, decisions: Mapping[str, Decision]) -> str:
    decision = decisions.get(action.nodeset)
    return f"{action} ({action.nodeset} is {summary(decision)})" if decision else str(action)
