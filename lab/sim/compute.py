"""Compute Engine, simulated: zones with so much room, and a quota for each cluster."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from capacity_circuit.model import Nodeset
from lab.sim.fate import START, Fate
from lab.sim.scenario import PLENTY, TROUBLE, ClusterScenario, Scenario, on_demand

STOCKOUT = "ZONE_RESOURCE_POOL_EXHAUSTED: none left reason=resource_availability"
# These two come at once, and with no code.
REGION_OUT = "Region does not currently have sufficient capacity for the requested resources."
QUOTA = "Quota 'C2_CPUS' exceeded. Limit: 8.0 in region us-central1."


@dataclass
class VM:
    zone: str
    dearer: bool = False
    used: bool = False  # By a job.
    stopping: bool = False
    preempted: bool = False  # It is stopped, and has not been restarted.
    ends: float = 0  # By itself, if it is flex-start.
    created: float = 0

    @property
    def status(self) -> str:
        return "STOPPING" if self.stopping else "TERMINATED" if self.preempted else "RUNNING"


class Listed(NamedTuple):
    node: str
    zone: str
    status: str
    created: float
    dearer: bool


@dataclass(eq=False)
class Launch:
    cluster: ClusterScenario
    nodeset: Nodeset
    nodes: list[str]
    least: int
    dearer: bool = False
    hooked: bool = False
    jobs: Collection[str] = ()  # Of its nodes. One that has none adds an empty name.
    late_by: float = 0
    run_for: float = 0  # If it is for flex-start.
    unheard: Callable[[], bool] = lambda: False  # Whether its script has been killed, or has lost the agent.
    zone: str = ""
    error: str = ""
    created: tuple[str, ...] = ()
    on_end: list[Callable[[], None]] = field(default_factory=list)


class Compute:
    def __init__(self, scenario: Scenario, fate: Fate) -> None:
        self.scenario, self.fate = scenario, fate
        self.vms: dict[str, VM] = {}
        self.bought: list[VM] = []
        self.under_way: list[Launch] = []
        self.on_request: list[Callable[[Launch], None]] = []
        self.watchers: list[Callable[[Launch], None]] = []  # Told of each answer.

    def listing(self) -> list[Listed]:
        """Every VM, with those that have been asked for and not yet made."""
        coming = [
            Listed(
                node,
                launch.zone,
                "PENDING" if launch.run_for else "PROVISIONING",
                self.fate.now,
                launch.dearer,
            )
            for launch in self.under_way
            for node in launch.nodes
        ]
        return coming + [
            Listed(node, vm.zone, vm.status, vm.created, vm.dearer) for node, vm in self.vms.items()
        ]

    def launch(self, launch: Launch, answer: Callable[[Launch], None]) -> None:
        if launch.run_for:
            self._queue(launch, answer)
            return
        launch.zone = max(
            launch.nodeset.zones, key=lambda zone: min(self._room(zone, launch), len(launch.nodes))
        )
        doomed = self._room(launch.zone, launch) < launch.least
        if closed := self._closed_reservation(launch.zone, launch):
            launch.error = closed
        elif self._quota_left(launch) < launch.least:
            launch.error = QUOTA
        elif doomed and len(launch.nodeset.zones) > 1:
            launch.error = REGION_OUT
        takes = self.scenario.failure_takes if doomed else self.scenario.launch_takes
        self.under_way.append(launch)
        for watcher in self.on_request:
            watcher(launch)
        self.fate.after(
            launch.late_by + (1 if launch.error else takes),
            lambda: self._finish(launch, answer, doomed=doomed),
        )

    def _queue(self, launch: Launch, answer: Callable[[Launch], None]) -> None:
        """Google finds the VM in a while, or the request lapses."""
        launch.zone, draw = launch.nodeset.zones[0], self.fate.draw
        self.under_way.append(launch)
        for watcher in self.on_request:
            watcher(launch)
        lapses, wait = draw.random() < 0.2, draw.choice([5, 5, draw.uniform(5, 500)])
        self.fate.tally["flex-start requests"] += 1

        def end() -> None:
            if launch in self.under_way:
                self._finish(launch, answer, doomed=lapses)

        self.fate.after(wait, end)

    def _finish(self, launch: Launch, answer: Callable[[Launch], None], *, doomed: bool) -> None:
        self.under_way.remove(launch)
        room, quota = 0 if doomed else self._room(launch.zone, launch), self._quota_left(launch)
        taken = {node: self.vms[node].zone for node in launch.nodes if node in self.vms and launch.hooked}
        if launch.zone in taken.values():
            launch.error = launch.error or "RESOURCE_ALREADY_EXISTS: The resource already exists"
        if not launch.error:
            fit = launch.nodes[: min(room, quota)]
            launch.created = tuple(fit) if len(fit) >= launch.least else ()
            if len(launch.created) < len(launch.nodes):
                launch.error = STOCKOUT if room < quota else f"QUOTA_EXCEEDED: {QUOTA}"
        for node in launch.created:
            if node in taken:
                raise self.fate.broken(10, f"{node} has two VMs")
            self.vms[node] = VM(
                launch.zone,
                launch.dearer,
                ends=launch.run_for and self.fate.now + launch.run_for,
                created=self.fate.now,
            )
            self.bought.append(self.vms[node])
        for watcher in (*self.watchers, answer):
            watcher(launch)
        self._ended(launch)

    def _ended(self, launch: Launch) -> None:
        for listener in launch.on_end:
            self.fate.after(0, listener)

    def _room(self, zone: str, launch: Launch) -> int:
        if launch.run_for:
            return PLENTY
        if self._closed_reservation(zone, launch):
            return 0
        time, shortages = self.fate.now - START, self.scenario.shortages
        pool = on_demand(zone) if launch.dearer else zone
        room = min(
            (one.room for one in shortages if one.zone == pool and one.start <= time < one.end),
            default=PLENTY,
        )
        return max(0, room - sum((vm.zone, vm.dearer) == (zone, launch.dearer) for vm in self.vms.values()))

    def _closed_reservation(self, zone: str, launch: Launch) -> str:
        """The error is the hook's, or else the script's own. Neither asks Google."""
        booking, time = launch.cluster.booking, self.fate.now - START
        reserved = launch.nodeset.name == "a" and zone in self.scenario.zones["a"] and not launch.dearer
        if not (booking and reserved) or booking.begins <= time < booking.ends or time >= TROUBLE:
            return ""
        if not launch.hooked:
            return "Reservation is not active, nodes cannot be resumed"
        return f"RESERVATION_{'NOT_BEGUN' if time < booking.begins else 'ENDED'}: It gives no VMs"

    def _quota_left(self, launch: Launch) -> int:
        if self.fate.now > START + 3 * TROUBLE:
            return PLENTY  # Under Slurm alone, two jobs can hold half of a quota each for ever.
        return launch.cluster.quota - sum(node.startswith(launch.cluster.name) for node in self.vms)

    def delete(self, node: str) -> None:
        for launch in [one for one in self.under_way if one.run_for and node in one.nodes]:
            launch.error = STOCKOUT
            self.under_way.remove(launch)
            self._ended(launch)
        if (vm := self.vms.get(node)) and not vm.stopping:
            vm.stopping = True
            self.fate.after(self.scenario.deletion_takes, lambda: self._remove(node, vm))

    def _remove(self, node: str, vm: VM) -> None:
        if self.vms.get(node) is vm:
            del self.vms[node]
