"""How soon each command answers while half the nodesets are out, on a usual cluster and on one ten times its size."""

from functools import partial

from lab.bench.measure import medians, require, table
from lab.bench.scale import QUIET, fill_queue
from lab.compute import Compute
from lab.layout import Layout
from lab.product import Product
from lab.slurm import Cluster
from lab.wait import until

NODES, JOBS = 100, 100  # Of each nodeset.
SIZES = (10, 100)  # Nodesets.
COMMANDS = (
    "status",
    "status --json",
    "why 1",
    "why n0",
    "alternatives",
    "costs",
    "report -o -",
    "doctor",
    "open n0 --for 2h",
)
ONE_PASS = "agent --once"
CONFIG = '[alternatives]\nallow = ["zones", "machines", "on-demand"]\n[budget]\nper_month = 1000'


def _times(nodesets: int) -> list[str]:
    names = [f"n{number}" for number in range(nodesets)]
    layout = Layout(
        sizes=dict.fromkeys(names, NODES),
        spot=names,
        zone_letters=dict.fromkeys(names, "a"),
        extra=QUIET,
        sync_every=None,
        hook=True,
    )
    with Compute() as compute, Cluster(layout, compute) as cluster:
        endpoint = {"CAPACITY_CIRCUIT_GOOGLE_ENDPOINT": compute.url}
        product = Product(cluster.box, cluster.toolkit_config(CONFIG), endpoint)

        def rows() -> list[dict[str, int]]:
            return list(product.status()["nodesets"])

        def call(command: str) -> None:
            done = product.run(*command.split())
            require(done.stdout and (command == "doctor" or not done.returncode), f"{command}: {done.stderr}")

        with product.agent():
            until(lambda: all(row["alternatives"] for row in rows()), "alternatives", 300, every=2)
            for name in names[::2]:
                product.in_process("open", name, "--for", "2h")
            until(lambda: len(cluster.reserved()) == NODES * nodesets / 2, "the exclusions", 300, every=2)
            for name in names[::2]:
                fill_queue(cluster, 2 * JOBS, f"--partition={name}", "--time=60")
            until(
                lambda: sum(row["waiting_jobs"] for row in rows()) == JOBS * nodesets,
                "the jobs",
                300,
                every=2,
            )
            times = medians(*(partial(call, command) for command in COMMANDS), rounds=3)
        times += medians(partial(product.ok, *ONE_PASS.split()), rounds=3)
    return [f"{seconds:.2f} s" for seconds in times]


def run() -> None:
    headings = (f"{size} nodesets, {size * NODES:,} nodes, {size * JOBS:,} jobs" for size in SIZES)
    table(
        ("Command", *headings),
        zip((f"`{command}`" for command in (*COMMANDS, ONE_PASS)), *map(_times, SIZES), strict=True),
    )
