"""When a node's timer is renewed. `power_up` on a booting node restarts ResumeTimeout, and runs the script again.

That is how a launch waits with no process, and how one whose script was killed is picked up. A node is renewed:

1. when there is something for a script to do, and none is running (unattended.py finds those);
2. when it waits for capacity, and ResumeTimeout is near;
3. when Google has not answered its attempt, and ResumeTimeout is near or its script has been killed;
4. all the while that it queues at Google, since the VM can come at any moment and then needs its time to boot;
5. together with any of those, if it waits and would soon be due itself, since each renewal runs the script.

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


def too_late_to_launch(launch: Launch, timeout: float, now: float) -> bool:
    """Slow failures must not use up the time that the VM has to boot, so then the timer is renewed first."""
    return now - launch.timer > _fresh_for(timeout)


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
        self, launches: Mapping[str, Launch], for_script: Collection[str], parked: Collection[str]
    ) -> set[str]:
        due = {
            node
            for node, launch in launches.items()
            if launch.stage is not Stage.FAILED and self.now - launch.recalled >= RECALL_TAKES
            if node in for_script or self._running_out(launch)
        }
        due |= self._queued(launches)
        if due:
            due |= {node for node, launch in launches.items() if node in parked and self._soon_due(launch)}
        return due

    def _running_out(self, launch: Launch) -> bool:
        last_moment = self.now >= launch.timer + self.timeout - min(self.timeout / 2, 30)
        if launch.state is not State.ASKED:
            return launch.stage is Stage.WANTED and last_moment
        # It may have a VM. So if its script has been killed, that VM first gets its time to register.
        patience = inf if self.has_script(launch, self.now) else 2 * self.boot + 30
        unanswered_for = self.now - launch.asked
        return unanswered_for < DEADLINE and (last_moment or unanswered_for > patience)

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
        return self._age(launch) > self.timeout / 3 and not launch.may_have_unheard_vm

    def _age(self, launch: Launch) -> float:
        return self.now - max(launch.timer, launch.recalled)
