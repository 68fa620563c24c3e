"""A regional event, a fleet, and a long history."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import patch

from google.cloud.firestore_v1 import DocumentSnapshot

from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Cause, Circuit, Evidence, Nodeset
from capacity_circuit.policy import decide
from capacity_circuit.tracks import failing
from circuit_agent.cloud.link import CloudLink
from circuit_agent.config import Cloud
from circuit_agent.platforms import PLATFORMS
from circuit_agent.slurm.failover.notes import FailoverNotes
from circuit_agent.slurm.failover.plan import plan
from circuit_agent.slurm.failover.situation import Site, Situation
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.snapshot import Group, Job, Snapshot, union
from lab import shapes
from lab.bench.measure import medians, require, table
from lab.cloud import Deployment, Emulators
from lab.compute import Compute
from lab.fleet import in_an_outage
from lab.layout import Layout
from lab.product import Product
from lab.slurm import Cluster
from lab.wait import until

NODESETS, JOBS = 500, 40_000
FAILURE = "ERROR: Marking nodes hpc-{}-0 as DOWN, reason: GCP Error: ZONE_RESOURCE_POOL_EXHAUSTED: No room."
OUTSIDE, ZONE = 100, "us-central1-a"  # Other people's VMs that fail with them.
Figure = tuple[str, str]


def _event(emulators: Emulators) -> Iterator[Figure]:
    layout = Layout(sizes={f"a{n}": 20 for n in range(NODESETS)}, partitions={"main": "ALL"}, sync_every=None)
    with (
        Compute() as compute,
        Deployment(emulators, compute, {"hpc": layout.project}) as cloud,
        Cluster(layout, compute) as cluster,
    ):
        product = Product(cluster.box, cluster.config(cloud.config("hpc")), cloud.env)
        with product.agent() as agent, ThreadPoolExecutor(1) as sink:
            until(lambda: cloud.logged("heartbeat"), "the registration")
            time.sleep(10)
            lines = [
                f"{time.strftime('%F %T', time.gmtime())},000 {FAILURE.format(name)}\n"
                for name in layout.sizes
            ]
            error = shapes.error("stockout", ZONE)
            outside = [compute.finish(layout.project, ZONE, f"gke-{n}-x", error) for n in range(OUTSIDE)]
            began = time.time()
            (cluster.dir / "log/resume.log").write_text("".join(lines))
            published = sink.map(cloud.publish, outside)
            until(lambda: agent.output().count(" exclude ") >= NODESETS, "the exclusions", 300, every=0.2)
            yield f"{NODESETS} nodesets fail at once: all excluded", f"{time.time() - began:.1f} s"
            list(published)
            until(lambda: len(cloud.logged("transition")) >= NODESETS, "the functions", 300, every=0.5)
            took = time.time() - began
            out = sum(failing(one) for key, one in cloud.store.circuits().items() if key.kind == "nodeset")
            require(out == NODESETS, f"only {out} of {NODESETS} circuits are out in Firestore")
            yield (
                "Nodes reserved, and circuits out in Firestore",
                f"{len(cluster.reserved()):,}, and {out} after {took:.0f} s",
            )


def _plan(number: int, jobs: list[Job], now: float) -> None:
    nodesets = [Nodeset(name=f"n{n}", nodes=f"hpc-n{n}-[1-{10_000 // number}]") for n in range(number)]
    nodes, decision = (
        union(one.names for one in nodesets),
        decide(Circuit.of(Evidence(now - 1, Cause.STOCKOUT)), now),
    )
    snapshot = Snapshot(
        now, [Group(nodes, frozenset({"idle", "cloud", "powered_down"}))], {"main": nodes}, jobs
    )
    decisions = {one.name: decision for one in nodesets}
    planned = plan(
        Situation(
            Picture(snapshot, nodesets, {}, decisions, decided_at=now),
            FailoverNotes(),
            Site(PLATFORMS["cluster-toolkit"]),
        )
    )
    excluded = {action.nodeset for action in planned.actions if action.verb == "exclude"}
    require(len(excluded) == number, f"the plan excludes {len(excluded)} of {number} nodesets")


def _plans() -> Iterator[Figure]:
    now = time.time()
    jobs = [
        Job(str(n), "PENDING", "main", submitted=now - 99, eligible=now - 99, reason="Priority")
        for n in range(JOBS)
    ]
    few, many = medians(*(partial(_plan, number, jobs, now) for number in (5, NODESETS)))
    yield (
        f"A plan for {JOBS:,} jobs and 10,000 nodes, in 5 nodesets and in {NODESETS}",
        f"{few * 1000:.0f} ms and {many * 1000:.0f} ms",
    )


def _reads(emulators: Emulators) -> Iterator[Figure]:
    with Compute() as compute, Deployment(emulators, compute, {"c0": "lab-project"}) as cloud:
        now, read = time.time(), []
        for clusters in (range(5), range(5, 100)):
            for report in (in_an_outage(f"c{n}", 10, now) for n in clusters):
                cloud.store.register(report)
                for name, circuit in report.circuits.items():
                    cloud.store.merge(CircuitKey.of_nodeset(report.cluster, name), circuit, now)
            pools = [pool for row in report.rows for pool in row.nodeset.pools.values()]
            for pool in pools:
                cloud.store.merge(pool, circuit, now)
            link = CloudLink(Cloud(project=cloud.project, topic="agent-c0"), "c0")
            link.follow(pools)
            link.send(in_an_outage("c0", 10, now))
            with patch.object(
                DocumentSnapshot, "__init__", autospec=True, side_effect=DocumentSnapshot.__init__
            ) as made:
                link.exchange()
            require(made.call_count and not link.problem, f"the agent read nothing: {link.problem}")
            read.append(made.call_count)
    yield (
        "Documents in an agent's re-read, with 5 clusters and with 100 on its 10 pools, all out",
        f"{read[0]} and {read[1]}",
    )


def run() -> None:
    figures = [*_plans()]
    with Emulators() as emulators:
        figures += [*_event(emulators), *_reads(emulators)]
    table(("Case", "Result"), figures)
