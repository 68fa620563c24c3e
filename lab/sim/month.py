"""Weeks of one cluster's ordinary life, with the real agent and no fault but stockouts. It is for the report."""

import random
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from math import inf
from typing import NamedTuple
from unittest.mock import patch

from circuit_agent.history_page.history import History
from circuit_agent.history_page.sources import from_store
from lab.sim.cloud import Cloud
from lab.sim.cluster import Cluster
from lab.sim.compute import Compute
from lab.sim.fate import START, Fate
from lab.sim.host import Host
from lab.sim.scenario import OTHER_ZONE, Arrival, Scenario, Shortage, calm_cluster

DAY, STEP = 86400, 3
HOME = "us-central1-a"
JOB_EVERY = 2400  # Seconds, on average.


class Life(NamedTuple):
    history: History
    waited: float  # Seconds, from each job's arrival to its start, as the cluster saw it.


def _arrivals(days: int, draw: random.Random) -> Iterator[Arrival]:
    time = 0.0
    while (time := time + draw.expovariate(1 / JOB_EVERY)) < days * DAY:
        yield Arrival(
            time,
            draw.choice(["only-a", "only-b"]),
            1,
            draw.uniform(20, 100),
            "",
            sort=draw.choice(["batch", "batch", "srun"]),
            patience=days * DAY,
        )


def _shortages(days: int, draw: random.Random) -> Iterator[Shortage]:
    """Nodeset a's zone is out for hours every other day. Nodeset b's is out briefly, on the days between."""
    for day in range(days):
        start = day * DAY + draw.uniform(0, DAY / 2)
        zone, hours = (OTHER_ZONE, draw.uniform(0.5, 1)) if day % 2 else (HOME, draw.uniform(2, 4))
        yield Shortage(zone, start, start + hours * 3600, 0)


def live(
    seed: int, days: int, *, trouble: bool = True, other_zone: bool = False, observe_only: bool = False
) -> Life:
    """With `other_zone`, nodeset a may use nodeset b's."""
    fate, draw = Fate(seed), random.Random(seed)
    fate.hostile = False
    ours = replace(calm_cluster("hpc"), arrivals=list(_arrivals(days, draw)))
    if other_zone:
        ours = replace(ours, alternatives=[{"zones": [OTHER_ZONE]}])
    shortages = list(_shortages(days, draw)) if trouble else []
    scenario = Scenario("a month", {"a": [HOME], "b": [OTHER_ZONE]}, shortages, 10, 10, 40, 30, [ours])
    with ExitStack() as cleanup:
        cluster = Cluster(ours, Compute(scenario, fate), cleanup)
        cluster.config = cluster.config.model_copy(update={"observe_only": observe_only})
        host = Host(cluster, Cloud(fate))
        cleanup.callback(host.die)
        if observe_only and cluster.hook:
            cluster.hook.dispatcher, cluster.referee.acting = None, False
            cleanup.enter_context(patch.object(cluster.referee, "passed"))  # It would expect exclusions.
        while fate.now < START + days * DAY:
            _step(cluster, host)
        assert host.agent
        store = host.store
        history = from_store("hpc", store.history(0), store.circuits(), [host.agent.report], START, fate.now)
    return Life(history, sum(cluster.waits.values()))


def _step(cluster: Cluster, host: Host) -> None:
    """An idle cluster is looked at only as often as the agent has to report."""
    busy = any(job.state != "COMPLETED" for job in cluster.slurm.jobs.values())
    next_job = next(
        (arrival.time for arrival in cluster.scenario.arrivals if START + arrival.time > cluster.fate.now),
        inf,
    )
    cluster.fate.advance(STEP if busy else max(STEP, min(150, START + next_job - cluster.fate.now)))
    if cluster.hook:
        cluster.hook.step()
    cluster.slurm.tick()
    cluster.referee.step()
    host.step()
