"""The cost of a pass on large clusters, and of an agent that has nothing to do."""

import time
from collections.abc import Mapping
from contextlib import ExitStack

from circuit_agent.config import load
from circuit_agent.daemon.build import build_agent
from circuit_agent.daemon.database import open_database
from circuit_agent.daemon.overrides import override
from lab import tools
from lab.bench.measure import cpu_seconds, medians, megabytes, require, table
from lab.compute import Compute
from lab.layout import WITH_FALLBACK, Layout
from lab.product import Product
from lab.slurm import Cluster

JOBS = 10_000
IDLE_FOR = 120
# Long intervals, so that Slurm's own scheduling of jobs that cannot start is not what is measured.
QUIET = "SchedulerParameters=defer,sched_interval=3600,bf_interval=3600,batch_sched_delay=3600"


def fill_queue(cluster: Cluster, jobs: int, *options: str) -> None:
    """Separate jobs, since Slurm would list an array's as one."""
    script = 'seq "$0" | xargs -P 4 -I N sbatch --quiet -o /dev/null --wrap true "$@"'
    cluster.run("sh", "-c", script, str(jobs), *options, timeout=1800)


def _pass(size: int) -> tuple[str, ...]:
    """The hard case: the nodeset is excluded, and every job waits for it."""
    with (
        Compute() as compute,
        Cluster(
            Layout(partitions=WITH_FALLBACK, sizes={"a": size - 4, "b": 4}, extra=QUIET, sync_every=None),
            compute,
        ) as cluster,
    ):
        config = load(Product(cluster.box, cluster.config(f'bin_dir = "{cluster.box.bin}"')).config)
        agent = build_agent(config, open_database(config.state_dir))
        override(config, "a", "", time.time(), time.time() + 9000)
        agent.run_pass()
        fill_queue(cluster, JOBS, "--partition=only-a")
        agent.run_pass()
        ours, listing = medians(
            agent.run_pass, lambda: cluster.run("sh", "-c", "scontrol -o show nodes >/dev/null"), rounds=11
        )
        if agent.problems or agent.report.rows[0].waiting != JOBS:
            raise RuntimeError(f"the pass did not see every job: {agent.problems}")
        require(agent.report.rows[0].excluded, "the nodeset was not excluded")
        return f"{size:,}", f"{ours * 1000:.0f} ms", f"{listing * 1000:.0f} ms", f"{ours / listing:.2f}"


def _once() -> tuple[str, ...]:
    """A new process each time, on a cluster with no job."""
    layout = Layout(partitions=WITH_FALLBACK, sizes={"a": 49_996, "b": 4}, sync_every=None)
    with Compute() as compute, Cluster(layout, compute) as cluster:
        product = Product(cluster.box, cluster.config())
        ours, listing = medians(
            lambda: product.ok("agent", "--once"),
            lambda: cluster.run("sh", "-c", "scontrol -o show nodes >/dev/null"),
            rounds=11,
        )
    return "50,000", f"{ours * 1000:.0f} ms", f"{listing * 1000:.0f} ms", f"{ours / listing:.2f}"


def _idle(cluster: Cluster, name: str, settings: str, env: Mapping[str, str]) -> tuple[str, ...]:
    calls = cluster.dir / "calls"
    calls.write_text("")
    product = Product(cluster.box, cluster.config(settings), env)
    with product.agent() as agent:
        time.sleep(10)
        cpu, made = cpu_seconds(agent.popen.pid), calls.stat().st_size
        time.sleep(IDLE_FOR)
        share = (cpu_seconds(agent.popen.pid) - cpu) / IDLE_FOR
        rate = (calls.stat().st_size - made) * 60 / IDLE_FOR
        require(rate, "no call of Slurm was counted, though every pass makes some")
        if not product.status()["agent"]["healthy"]:
            raise RuntimeError(agent.output())
        return name, f"{share:.2%}", f"{megabytes(agent.popen.pid, peak=True):.0f} MB", f"{rate:g}"


def run() -> None:
    table(("Nodes", "`agent --once`", "`scontrol -o show nodes`", "Ratio"), [_once()])
    table(
        ("Nodes", "A warm pass", "`scontrol -o show nodes`", "Ratio"),
        [_pass(size) for size in (500, 5000, 50_000)],
    )
    with (
        Compute() as compute,
        Cluster(Layout(partitions=WITH_FALLBACK, sizes={"a": 4996, "b": 4}), compute) as cluster,
        ExitStack() as stack,
    ):
        for wrapper in cluster.box.bin.iterdir():
            wrapper.write_text(wrapper.read_text().replace("exec ", f"echo >> {cluster.dir}/calls; exec ", 1))
        rows = [_idle(cluster, "Embedded", "", {})]
        if tools.emulator_jars():
            from lab.cloud import Deployment, Emulators

            cloud = stack.enter_context(
                Deployment(stack.enter_context(Emulators()), compute, {"hpc": "lab-project"})
            )
            rows.append(_idle(cluster, "With the cloud", cloud.config("hpc"), cloud.env))
    table(
        ("Idle, 5,000 nodes", "Of one core, with its Slurm commands", "Peak memory", "Slurm calls a minute"),
        rows,
    )
