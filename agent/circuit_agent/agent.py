"""One pass: read the scheduler, merge the evidence, decide, and apply the difference."""

import logging
import sqlite3
import traceback
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version

from pydantic import ValidationError

from capacity_circuit.errors import Problem
from capacity_circuit.history import Record
from capacity_circuit.model import MAX_TEXT, Cause, Circuit, Evidence, Nodeset, nodeset_key
from capacity_circuit.policy import Decision, combined, failing
from capacity_circuit.report import MAX_RECORDS, Report, Row
from capacity_circuit.scope import counts
from circuit_agent.config import Config
from circuit_agent.explain import summary
from circuit_agent.scheduler import ALERT, Action, Plan, Scheduler
from circuit_agent.sharing import Link, Shared, absorb, decide_all
from circuit_agent.state import State
from circuit_agent.toolkit import Discovery

log = logging.getLogger(__name__)
VERSION = version("capacity-circuit")


def _where(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{error!r} at {frame.filename}:{frame.lineno}"


class Agent:
    def __init__(
        self,
        config: Config,
        scheduler: Scheduler,
        state: State,
        *,
        nodesets: Discovery,
        clock: Callable[[], float],
        link: Link | None = None,
    ) -> None:
        self.config, self.scheduler, self.state = config, scheduler, state
        self.nodesets, self.clock, self.link = nodesets, clock, link
        self.report = Report(cluster=config.cluster, time=0)
        self.done: Counter[tuple[str, str]] = Counter()  # Actions, by verb and outcome.
        self.problems: list[str] = []
        self._pulled: Shared | None = None
        self._decisions: dict[str, Decision] = {}
        self._withheld: set[tuple[str, str]] = set()

    def run_pass(self) -> float:
        """Returns the seconds until the next pass is due."""
        said, self.problems = self.problems, []
        try:
            nodesets = self.nodesets()
            self._gather(nodesets)
            now = self.clock()
            decisions = self._decide(nodesets, now)
            plan = self.scheduler.plan(decisions, now)
            self._withheld &= {(action.verb, action.subject) for action in plan.actions}
            self.problems += filter(None, [self.nodesets.problem, *plan.problems])
            if plan.actions and not self._act(plan.actions, decisions, now):
                plan = replace(plan, again=max(plan.again, ALERT))  # Nothing changed, so there is no hurry.
        except Exception as error:  # Even a bug: the next pass may not meet it, and leases need renewing.
            if isinstance(error, ModuleNotFoundError):
                raise  # Google's clients, which no later pass will have.
            self.problems.append(
                f"waiting: {error}" if isinstance(error, Problem) else f"a bug: {_where(error)}"
            )
            plan = Plan(rows=self.report.rows or self._bare_rows(), again=ALERT)
        self._report(plan, self.clock())
        for text in self.problems:
            if text not in said:
                log.warning("%s", text)
        if said and not self.problems:
            log.info("working normally again")
        due = [one.next_probe - self.clock() for one in self._decisions.values() if one.next_probe]
        return min(plan.again, self.config.lease / 4, *(wait for wait in due if wait > 0))

    def stirred(self) -> bool:
        news = self.link and self.link.shared is not self._pulled
        if news and self._absorb([row.nodeset for row in self.report.rows]):
            nodesets, now = [row.nodeset for row in self.report.rows], self.clock()
            shared = self.state.recall("cloud", Shared)
            if decide_all(self.config, nodesets, self.state.circuits, shared, now) != self._decisions:
                return True
        return self.scheduler.stirred() or self.state.changed_elsewhere()

    def _key(self, name: str) -> str:
        return nodeset_key(self.config.cluster, name)

    def _bare_rows(self) -> list[Row]:
        return [Row(nodeset, Decision()) for nodeset in self.config.nodesets.values()]

    def _absorb(self, nodesets: Sequence[Nodeset]) -> bool:
        self._pulled = self.link.shared if self.link else None
        if self._pulled:
            self.state.remember(
                "cloud", absorb(self.state.recall("cloud", Shared), self._pulled, self.config, nodesets)
            )
        return self._pulled is not None

    def _gather(self, nodesets: Sequence[Nodeset]) -> None:
        now = self.clock()
        for nodeset, event in self.scheduler.observe(nodesets, now):
            if counts(event.finding.cause, nodeset):
                evidence = event.evidence(self.config.cluster, now)
                if evidence.time <= self.clock() + 1:  # A line from the future would hold the circuit open.
                    self.state.add(self._key(nodeset.name), Circuit.of(evidence))
        self._guarded(self.state.refresh)
        self._absorb(nodesets)
        if self.config.cloud and self.config.cloud.shared_evidence:
            for nodeset in nodesets:
                self._note_answer(nodeset)

    def _note_answer(self, nodeset: Nodeset) -> None:
        """Record it when a pool's success answers our own stockout, so that the outage's history ends."""
        key, shared = self._key(nodeset.name), self.state.recall("cloud", Shared).circuits
        own = self.state.circuits.get(key, Circuit()) | shared.get(key, Circuit())
        if failing(own):
            whole = combined(own, [shared.get(pool, Circuit()) for pool in nodeset.pools.values()])
            if not failing(whole):
                time = whole.success.after(own.failure.last)[0]
                answer = Evidence(time, Cause.SUCCESS, source="its pool", cluster=self.config.cluster)
                self.state.add(key, Circuit.of(answer))

    def _decide(self, nodesets: Sequence[Nodeset], now: float) -> dict[str, Decision]:
        shared = self.state.recall("cloud", Shared) if self.link else Shared()
        decisions = decide_all(self.config, nodesets, self.state.circuits, shared, now)
        for name, decision in decisions.items():
            if decision.state is not self._decisions.get(name, Decision()).state:
                log.info("%s is %s", name, summary(decision))
        self._decisions = decisions
        return decisions

    def _act(self, actions: Sequence[Action], decisions: Mapping[str, Decision], now: float) -> bool:
        """Returns whether anything was changed."""

        def told(action: Action) -> str:
            why = (
                f" ({action.nodeset} is {summary(decisions[action.nodeset])})"
                if action.nodeset in decisions
                else ""
            )
            return f"{action.verb} {action.subject}{why}"

        if self.config.observe_only:
            for action in actions:
                if (action.verb, action.subject) not in self._withheld:
                    log.info("would %s", told(action))
                    self._withheld.add((action.verb, action.subject))
            return False
        self.scheduler.intend(actions, now)
        self._guarded(lambda: self.state.save(now))
        halted, changed = set(), False
        for action in (action for action in actions if action.nodeset not in halted):
            try:
                self.scheduler.apply(action)
            except Problem as problem:
                self.done[action.verb, "failed"] += 1
                self.problems.append(f"could not {action.verb} {action.subject}: {problem}")
                halted |= {action.nodeset} if action.vital else set()
            else:
                self.done[action.verb, "done"] += 1
                changed = True
                log.log(logging.DEBUG if action.verb == "renew" else logging.INFO, "%s", told(action))
                if action.moved or action.verb == "probe":
                    record = Record(self.clock(), self._key(action.nodeset), "probe")
                    self.state.record(
                        [replace(record, what="moved", count=action.moved) if action.moved else record]
                    )
        return changed

    def _report(self, plan: Plan, now: float) -> None:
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
        self._guarded(lambda: self.state.save(now, self.report))
        if self.link:
            own = {
                row.nodeset.name: self.state.circuits.get(self._key(row.nodeset.name)) for row in plan.rows
            }
            circuits = {name: circuit for name, circuit in own.items() if circuit}
            self.link.send(
                self.report.model_copy(update={"circuits": circuits, "records": self._recent(now)})
            )

    def _recent(self, now: float) -> list[Record]:
        """The history that the cloud cannot work out from the circuits."""
        found: list[Record] = []
        self._guarded(lambda: found.extend(self.state.store.history(now - 3600)))
        mine = [
            one
            for one in found
            if one.what != "outage" and one.key.startswith(self._key("")) and one.time <= now
        ]
        return mine[-MAX_RECORDS:]

    def _guarded(self, step: Callable[[], None]) -> None:
        try:
            step()
        except (sqlite3.Error, ValidationError) as error:
            problem = (
                f"cannot use {self.state.path}, so evidence is kept in memory: {str(error).splitlines()[0]}"
            )
            self.problems += [problem] if problem not in self.problems else []
