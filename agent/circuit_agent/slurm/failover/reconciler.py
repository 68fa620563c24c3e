"""Failover, as the pass sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from capacity_circuit.decision import Decision
from circuit_agent.base.actions import Action
from circuit_agent.base.notes import Notes
from circuit_agent.base.reconciler import ALERT, QUIET, Observation, Plan, Reconciler
from circuit_agent.slurm import restrictions
from circuit_agent.slurm.failover import failures
from circuit_agent.slurm.failover.bounces import CLEAN_UP, coming_back
from circuit_agent.slurm.failover.notes import REQUEUED, FailoverNotes, intend
from circuit_agent.slurm.failover.plan import plan
from circuit_agent.slurm.failover.situation import Site, Situation
from circuit_agent.slurm.launches.picture import PictureOf
from circuit_agent.slurm.ledger import Ledger, events
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.restrictions import Restrictions
from circuit_agent.slurm.script import as_script
from circuit_agent.slurm.snapshot import Snapshot


class Failover(Reconciler[Reading]):
    name = "failover"

    def __init__(
        self, notes: Notes, run: Callable[..., str], site: Site, ledger: Ledger, picture: PictureOf
    ) -> None:
        super().__init__(notes, run)
        self.site, self.ledger, self.picture = site, ledger, picture
        self.watchful = False  # Whether a new job, or a node that has booted, is worth an early pass.
        self._last_failure = 0.0

    def expects_bounces(self, now: float) -> bool:
        """Whether a launch has failed so lately that its jobs may still have to be moved."""
        return now - self._last_failure < CLEAN_UP

    def coming_back(self, snapshot: Snapshot) -> set[str]:
        return coming_back(snapshot, self.notes.recall(FailoverNotes), self.site.platform)

    def observe(self, reading: Reading) -> Observation:
        before = self.notes.recall(FailoverNotes)
        notes, observation, victims, left_behind = failures.observe(before, reading, self.site.platform)
        self.notes.remember(notes)
        self.notes.remember(restrictions.still_needed(self.notes.recall(Restrictions), reading.snapshot))
        self._last_failure = max(map(notes.last_failure, notes.failures), default=0)
        with self.ledger.lock:
            for ledger in (self.ledger, reading.ledger):
                ledger.advance(left_behind, events.Spared(True), reading.snapshot.time)
                for job, nodeset, failure, _ in victims:
                    if job.queued:
                        ledger.deny(job.id, nodeset.name, job.submitted, bounced=failure.source != REQUEUED)
        return observation

    def plan(self, reading: Reading, decisions: Mapping[str, Decision], now: float) -> Plan:
        planned = plan(
            Situation(self.picture(reading, decisions, now), self.notes.recall(FailoverNotes), self.site)
        )
        self.watchful = planned.again < QUIET or any(decision.limited for decision in decisions.values())
        return planned if reading.logs_followed else replace(planned, again=min(planned.again, ALERT))

    def intend(self, reading: Reading, actions: Sequence[Action], now: float) -> None:
        notes = intend(self.notes.recall(FailoverNotes), actions, now)
        self.notes.remember(notes)
        self._last_failure = max(map(notes.last_failure, notes.failures), default=0)
        self.notes.remember(
            restrictions.intend(self.notes.recall(Restrictions), actions, reading.snapshot, now)
        )

    def apply_together(self, actions: Sequence[Action]) -> bool:
        if script := as_script(actions):
            self.run("scontrol", script=script)
        return bool(script)
