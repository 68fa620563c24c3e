"""The eight promises, as one cluster's referee sees them."""

from collections.abc import Callable, Sequence

from capacity_circuit.hostlist import expand
from circuit_agent.slurm.snapshot import Job, Nodes
from lab.sim.fate import Broken
from lab.sim.slurm import SimulatedSlurm

AGENT, ADMIN = "agent", "admin"


class Referee:
    def __init__(self, slurm: SimulatedSlurm, lease: int, broken: Callable[[int, str], Broken]) -> None:
        self.slurm, self.lease, self.broken = slurm, lease, broken
        self.drains: dict[str, str] = {}  # What administrators have asked for, and nobody else has undone.
        self.unseen: set[str] = set()  # Drained since the agent's last read.
        self.owed: dict[str, int] = {}  # Drains that the agent undid unknowingly, and its whole passes since.
        self.renewed = 0.0
        self.wanted: dict[str, float] = {}  # By partition.
        self._raced: set[str] = set()
        slurm.on_kill, slurm.on_undrain = self._killed, self._undrained

    def _killed(self, job: Job, by: str) -> None:
        if by == AGENT and job.state == "RUNNING":
            raise self.broken(1, f"job {job.id} was killed")

    def _undrained(self, node: str, by: str) -> None:
        if by != AGENT or node not in self.drains:
            self.withdrawn(node)
        elif node in self._raced or node in self.unseen:
            self.owed[node] = 0
        else:
            raise self.broken(2, f"the drain of {node} was cleared")

    def drained(self, node: str, reason: str) -> None:
        self.drains[node] = reason
        self.unseen.add(node)
        if "power_down" in self.slurm.nodes[node].flags:
            self._raced.add(node)

    def withdrawn(self, node: str) -> None:
        self.drains.pop(node, None)
        self.owed.pop(node, None)
        self._raced.discard(node)

    def command(self, argv: Sequence[str]) -> None:
        """One of the agent's, just before it runs."""
        if argv[1] not in ("create", "update", "delete"):
            raise self.broken(3, f"it ran {' '.join(argv)}")
        values = {key: value for key, _, value in (term.partition("=") for term in argv)}
        if "reservationname" in values:
            self.renewed = self.slurm.clock()
        for node in expand(values.get("nodename", "")):
            self._raced |= {node} & self.unseen
            if node in self.drains and node not in self.unseen:
                if values.get("state") == "power_up":
                    raise self.broken(2, f"{node} was drained, and was powered up")
                if not values.get("reason", f'"{self.drains[node]}').startswith(f'"{self.drains[node]}'):
                    raise self.broken(2, f"the reason of {node} was hidden")
            homes = [name for name, nodes in self.slurm.partitions.items() if node in nodes]
            if values.get("state") == "power_up" and all(
                self.slurm.clock() - self.wanted.get(name, 0) > 330 for name in homes
            ):
                raise self.broken(8, f"{node} was launched with no job in sight")

    def passed(self, just_failed: Sequence[Nodes]) -> None:
        """After a whole pass. `just_failed` are nodesets whose failure the agent can see for itself."""
        reserved = frozenset().union(*(one.nodes for one in self.slurm.reservations.values()))
        for nodes in just_failed:
            if loose := [
                node
                for node in nodes - reserved
                if self.slurm.nodes[node].state == {"idle", "cloud", "powered_down"}
            ]:
                raise self.broken(7, f"{loose[0]} is not excluded, though its sibling has just failed")
        for node in list(self.owed):
            self.owed[node] += 1
            if "drain" in self.slurm.nodes[node].flags:
                del self.owed[node]
            elif self.owed[node] > 2:
                raise self.broken(2, f"the drain of {node} was lost in the race, and not put back")

    def step(self) -> None:
        now = self.slurm.clock()
        for job in self.slurm.jobs.values():
            waits = job.state == "PENDING" and 0 < job.eligible <= now
            if waits or job.state in ("CONFIGURING", "RUNNING"):
                self.wanted[job.partitions] = now
        if self.slurm.reservations and now - self.renewed > self.lease + 60:
            raise self.broken(4, "an exclusion has outlived its lease")
