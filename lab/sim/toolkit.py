"""Cluster Toolkit's resume, suspend and sync scripts, simulated. It has both generations."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from capacity_circuit.hostlist import fold
from capacity_circuit.loglines import Line
from capacity_circuit.model import Nodeset
from circuit_agent.base.commands import CommandFailed
from lab.sim.compute import VM, Compute, Launch
from lab.sim.fate import START
from lab.sim.scenario import ClusterScenario
from lab.sim.slurm import SimulatedSlurm

TOOLKIT, PREEMPTION = "toolkit", "preemption"
JOB_DELAY = 90  # The later generation's.
SYNC_EVERY = 60


class Toolkit:
    def __init__(
        self,
        scenario: ClusterScenario,
        nodesets: Mapping[str, Nodeset],
        slurm: SimulatedSlurm,
        compute: Compute,
    ) -> None:
        self.scenario, self.nodesets, self.slurm, self.compute = scenario, nodesets, slurm, compute
        self.fate = compute.fate
        self.log: list[Line] = []
        self.on_listing: Callable[[], None] = lambda: None
        slurm.on_resume, slurm.on_suspend = self.resume, self._suspend
        self.fate.after(scenario.first_sync, self._sync)

    def _update(self, *terms: str) -> None:
        with suppress(CommandFailed):
            self.slurm.scontrol(TOOLKIT, "update", *terms)

    def _suspend(self, node: str) -> None:
        self.on_listing()
        self.compute.delete(node)

    def resume(self, nodes: list[str]) -> None:
        for launch in self.launches(nodes):
            self.send(launch)

    def send(self, launch: Launch) -> None:
        # Google refuses a name that is taken, and the script does not tell Slurm.
        launch.nodes = [node for node in launch.nodes if node not in self.compute.vms]
        launch.least = min(launch.least, len(launch.nodes))
        if launch.nodes:
            self.compute.launch(launch, self._answer)

    def launches(self, nodes: list[str]) -> list[Launch]:
        """An exclusive job gets a launch of its own, which is all or nothing. Later, so does any job."""
        groups = defaultdict(list)
        for node in nodes:
            own = (self.scenario.exclusive or self.scenario.later_toolkit) and node not in self.slurm.recalled
            groups[node.split("-")[1], self.slurm.nodes[node].job * own].append(node)
        return [
            Launch(self.scenario, self.nodesets[name], some, len(some) if job else 1)
            for (name, job), some in groups.items()
        ]

    def boot(self, launch: Launch) -> None:
        useless = launch.nodeset.name == "a" and self.fate.now - START < self.scenario.silent_until
        register = self.slurm.refuse if useless else self.slurm.booted
        for node in () if useless and not self.scenario.refused else launch.created:
            self.fate.after(
                self.compute.scenario.boot_takes, partial(self._boot, node, self.compute.vms[node], register)
            )

    def _answer(self, launch: Launch) -> None:
        self.boot(launch)
        if launch.error:
            self.fail([node for node in launch.nodes if node not in launch.created], launch.error)
        else:
            self.say_created(launch.nodes)

    def say_created(self, nodes: list[str]) -> None:
        self._say(f"created {len(nodes)} instances: nodes={fold(nodes)}")

    def _say(self, message: str) -> None:
        self.log.append(Line(self.slurm.clock(), message))

    def _boot(self, node: str, vm: VM, register: Callable[[str], None]) -> None:
        # Slurm ignores a VM whose kernel started before its node was last powered up.
        kernel_started = self.slurm.clock() - 0.7 * self.compute.scenario.boot_takes
        if not (vm.stopping or vm.preempted) and (
            node not in self.slurm.recalled or self.slurm.nodes[node].since <= kernel_started
        ):
            register(node)

    def fail(self, nodes: list[str], error: str) -> None:
        jobs, hostlist = sorted({self.slurm.nodes[node].job for node in nodes} - {""}), fold(nodes)
        if not self.scenario.later_toolkit:
            for job in jobs:
                self.slurm.comment(job, f"GCP Error: {error}")
            self._say(f"Marking nodes {hostlist} as DOWN, reason: GCP Error: {error}")
            self._update(f"nodename={hostlist}", "state=down", f"reason=GCP Error: {error}")
            return
        self._say(f"Resetting nodes {hostlist} to power_down. Reason: GCP Error: {error}")
        self._update(f"nodename={hostlist}", "state=down", "reason=Force clear booting state")
        self._update(f"nodename={hostlist}", "state=power_down")
        for job in jobs:
            self.fate.after(3, partial(self._delay, job, error))

    def _delay(self, job: str, error: str) -> None:
        self._update(f"jobid={job}", f"starttime=now+{JOB_DELAY}")
        self.slurm.comment(
            job, f"GCP {'Quota Exceeded' if 'Quota' in error else 'Capacity Exhausted'}: {error}"
        )

    def _restart(self, node: str, vm: VM) -> None:
        self.slurm.scontrol(
            PREEMPTION, "update", f"nodename={node}", "state=down", "reason=Preempted instance"
        )
        vm.preempted = False

        def back() -> None:
            if self.compute.vms.get(node) is vm and not (vm.stopping or vm.preempted):
                self.slurm.nodes[node].down = False

        self.fate.after(self.compute.scenario.boot_takes, back)

    def _sync(self) -> None:
        self.fate.after(SYNC_EVERY, self._sync)
        self.on_listing()
        for name, node in self.slurm.nodes.items():
            if vm := self.compute.vms.get(name):
                if vm.preempted and not vm.stopping and not node.flags & {"powered_down", "powering_down"}:
                    self._restart(name, vm)
                elif "powered_down" in node.flags and not node.job and "power_up" not in node.flags:
                    self.compute.delete(name)
            elif "powering_up" in node.flags:
                continue
            elif "powering_down" in node.flags or (node.down and "powered_down" in node.flags):
                self._update(f"nodename={name}", "state=resume")
            elif "not_responding" in node.flags:
                self._update(f"nodename={name}", "state=power_down")
