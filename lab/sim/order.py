"""Promise 12, for the referee: capacity goes to jobs in Slurm's order."""

from collections.abc import Callable
from math import inf

from capacity_circuit.hostlist import expand
from circuit_agent.slurm.snapshot import Job
from lab.sim.compute import Compute
from lab.sim.fate import Broken
from lab.sim.slurm import RESUME_TIMEOUT, SimulatedSlurm
from lab.sim.toolkit import SYNC_EVERY

# In seconds.
LETS_GO_WITHIN = 45  # For a batch job whose nodes have no VM, and no request for one.
FINDS_WAITING_NODES_WITHIN = SYNC_EVERY + 10  # From the loss of the ledger.
BACK_IN_LINE_WITHIN = 20  # From the agent's requeue until the job is eligible again.


class Order:
    def __init__(self, slurm: SimulatedSlurm, compute: Compute, broken: Callable[[int, str], Broken]) -> None:
        self.slurm, self.compute, self.fate, self.broken = slurm, compute, compute.fate, broken
        self.undisturbed_since = inf  # Since when the agent has run, and Slurm and the hook have obeyed it.
        self._idle_since: dict[str, float] = {}  # By job.
        self._queued_at_google: set[str] = set()
        self._requeued: dict[
            str, tuple[float, int]
        ] = {}  # By job, when the agent last did so, and its restarts after.
        self._held_at: dict[str, float] = {}

    def disturbed(self) -> None:
        known = self.undisturbed_since if self.undisturbed_since < inf else 0
        self.undisturbed_since = max(known, self.fate.now)

    def clock_stepped(self) -> None:
        """Slurm's delay moves with it, and no longer looks like one."""
        self.undisturbed_since = inf
        self._requeued.clear()

    def script_killed(self) -> None:
        """It may have made a VM, which is given its time to register before the node is tried again."""
        self.undisturbed_since = max(self.undisturbed_since, self.fate.now + RESUME_TIMEOUT)

    def ledger_lost(self) -> None:
        """The agent finds the nodes that waited when the sync next lists the VMs."""
        self.undisturbed_since = max(self.undisturbed_since, self.fate.now + FINDS_WAITING_NODES_WITHIN)

    def _for(self, since: float) -> float:
        return self.fate.now - max(since, self.undisturbed_since)

    def step(self, never_launched: set[str]) -> None:
        """A job that keeps nodes which it cannot use is out of Slurm's order, and keeps them from other jobs."""
        asked = {node for launch in self.compute.under_way for node in launch.nodes}
        self._queued_at_google.update(
            job for launch in self.compute.under_way if launch.run_for for job in launch.jobs
        )
        self._idle_since = {
            job.id: self._idle_since.get(job.id, self.fate.now)
            for job in self.slurm.jobs.values()
            if job.booting and job.batch and job.id not in self._queued_at_google
            if expand(job.nodes).isdisjoint({*asked, *self.compute.vms, *never_launched})
        }
        for job, since in self._idle_since.items():
            if self._for(since) > LETS_GO_WITHIN:
                raise self.broken(
                    12, f"batch job {job} has held its nodes for {self.fate.now - since:.0f} s with no VM"
                )

    def requeued(self, job: Job) -> None:
        self._requeued[job.id] = self.fate.now, job.restarts + 1

    def held(self, job: str) -> None:
        self._held_at[job] = self.fate.now

    def requested(self, jobs: list[Job]) -> None:
        """Slurm takes no notice of a hold on a job that has its nodes, so the agent must not go on trying for it."""
        for job in jobs:
            if job.held and job.batch and self._for(self._held_at[job.id]) > LETS_GO_WITHIN:
                raise self.broken(12, f"a VM was asked for job {job.id}, which is held")

    def allocated(self, job: Job) -> None:
        """No job like it that has a higher priority may be waiting out a delay that the agent's requeue brought."""
        priorities = self.slurm.priorities
        for other in self.slurm.jobs.values():
            since, restarts = self._requeued.get(other.id, (0, -1))
            if not (
                other.queued and other.restarts == restarts and priorities[other.id] > priorities[job.id]
            ):
                continue
            delayed = not other.held and other.eligible > self.slurm.clock()
            if delayed and _alike(job, other) and self._for(since) > BACK_IN_LINE_WITHIN:
                raise self.broken(12, f"job {job.id} was given nodes ahead of job {other.id}")


def _alike(job: Job, other: Job) -> bool:
    """A job in a reservation that ignores exclusions keeps Slurm's delay, which is all that slows it."""
    same = (job.partitions, job.size) == (other.partitions, other.size)
    same &= (job.needs.wish, job.needs.account) == (other.needs.wish, other.needs.account)
    return same and not job.needs.reservations and not other.needs.reservations
