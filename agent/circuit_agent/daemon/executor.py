"""Carrying out a plan's actions: one log line for each, with its cause."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from capacity_circuit.decision import Decision
from capacity_circuit.errors import Problem
from circuit_agent.base.explain import summary
from circuit_agent.base.scheduler import Action, Scheduler

log = logging.getLogger(__name__)


class Executor:
    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.outcomes: Counter[tuple[str, str]] = Counter()  # By verb.
        self._withheld: set[tuple[str, str]] = set()

    def withhold(self, actions: Sequence[Action], decisions: Mapping[str, Decision]) -> None:
        """Say what would be done, once for as long as it stays so."""
        for action in actions:
            if (action.verb, action.subject) not in self._withheld:
                log.info("would %s", _told(action, decisions))
        self._withheld = {(action.verb, action.subject) for action in actions}

    def perform(
        self, actions: Sequence[Action], decisions: Mapping[str, Decision], problems: list[str]
    ) -> Iterator[Action]:
        """Yields those that were done, and adds to `problems` for the rest."""
        halted = set()
        for action in actions:
            if action.nodeset in halted:
                continue
            try:
                self.scheduler.apply(action)
            except Problem as problem:
                self.outcomes[action.verb, "failed"] += 1
                problems.append(f"could not {action.verb} {action.subject}: {problem}")
                if action.vital:
                    halted.add(action.nodeset)
            else:
                self.outcomes[action.verb, "done"] += 1
                level = logging.DEBUG if action.verb == "renew" else logging.INFO
                log.log(level, "%s", _told(action, decisions))
                yield action


def _told(action: Action, decisions: Mapping[str, Decision]) -> str:
    decision = decisions.get(action.nodeset)
    cause = f" ({action.nodeset} is {summary(decision)})" if decision else ""
    return f"{action.verb} {action.subject}{cause}"
