"""When a node's timer is renewed. `power_up` on a booting node restarts ResumeTimeout, and runs the script again.

That is how a launch waits with no process, and how one whose script was killed is picked up. A node is renewed:

1. when there is something for a script to do, and none is running (unattended.py finds those);
2. when it waits for capacity, and a third of ResumeTimeout has gone, so that it outlasts an agent that is away;
3. when Google has not answered its attempt, and ResumeTimeout is near or its script has been killed;
4. all the while that it queues at Google, since the VM can come at any moment and then needs its time to boot;
5. together with any of those, if it waits and would soon be due itself, since each renewal runs the script.

It is also renewed before an attempt if its timer is old, or older than a redeploy.

A node whose VM boots is never renewed. Slurm ignores a VM that booted before its node's latest renewal, and the
Toolkit's sync may delete it.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from math import inf

from circuit_agent.slurm.launches.orders import QUEUES
from circuit_agent.slurm.ledger.launch import Launch, Stage, State

# In seconds.
RECALL_TAKES = 15  # If the script has not come by then, Slurm is asked again.
DEADLINE = 600  # An attempt that has had no answer for this long is left to ResumeTimeout.


def needs_new_call(launch: Launch, timeout: float, redeployed_at: float, now: float) -> bool:
    """Whether the node has to be renewed before its next attempt.

    Slow failures must not use up the time that the VM has to boot. And after a redeploy, only a new run of the
    script knows what to ask for.
    """
    return now - launch.timer > _fresh_for(timeout) or launch.timer < redeployed_at <= now


def last_moment_after(timeout: float) -> float:
    """Seconds after its renewal at which a node has to be renewed, whatever it waits for."""
    return timeout - min(timeout / 2, 120)


def _fresh_for(timeout: float) -> float:
    """Seconds after its renewal for which ResumeTimeout still leaves a VM time to boot."""
    return max(15, min(60, timeout / 5))


@dataclass(frozen=True)
class Timers:
    """Of one nodeset."""

    timeout: float  # Its ResumeTimeout.
    boot: float  # About the longest that its VMs have lately taken.
    has_script: Callable[[Launch, float], bool]
    now: float

    def due(
        self,
        launches: Mapping[str, Launch],
        for_script: Collection[str],
        parked: Collection[str],
        leaving: Collection[str],
    ) -> set[str]:
        """The nodes that are `leaving` have jobs that are being requeued. They are renewed only if that keeps failing."""
        due = {
            node
            for node, launch in launches.items()
            if launch.stage is not Stage.FAILED and self.now - launch.recalled >= RECALL_TAKES
            if node in for_script
            or (self._last_moment(launch) if node in leaving else self._running_out(launch))
        }
        due |= self._queued(launches)
        if due:
            due |= {node for node, launch in launches.items() if node in parked and self._soon_due(launch)}
        return due

    def _last_moment(self, launch: Launch) -> bool:
        return self.now >= launch.timer + last_moment_after(self.timeout)

    def _running_out(self, launch: Launch) -> bool:
        if launch.stage is Stage.WANTED and not launch.may_have_unheard_vm:
            return self.now - launch.timer >= self.timeout / 3
        if launch.state is not State.ASKED:
            return launch.stage is Stage.WANTED and self._last_moment(launch)
        # It may have a VM. So if its script has been killed, that VM first gets its time to register.
        patience = inf if self.has_script(launch, self.now) else 2 * self.boot + 30
        unanswered_for = self.now - launch.asked
        return unanswered_for < DEADLINE and (self._last_moment(launch) or unanswered_for > patience)

    def _queued(self, launches: Mapping[str, Launch]) -> set[str]:
        """All of them or none, so that one run of the script follows them all."""
        queued = {
            node: launch
            for node, launch in launches.items()
            if launch.queued and self.now - launch.asked < QUEUES + DEADLINE
        }
        stale = any(self._age(launch) > _fresh_for(self.timeout) for launch in queued.values())
        return set(queued) if stale else set()

    def _soon_due(self, launch: Launch) -> bool:
        return self._age(launch) > self.timeout / 6 and not launch.may_have_unheard_vm

    def _age(self, launch: Launch) -> float:
        return self.now - max(launch.timer, launch.recalled)
