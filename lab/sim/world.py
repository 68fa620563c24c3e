"""One seed's world: some minutes of trouble, and then calm until all has settled."""

import logging
from collections import Counter
from contextlib import ExitStack
from typing import NamedTuple

from circuit_agent.slurm.ledger import machine
from lab.sim.cloud import Cloud
from lab.sim.cluster import Cluster
from lab.sim.compute import Compute
from lab.sim.fate import START, Fate
from lab.sim.host import Host
from lab.sim.scenario import TROUBLE, draw_scenario

STEP = 3  # Seconds
SETTLES_WITHIN = 2 * 3600
log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    jobs: int
    bounces: int
    waited: float  # Seconds, summed over the jobs.
    unused_vms: int  # Bought, and no job ran on them.


class Pair(NamedTuple):
    seed: int
    kind: str
    with_agent: Outcome
    alone: Outcome
    tally: Counter[str]  # Of what the agent met.


class World:
    def __init__(self, seed: int, *, with_agent: bool) -> None:
        self.fate, self.scenario = Fate(seed), draw_scenario(seed)
        machine.STRICT = True
        self.cleanup = ExitStack()
        self.compute, cloud = Compute(self.scenario, self.fate), Cloud(self.fate)
        self.clusters = [Cluster(one, self.compute, self.cleanup) for one in self.scenario.clusters]
        self.hosts = [Host(cluster, cloud) for cluster in self.clusters if with_agent]
        if not all(host.cut_off for host in self.hosts):
            self.compute.watchers.append(cloud.audit)

    def run(self) -> Outcome:
        with self.cleanup:
            for host in self.hosts:
                self.cleanup.callback(host.die)
            while unsettled := self._unsettled():
                if self.fate.now > START + SETTLES_WITHIN:
                    raise self.fate.broken(0, unsettled)
                self._step()
        return Outcome(
            sum(len(cluster.waits) for cluster in self.clusters),
            sum(cluster.referee.bounces for cluster in self.clusters),
            sum(sum(cluster.waits.values()) for cluster in self.clusters),
            sum(not vm.used for vm in self.compute.bought),
        )

    def _step(self) -> None:
        said = [len(cluster.slurm.log) for cluster in self.clusters]
        self.fate.advance(STEP)
        self.fate.hostile = self.fate.now < START + TROUBLE
        for cluster in self.clusters:
            if cluster.hook:
                cluster.hook.step()
            cluster.slurm.tick()
            cluster.referee.step()
            if self.fate.now > START + 2 * TROUBLE:  # The agent may have put a drain back.
                for node in cluster.slurm.nodes:
                    cluster.resume(node)
        for host in self.hosts:
            host.step()
        if log.isEnabledFor(logging.INFO):
            for cluster, start in zip(self.clusters, said, strict=True):
                for line in cluster.slurm.log[start:]:
                    log.info("%4.0f %s %s", self.fate.now - START, cluster.scenario.name, line.message)

    def _unsettled(self) -> str:
        parts: list[Cluster | Host] = [*self.clusters, *self.hosts]
        return next(filter(None, (part.unsettled() for part in parts)), "")


def simulate(seed: int) -> Pair:
    """Raises Broken, with the seed, if a promise is."""
    world = World(seed, with_agent=True)
    with_agent = world.run()
    log.info("--- The same seed, with Slurm alone")
    return Pair(seed, world.scenario.kind, with_agent, World(seed, with_agent=False).run(), +world.fate.tally)
