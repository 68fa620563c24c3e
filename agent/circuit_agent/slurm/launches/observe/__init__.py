"""Bringing the ledger up to date from a snapshot and the platform's log, and the evidence that follows.

Each step of a launch has a file, and they run in order: starts.py, slurms_word.py, registrations.py and stops.py.
"""

from capacity_circuit.model import Cause
from capacity_circuit.policy import AHEAD
from circuit_agent.base.reconciler import Observation
from circuit_agent.config import Budget
from circuit_agent.platforms.platform import Platform
from circuit_agent.slurm import exclusions
from circuit_agent.slurm.launches import accounting, budget, charges, strangers, trials
from circuit_agent.slurm.launches.observe import registrations, slurms_word, starts, stops
from circuit_agent.slurm.launches.observe.unhooked import HookWatch
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.reading import LaunchNews, Reading


class Observer:
    def __init__(self, ledger: Ledger, platform: Platform, budget: Budget | None = None) -> None:
        self.budget = budget
        self.ledger, self.platform, self.hook_watch = ledger, platform, HookWatch(ledger)
        self._read_at = 0.0  # After a restart every attempt is evidence again, which does no harm.

    def observe(self, reading: Reading) -> LaunchNews:
        ledger, now = self.ledger, reading.snapshot.time
        with ledger.lock:
            if ledger.summary.read_at > now + AHEAD:
                ledger.set_back(now)
                self._read_at = now
            news = self._follow(reading)
            excluded = tuple(
                exclusion.hostlist for exclusion in exclusions.in_place(reading.snapshot).values()
            )
            ledger.note(
                read_at=now, followed=tuple(nodeset.name for nodeset in reading.nodesets), excluded=excluded
            )
            ledger.forget_old(now)
            self._read_at = now
            return news

    def _follow(self, reading: Reading) -> LaunchNews:
        ledger, platform = self.ledger, self.platform
        ledger.private = reading.snapshot.settings.hides_usage
        strangers.notice_in_comments(ledger, reading.snapshot)
        hours = charges.add_hours(ledger, reading)
        starts.follow(ledger, reading)
        said = [*slurms_word.gather(ledger, reading, platform), *registrations.refusals(ledger, reading)]
        evidence = list(accounting.from_attempts(ledger, reading, self._read_at))
        for nodeset, event in said:
            evidence += slurms_word.take(nodeset, event, ledger, reading, platform, self.hook_watch)
        evidence += registrations.follow(ledger, reading, self.hook_watch)
        failures = [(nodeset, event) for nodeset, event in said if event.diagnosis.cause is not Cause.SUCCESS]
        failures += accounting.told_failures(ledger, reading, self._read_at)
        stops.follow(ledger, reading.snapshot)
        budget.price_the_unpriced(ledger, reading)
        budget.follow_jobs(ledger, reading.snapshot, self.budget)
        trials.follow(ledger, reading)
        saved = list(accounting.saved_jobs(ledger, reading))
        return LaunchNews(
            Observation(evidence, accounting.circumstances(ledger, reading), saved, hours), failures
        )
