"""Five hostile minutes for two or three clusters that share their pools, and then calm until all has settled."""

import logging
from collections import Counter

from circuit_agent.cloud.sharing import CloudKnowledge
from lab.sim.cloud import QUOTA, STOCKOUT, Cloud
from lab.sim.cluster import Cluster
from lab.sim.fate import START, Fate

HOSTILE_FOR, SETTLES_WITHIN = 300, 5 * 3600
log = logging.getLogger(__name__)


class World:
    def __init__(self, seed: int) -> None:
        self.fate = fate = Fate(seed)
        self.draw, self.chance, self.cloud = fate.draw, fate.chance, Cloud(fate)
        self.clusters = [Cluster(name, fate, self.cloud) for name in "xyz"[: 2 + (seed % 5 == 0)]]

    def step(self, seconds: float) -> None:
        self.fate.advance(seconds)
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
                log.info("%4.0f %s", self.fate.now - START, line.message)

    def disturb(self) -> None:
        for name in self.cloud.errors:
            if self.chance(0.04, "capacity changes"):
                self.cloud.errors[name] = (
                    "" if self.cloud.errors[name] else self.draw.choice([STOCKOUT] * 15 + [QUOTA])
                )
        for cluster in self.clusters:
            if self.chance(0.08, "jobs"):
                cluster.submit(self.draw.choice(list(cluster.slurm.partitions)), self.draw.choice([1, 1, 2]))
            if self.chance(0.04, "drains"):
                cluster.drain(self.draw.choice(list(cluster.slurm.nodes)))
            if cluster.referee.drains and self.chance(0.04, "resumes"):
                cluster.resume(self.draw.choice(sorted(cluster.referee.drains)))
            if cluster.agent is None and self.draw.random() < (0.5 if self.fate.seed % 4 else 0.01):
                cluster.start_agent()

    def settle(self) -> None:
        self.fate.hostile, self.cloud.errors, deadline = (
            False,
            dict.fromkeys(self.cloud.errors, ""),
            self.fate.now + SETTLES_WITHIN,
        )
        for cluster in self.clusters:
            cluster.cut_off = False
            if cluster.agent is None:
                cluster.start_agent()
        began = self.fate.now
        while unsettled := self._unsettled():
            if self.fate.now > deadline:
                raise self.fate.broken(0, unsettled)
            self.step(10 if self.fate.now - began < 200 else 50)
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
    while world.fate.now < START + HOSTILE_FOR:
        world.disturb()
        world.step(world.draw.choice([1, 5, 10]))
    world.settle()
    return +world.fate.tally
