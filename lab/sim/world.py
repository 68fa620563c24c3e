"""Five hostile minutes for two or three clusters that share their pools, and then calm until all has settled."""

import heapq
import logging
import random
from collections import Counter
from collections.abc import Callable
from itertools import count

from capacity_circuit.classify import SUCCESS, classify
from capacity_circuit.events import Event
from capacity_circuit.model import AUDIT, Circuit, Nodeset
from capacity_circuit.scope import scope
from circuit_agent.cloud.sharing import CloudKnowledge
from lab.sim.cloud import Cloud
from lab.sim.cluster import Cluster
from lab.sim.promises import Broken

START, HOSTILE_FOR, SETTLES_WITHIN = 1_800_000_000, 300, 5 * 3600
STOCKOUT, QUOTA = "ZONE_RESOURCE_POOL_EXHAUSTED: none left reason=resource_availability", "QUOTA_EXCEEDED: no"
log = logging.getLogger(__name__)


class World:
    def __init__(self, seed: int) -> None:
        self.seed, self.draw = seed, random.Random(seed)
        self.now, self.hostile = float(START), True
        self.tally = Counter[str]()
        self.errors = {"a": STOCKOUT, "b": ""}  # What a launch meets, by nodeset.
        self.cloud = Cloud(self)
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()
        self.clusters = [Cluster(name, self) for name in "xyz"[: 2 + (seed % 5 == 0)]]

    def broken(self, promise: int, what: str) -> Broken:
        which = f"promise {promise}" if promise else "it did not settle, or met a bug"
        return Broken(f"seed {self.seed}, {self.now - START:.0f} s: {which}: {what}")

    def chance(self, probability: float, of: str) -> bool:
        happens = self.hostile and self.draw.random() < probability
        self.tally[of] += happens
        return happens

    def after(self, delay: float, event: Callable[[], None]) -> None:
        heapq.heappush(self._events, (self.now + delay, next(self._order), event))

    def launch(self, cluster: str, nodeset: Nodeset, nodes: list[str]) -> str:
        error = self.errors[nodeset.name]
        self.tally["launches failed" if error else "launches"] += 1
        event = Event(
            self.now, classify(error) if error else SUCCESS, AUDIT, tuple(nodes[:1]), nodeset.zones[0]
        )
        for key in scope(event, cluster, nodeset):
            self.cloud.publish(key, Circuit.of(event.evidence(cluster, self.now)))
        return error

    def step(self, seconds: float) -> None:
        self.now += seconds
        while self._events and self._events[0][0] <= self.now:
            heapq.heappop(self._events)[2]()
        for cluster in self.clusters:
            if not cluster.cut_off and (
                cluster.shared is None or cluster.shared.circuits is not self.cloud.circuits
            ):
                cluster.shared = CloudKnowledge(self.cloud.circuits)
            if self.draw.random() < seconds / 60:
                cluster.sync()
            said = len(cluster.slurm.log)
            cluster.step()
            for line in cluster.slurm.log[said:] if log.isEnabledFor(logging.INFO) else ():
                log.info("%4.0f %s", self.now - START, line.message)

    def disturb(self) -> None:
        for name in self.errors:
            if self.chance(0.04, "capacity changes"):
                self.errors[name] = "" if self.errors[name] else self.draw.choice([STOCKOUT] * 15 + [QUOTA])
        for cluster in self.clusters:
            if self.chance(0.08, "jobs"):
                cluster.submit(self.draw.choice(list(cluster.slurm.partitions)), self.draw.choice([1, 1, 2]))
            if self.chance(0.04, "drains"):
                cluster.drain(self.draw.choice(list(cluster.slurm.nodes)))
            if cluster.referee.drains and self.chance(0.04, "resumes"):
                cluster.resume(self.draw.choice(sorted(cluster.referee.drains)))
            if cluster.agent is None and self.draw.random() < (0.5 if self.seed % 4 else 0.01):
                cluster.start_agent()

    def settle(self) -> None:
        self.hostile, self.errors, deadline = False, dict.fromkeys(self.errors, ""), self.now + SETTLES_WITHIN
        for cluster in self.clusters:
            cluster.cut_off = False
            if cluster.agent is None:
                cluster.start_agent()
        began = self.now
        while unsettled := self._unsettled():
            if self.now > deadline:
                raise self.broken(0, unsettled)
            self.step(10 if self.now - began < 200 else 50)
            for cluster in self.clusters:
                for name, node in cluster.slurm.nodes.items():
                    if "drain" in node.flags or (node.down and node.reason.startswith("fault")):
                        cluster.resume(name)

    def _unsettled(self) -> str:
        for cluster in self.clusters:
            if jobs := [job.id for job in cluster.slurm.jobs.values() if job.state != "COMPLETED"]:
                return f"{cluster.name}: job {jobs[0]} has not completed"
            if nodes := [
                name for name, node in cluster.slurm.nodes.items() if node.down or "drain" in node.flags
            ]:
                return f"{nodes[0]} is out of service"
            if any("reservationname" not in " ".join(argv[2:4]) for argv in cluster.commands):
                return f"{cluster.name}: the agent is still making changes"
        return ""


def simulate(seed: int) -> Counter[str]:
    """Returns what happened, or raises Broken with the seed."""
    world = World(seed)
    for cluster in world.clusters:
        cluster.cut_off = world.chance(0.3, "clusters cut off")
        cluster.start_agent()
    while world.now < START + HOSTILE_FOR:
        world.disturb()
        world.step(world.draw.choice([1, 5, 10]))
    world.settle()
    return +world.tally
