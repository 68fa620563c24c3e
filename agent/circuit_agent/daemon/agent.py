"""One pass: read the scheduler, merge the evidence, decide, and apply the difference."""

import logging
import sqlite3
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version

from pydantic import ValidationError

from capacity_circuit.decision import Decision
from capacity_circuit.errors import Problem
from capacity_circuit.history import Record, What
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import MAX_TEXT, Circuit, Nodeset
from capacity_circuit.report import STOPPED, Report
from capacity_circuit.scope import counts
from capacity_circuit.transitions import transitions
from circuit_agent.base.explain import summary
from circuit_agent.base.scheduler import ALERT, Action, Plan, Scheduler
from circuit_agent.cloud import sharing
from circuit_agent.cloud.sharing import CloudKnowledge, Link
from circuit_agent.config import Config
from circuit_agent.daemon.database import Database
from circuit_agent.daemon.executor import Executor
from circuit_agent.platforms.toolkit.discovery import Discovery

log = logging.getLogger(__name__)
VERSION = version("capacity-circuit")


class Agent:
    def __init__(
        self,
        config: Config,
        scheduler: Scheduler,
        database: Database,
        clock: Callable[[], float],
        link: Link | None = None,
    ) -> None:
        self.config, self.scheduler, self.database, self.clock, self.link = (
            config,
            scheduler,
            database,
            clock,
            link,
        )
        self.discovery, self.executor = Discovery(config, database), Executor(scheduler)
        self.report = database.last_report(config.cluster) or Report(cluster=config.cluster, time=0)
        self.problems: list[str] = []
        self.export: Callable[[], None] = lambda: None  # Called with each new report. It may raise Problem.
        self._nodesets: Sequence[Nodeset] = ()
        self._decisions: dict[str, Decision] = {}
        self._pulled: CloudKnowledge | None = None

    def run_pass(self) -> float:
        """Returns the seconds until the next pass is due."""
        said, self.problems = self.problems, []
        try:
            plan = self._reconcile()
        except ModuleNotFoundError:
            raise  # Google's clients, which no later pass will have.
        except Exception as error:  # Even a bug: the next pass may not meet it, and leases need renewing.
            self.problems.append(_described(error))
            plan = Plan(rows=self.report.rows, again=ALERT)
        self._tell(plan, self.clock())
        for text in self.problems:
            if text not in said:
                log.warning("%s", text)
        if said and not self.problems:
            log.info("working normally again")
        probes = [one.next_probe - self.clock() for one in self._decisions.values() if one.next_probe]
        return min(plan.again, self.config.lease / 4, *(wait for wait in probes if wait > 0))

    def sign_off(self) -> None:
        """So that `status` does not call a stopped agent healthy."""
        self.problems = [STOPPED]
        self._tell(Plan(rows=self.report.rows), self.clock())

    def has_news(self) -> bool:
        """Whether something has happened that is worth an early pass."""
        if self._absorb() and self._decide(self.clock()) != self._decisions:
            return True
        return self.scheduler.has_news() or self.database.changed_elsewhere()

    def _reconcile(self) -> Plan:
        self._nodesets = self.discovery()
        self._gather(self.clock())
        now = self.clock()
        before, self._decisions = self._decisions, self._decide(now)
        for name, decision in self._decisions.items():
            key = CircuitKey.of_nodeset(self.config.cluster, name)
            for transition in transitions(key, before.get(name, Decision()), decision, now):
                log.info("%s is %s", name, summary(transition.after))
        plan = self.scheduler.plan(self._decisions, now)
        self.problems += filter(None, [self.discovery.problem, *plan.problems])
        if self.config.observe_only:
            self.executor.withhold(plan.actions, self._decisions)
        if plan.actions and (self.config.observe_only or not self._act(plan.actions, now)):
            return replace(plan, again=max(plan.again, ALERT))  # Nothing changed, so there is no hurry.
        return plan

    def _gather(self, now: float) -> None:
        cluster = self.config.cluster
        for nodeset, event in self.scheduler.observe(self._nodesets, now):
            # A line from the future would hold the circuit open.
            if counts(event.diagnosis.cause, nodeset) and (event.time or now) <= self.clock() + 1:
                self.database.add(
                    CircuitKey.of_nodeset(cluster, nodeset.name), Circuit.of(event.evidence(cluster, now))
                )
        with self._disk():
            self.database.refresh()
        self._pulled = None  # The nodesets may have changed.
        self._absorb()
        for key, answer in sharing.answers(self.config, self._nodesets, self.database.circuits, self._shared):
            self.database.add(key, answer)

    @property
    def _shared(self) -> CloudKnowledge:
        return self.database.recall("cloud", CloudKnowledge) if self.link else CloudKnowledge()

    def _absorb(self) -> bool:
        """Take in what the link has pulled. Returns whether there was anything new."""
        pulled = self.link.shared if self.link else None
        if pulled is None or pulled is self._pulled or not self._nodesets:
            return False
        self._pulled = pulled
        self.database.remember("cloud", sharing.absorb(self._shared, pulled, self.config, self._nodesets))
        return True

    def _decide(self, now: float) -> dict[str, Decision]:
        return sharing.decide_all(self.config, self._nodesets, self.database.circuits, self._shared, now)

    def _act(self, actions: Sequence[Action], now: float) -> bool:
        """Returns whether anything was changed."""
        self.scheduler.intend(actions, now)
        with self._disk():
            self.database.save(now)
        changed = False
        for action in self.executor.perform(actions, self._decisions, self.problems):
            changed, key = True, CircuitKey.of_nodeset(self.config.cluster, action.nodeset)
            if action.moved:
                self.database.record([Record(self.clock(), key, What.MOVED, count=action.moved)])
            elif action.verb == "probe":
                self.database.record([Record(self.clock(), key, What.PROBE)])
        return changed

    def _tell(self, plan: Plan, now: float) -> None:
        if self.link and self.link.problem:
            self.problems.append(self.link.problem)
        self.report = Report(
            cluster=self.config.cluster,
            time=now,
            version=VERSION,
            observe_only=self.config.observe_only,
            problem="; ".join(self.problems)[:MAX_TEXT],
            rows=plan.rows,
            stranded=plan.stranded[:500],
        )
        try:
            self.export()
        except Problem as problem:
            self._complain(str(problem))
        history: list[Record] = []
        with self._disk():
            self.database.save(now, self.report)
            history = self.database.store.history(now - 3600) if self.link else []
        if self.link:
            self.link.send(sharing.for_the_cloud(self.report, self.database.circuits, history))

    @contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, ValidationError) as error:
            said = str(error).splitlines()[0]
            self._complain(f"cannot use {self.database.path}, so evidence is kept in memory: {said}")

    def _complain(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)
            self.report = self.report.model_copy(update={"problem": "; ".join(self.problems)[:MAX_TEXT]})


def _described(error: Exception) -> str:
    if isinstance(error, Problem):
        return f"{error}; waiting for the next pass"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"a bug: {error!r} at {frame.filename}:{frame.lineno}"
