"""`make soak`: jobs and flapping capacity on a real Slurm, and then the agent's death. python -m lab.soak [MINUTES]"""

import random
import sys
import time
from pathlib import Path

from lab.bench.measure import megabytes, table
from lab.compute import Compute
from lab.layout import WITH_FALLBACK, Layout
from lab.product import Product
from lab.slurm import Cluster
from lab.wait import until

LEASE = 300


def _submit(cluster: Cluster, draw: random.Random) -> str:
    partition, nodes = draw.choice(list(cluster.layout.partitions)), draw.choice([1, 1, 2])
    work = f"sleep 5; echo $SLURM_JOB_ID >> {cluster.dir}/done"
    return cluster.submit("-p", partition, f"-N{nodes}", "--exclusive", run=work)


def main(minutes: float = 30) -> None:
    draw, jobs, samples = random.Random(1), list[str](), list[tuple[int, float, float]]()
    layout = Layout(partitions=WITH_FALLBACK, timers="SuspendTime=20 SuspendTimeout=20 ResumeTimeout=300")
    with Compute() as compute, Cluster(layout, compute) as cluster:
        product, began = Product(cluster.box, cluster.config()), time.time()
        with product.agent() as agent:
            flips = dict.fromkeys(("us-central1-a", "us-central1-b"), began)
            out = set[str]()
            while (now := time.time()) < began + minutes * 60:
                for zone in [zone for zone, due in flips.items() if now >= due]:
                    out ^= {zone}
                    if zone in out:
                        compute.run_out(zone)
                    else:
                        compute.restock(zone)
                    flips[zone] = now + draw.uniform(30, 180)
                jobs += [_submit(cluster, draw) for _ in range(draw.choice([0, 0, 0, 1, 3]))]
                if now - began >= len(samples) * minutes * 10:
                    kilobytes = (cluster.dir / "agent-state/state.db").stat().st_size / 1e3
                    samples.append((round((now - began) / 60), megabytes(agent.popen.pid), kilobytes))
                time.sleep(15)
            for zone in flips:
                compute.restock(zone)
            until(lambda: not cluster.run("squeue", "-h"), "every job to end", 1200, 5)
            Path("build").mkdir(exist_ok=True)
            product.ok("report", "-o", "build/soak.html")
            product.ok("open", "b", "--for", "2h")
            until(
                lambda: "capacity-circuit-b" in cluster.run("scontrol", "show", "reservations"),
                "an exclusion",
            )
        killed = time.time()
        until(lambda: not cluster.reserved(), "the lease to end", LEASE + 600, 1)
        lapsed, done = time.time() - killed, (cluster.dir / "done").read_text().split()

    table(
        ("Minute", "Memory", "State file"),
        [(minute, f"{rss:.1f} MB", f"{size:.0f} kB") for minute, rss, size in samples],
    )
    print(f"{len(done)} of {len(jobs)} jobs completed, through {len(compute.failures())} failed launches.")
    print(f"With the agent killed, the exclusion went after {lapsed:.0f} s. Its lease was {LEASE} s.")
    grew = samples[-1][1] - samples[1][1] > 2 or samples[-1][2] - samples[1][2] > 100
    sys.exit("FAILED" if sorted(done) != sorted(jobs) or grew or lapsed > LEASE + 60 else 0)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
