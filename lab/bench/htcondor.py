"""A pass over a long HTCondor queue, beside condor_q."""

import os
import time

from circuit_agent.config import load
from circuit_agent.daemon.build import build_agent
from circuit_agent.daemon.database import open_database
from circuit_agent.daemon.overrides import override
from lab import mig
from lab.bench.measure import medians, require, table
from lab.compute import Compute
from lab.htcondor import Pool
from lab.product import Product

JOBS, CLUSTERS = 50_000, 50


def run() -> None:
    only_when_asked = "NEGOTIATOR_INTERVAL = 3600\nSCHEDD_INTERVAL = 300\nSCHEDD_SEND_RESCHEDULE = True"
    with Compute() as compute, Pool(only_when_asked) as pool:
        os.environ["CAPACITY_CIRCUIT_GOOGLE_ENDPOINT"] = compute.url
        groups = [mig.Mig(name, f"us-central1-{name[-1]}", pool, compute) for name in ("mig-a", "mig-b")]
        config = load(Product(pool.box, mig.config(pool, f'bin_dir = "{pool.box.bin}"', *groups)).config)
        for cluster in range(CLUSTERS):
            pool.submit("mig-a", f"request_memory={100 + cluster}", number=JOBS // CLUSTERS)
        agent = build_agent(config, open_database(config.state_dir))

        def listing(option: str) -> None:
            pool.box.run("sh", "-c", f"condor_q -allusers {option} >/dev/null")

        def measure(name: str) -> tuple[str, ...]:
            first = medians(agent.run_pass, rounds=1)[0]
            ours, batched, each = medians(
                agent.run_pass, lambda: listing("-batch"), lambda: listing("-nobatch"), rounds=5
            )
            if agent.problems or agent.report.rows[0].waiting != JOBS:
                raise RuntimeError(f"the pass did not see every job: {agent.problems}")
            return (
                name,
                *(f"{seconds:.2f} s" for seconds in (first, ours, batched, each)),
                f"{ours / batched:.2f}",
            )

        rows = [measure("Closed")]
        override(config, "mig-a", "", time.time(), time.time() + 9000)
        rows.append(measure("Open: the first pass moves them all"))
        left = pool.box.run(
            "condor_q", "-allusers", "-constraint", 'RequireId == "mig-a"', "-af", "ProcId"
        ).split()
        require(not left, f"{len(left):,} jobs were not moved")
    timings = ("First pass", "Later passes", "`condor_q`", "`condor_q -nobatch`")
    table((f"{JOBS:,} idle jobs", *timings, "Ratio to `condor_q`"), rows)
