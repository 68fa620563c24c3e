"""One pass: read the scheduler, merge the evidence, decide, and let each reconciler close its gap."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import apsw
from pydantic import ValidationError

from capacity_circuit.errors import Problem
from capacity_circuit.history import Record, Tally, What
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import MAX_TEXT
from capacity_circuit.report import STOPPED, Report
from circuit_agent.base.actions import Action
from circuit_agent.base.boundary import boundary
from circuit_agent.base.reconciler import ALERT, SOON, Plan, Reconciler
from circuit_agent.base.scheduler import Scheduler
from circuit_agent.cloud import sharing
from circuit_agent.cloud.sharing import Link
from circuit_agent.config import Config
from circuit_agent.daemon import meters
from circuit_agent.daemon.circuits import Circuits
from circuit_agent.daemon.database import Database
from circuit_agent.daemon.executor import Executor
from circuit_agent.daemon.meters import Meters
from circuit_agent.notify.outbox import Outbox
from circuit_agent.platforms.toolkit.discovery import Discovery

log = logging.getLogger(__name__)
VERSION = version("capacity-circuit")
NOTIFYING = 3  # Seconds between passes while a message is being gathered or sent.
ACTING = 30  # Seconds of a pass in which commands are started, so that it outlasts no lease, and no watchdog.
HISTORY_SENT = 3600  # Seconds of history that a report carries, in case earlier ones were lost.


class Agent:
    def __init__(
        self,
        config: Config,
        scheduler: Scheduler[Any],
        database: Database,
        clock: Callable[[], float],
        link: Link | None = None,
    ) -> None:
        self.database, self.clock = database, clock
        self.executor, self.outbox = Executor(), Outbox(database)
        self.circuits = Circuits(config, database, link)
        self.configure(config, scheduler, link)
        self.config_problem, self.keeps_state = "", True  # A dry run does not.
        self.report = database.last_report(config.cluster) or Report(cluster=config.cluster, time=0)
        self.problems: list[str] = []
        self.saw_the_scheduler = False  # In the last pass.
        self.export: Callable[[], None] = lambda: None  # Called with each new report. It may raise Problem.

    def configure(self, config: Config, scheduler: Scheduler[Any], link: Link | None) -> None:
        self.config, self.scheduler, self.link = config, scheduler, link
        self.circuits.config, self.circuits.link = config, link
        self.discovery = Discovery(config, self.database)

    def run_pass(self) -> float:
        """Returns the seconds until the next pass is due."""
        logged, self.problems = self.problems, [self.config_problem] if self.config_problem else []
        plans: list[Plan | None] = [None]
        self.saw_the_scheduler = False
        with self._boundary("the pass"):
            plans = self._reconcile()
        self._publish(plans[0], self.clock())
        for text in self.problems:
            if text not in logged:
                log.warning("%s", text)
        if logged and not self.problems:
            log.info("working normally again")
        wake_times = [plan.again if plan else ALERT for plan in plans]
        wake_times += [NOTIFYING] if self.outbox.busy else []
        wake_times += [SOON] if self.executor.ran_out_of_time else []
        probes = [one.next_probe - self.clock() for one in self.circuits.decisions.values() if one.next_probe]
        return min(self.config.lease / 4, *wake_times, *(wait for wait in probes if wait > 0))

    def sign_off(self) -> None:
        """So that `status` does not call a stopped agent healthy."""
        self.problems = [STOPPED]
        self.outbox.finish()
        self._publish(None, self.clock())

    def has_news(self) -> bool:
        """Whether something has happened that is worth an early pass."""
        with boundary("looking for news", log.warning):
            return (
                self.scheduler.has_news()
                or self.discovery.has_news()
                or self.circuits.has_news(self.clock())
                or self.database.has_new_overrides()
                or self.database.has_statement()
            )
        return True

    def _reconcile(self) -> list[Plan | None]:
        """Each reconciler's plan, or None if it failed."""
        nodesets = self.discovery()
        self.problems += filter(None, [self.discovery.problem])
        with self._disk():
            self.database.take_statement(self.clock())
        reading = self.scheduler.read(nodesets, self.clock())
        self.saw_the_scheduler = True
        self.problems += filter(None, [self.scheduler.problem])
        plans: dict[Reconciler[Any], Plan | None] = dict.fromkeys(self.scheduler.reconcilers)
        up_to_date, seconds = [], list[Tally]()
        for reconciler in plans:
            with self._boundary(reconciler.name):
                if observation := reconciler.observe(reading):
                    self.circuits.add(observation, self.discovery.changed_at, self.clock())
                    seconds += [*observation.seconds, *meters.successes(observation)]
                    self.database.record(
                        meters.tally_records(observation.tallies, self.config.cluster, self.clock())
                    )
                up_to_date.append(reconciler)
        self.database.refresh()
        self.problems += self.database.unread_overrides
        self.circuits.decide(
            nodesets, self.clock(), {row.nodeset.name for row in self.report.rows if row.waiting}
        )
        self.executor.allow(min(ACTING, self.config.lease / 4))
        for reconciler in up_to_date:
            with self._boundary(reconciler.name):
                plans[reconciler] = self._run(reconciler, reading)
        self._meter([gauge for plan in plans.values() if plan for gauge in plan.gauges], seconds)
        return list(plans.values())

    def _meter(self, gauges: Sequence[Tally], seconds: Sequence[Tally]) -> None:
        mode = What.OBSERVING if self.config.observe_only else What.ACTING
        after, records = meters.advance(
            self.database.recall(Meters).with_more(seconds), gauges, mode, self.config.cluster, self.clock()
        )
        self.database.remember(after)
        self.database.record(records)

    def _run(self, reconciler: Reconciler[Any], reading: object) -> Plan:
        reconciler.prepare(reading, self.clock())
        now = self.clock()
        plan = reconciler.plan(reading, self.circuits.decisions, now)
        self.problems += plan.problems
        if plan.notes:
            self.database.remember(plan.notes)
        actions = plan.actions
        if self.config.observe_only:
            actions = [action for action in actions if action.undoes and self.keeps_state]
            withheld = [action for action in plan.actions if action not in actions]
            self.executor.withhold(reconciler, withheld, self.circuits.decisions)
        if plan.actions and not (actions and self._act(reconciler, reading, actions, now)):
            return replace(plan, again=max(plan.again, ALERT))  # Nothing changed, so there is no hurry.
        return plan

    def _act(self, by: Reconciler[Any], reading: object, actions: Sequence[Action], now: float) -> bool:
        """Returns whether anything was changed."""
        by.intend(reading, actions, now)
        for other in self.scheduler.reconcilers:
            if other is not by:
                with self._boundary(other.name):
                    other.intend(reading, actions, now)
        with self._disk():
            self.database.save(now)
        changed = False
        for action in self.executor.perform(by, actions, self.circuits.decisions, self.problems):
            changed = True
            if action.history:
                what, count = action.history
                key = CircuitKey.of_nodeset(self.config.cluster, action.nodeset)
                self.database.record([Record(self.clock(), key, what, count=count)])
        return changed

    def _publish(self, planned: Plan | None, now: float) -> None:
        """Make the report, for `status`, notifications, the metrics and the cloud. `planned` is failover's."""
        failover = planned or Plan(
            rows=self.report.rows, stranded=self.report.stranded, spending=self.report.spending
        )
        if self.link and self.link.problem:
            self.problems.append(self.link.problem)
        self.report = Report(
            cluster=self.config.cluster,
            time=now,
            version=VERSION,
            observe_only=self.config.observe_only,
            problem="; ".join(self.problems)[:MAX_TEXT],
            rows=failover.rows,
            stranded=failover.stranded[:500],
            spending=failover.spending,
        )
        if planned and self.keeps_state:
            with self._boundary("notifications"):
                for text in self.outbox.update(self.config.notify, self.report, now):
                    self._complain(text)
        try:
            self.export()
        except Problem as problem:
            self._complain(str(problem))
        history: list[Record] = []
        with self._disk():
            self.database.save(now, self.report)
            if self.keeps_state:
                self.database.drop_spent_overrides(now)
            history = self.database.store.history(now - HISTORY_SENT) if self.link else []
        if self.link:
            self.link.send(sharing.for_the_cloud(self.report, self.database.circuits, history))

    def _boundary(self, name: str) -> AbstractContextManager[None]:
        return boundary(name, self._complain)

    @contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            yield
        except (OSError, apsw.Error, ValidationError) as error:
            said = str(error).splitlines()[0]
            self._complain(f"cannot use {self.database.folder}, so evidence is kept in memory: {said}")

    def _complain(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)
            self.report = self.report.model_copy(update={"problem": "; ".join(self.problems)[:MAX_TEXT]})
