"""All that the agent remembers of one job."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from circuit_agent.slurm.ledger.records import Denial
from circuit_agent.slurm.preemptions import Loss


class JobRecord(NamedTuple):
    denial: Denial | None = None  # If it could not get its nodes at once.
    losses: Sequence[Loss] = ()  # Runs that a preemption ended.
    due_on_demand: bool = False  # It has been preempted too often.

    @property
    def denied_since(self) -> float:
        """A job that is due an on-demand VM has been denied one since its first preemption."""
        times = [self.denial.since] if self.denial else []
        if self.due_on_demand:
            times += [loss.time for loss in self.losses]
        return min(times, default=inf)
