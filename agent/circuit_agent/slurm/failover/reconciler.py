"""Failover, as the pass sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from capacity_circuit.decision import Decision
from capacity_circuit.history import Tally, What
from circuit_agent.base.actions import Action
from circuit_agent.base.notes import Notes
from circuit_agent.base.reconciler import ALERT, QUIET, Observation, Plan, Reconciler
from circuit_agent.slurm import preemptions
from circuit_agent.slurm.failover import launches
from circuit_agent.slurm.failover.bounces import CLEAN_UP
from circuit_agent.slurm.failover.notes import FailoverNotes, intend
from circuit_agent.slurm.failover.plan import plan
from circuit_agent.slurm.failover.situation import Site, Situation
from circuit_agent.slurm.preemptions import Preemptions
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.script import as_script
from circuit_agent.slurm.snapshot import Nodes
from circuit_agent.slurm.vms import VMs


class Failover(Reconciler[Reading]):
    name = "failover"

    def __init__(
        self, notes: Notes, run: Callable[..., str], site: Site, claimed: Callable[[], Nodes]
    ) -> None:
        """`claimed` gives the nodes that a person has set aside, though their state may not show it."""
        super().__init__(notes, run)
        self.site, self.claimed = site, claimed
        self.watchful = False  # Whether a new job, or a node that has booted, is worth an early pass.
        self._last_failure = 0.0
        self._cornered: dict[str, list[str]] = {}
        self._requeue_delay = 0

    def patience(self, nodeset: str) -> tuple[list[str], dict[str, float]]:
        """Its jobs that have nowhere else to go, and until when Slurm alone would not have bounced others again."""
        bounces = self.notes.recall(FailoverNotes).bounces.items()
        spared = {
            job: one.times[nodeset] + self._requeue_delay for job, one in bounces if nodeset in one.times
        }
        return self._cornered.get(nodeset, []), spared

    def expects_bounces(self, now: float) -> bool:
        """Whether a launch has failed so lately that its jobs may still have to be moved."""
        return now - self._last_failure < CLEAN_UP

    def observe(self, reading: Reading) -> Observation:
        notes, observation = launches.observe(self.notes.recall(FailoverNotes), reading, self.site.platform)
        self.notes.remember(notes)
        self._last_failure = max(map(notes.last_failure, notes.failures), default=0)
        known, vms = self.notes.recall(Preemptions), self.notes.recall(VMs)
        known, preempted = preemptions.follow(known, reading, vms, self.site.platform)
        self.notes.remember(known)
        return replace(
            observation, tallies=[*observation.tallies, *(Tally(one, What.PREEMPTED) for one in preempted)]
        )

    def plan(self, reading: Reading, decisions: Mapping[str, Decision], now: float) -> Plan:
        snapshot, notes = reading.snapshot.claimed_too(self.claimed()), self.notes.recall(FailoverNotes)
        vms = self.notes.recall(VMs)
        situation = Situation(
            snapshot, notes, reading.nodesets, decisions, self.site, now, reading.alternatives, vms
        )
        planned = plan(situation)
        if (preempted := self.notes.recall(Preemptions)).recent:
            rows = [
                replace(
                    row,
                    preemptions=preempted.by_pool(
                        row.nodeset, *reading.alternatives.get(row.nodeset.name, ())
                    ),
                )
                for row in planned.rows
            ]
            planned = replace(planned, rows=rows)
        struggling = {
            one.nodeset
            for one in reading.records
            if not one.done and any(each.error for _, each in one.tries)
        }
        self._cornered = {
            one.name: situation.cornered(one) for one in reading.nodesets if one.name in struggling
        }
        self._requeue_delay = snapshot.settings.requeue_delay
        self.watchful = planned.again < QUIET or any(one.limited for one in decisions.values())
        return planned if reading.logs_followed else replace(planned, again=min(planned.again, ALERT))

    def intend(self, reading: Reading, actions: Sequence[Action], now: float) -> None:
        self.notes.remember(intend(self.notes.recall(FailoverNotes), actions, now))

    def apply_together(self, actions: Sequence[Action]) -> bool:
        if script := as_script(actions):
            self.run("scontrol", script=script)
        return bool(script)
