"""Real workflow engines, with their defaults, go through an outage on a real Slurm and slurmdbd."""

from pathlib import Path

import pytest

from lab import engines
from lab.processes import Process
from lab.wait import until
from tests.helpers import ZONE_A, exits

pytestmark = [pytest.mark.slurm, pytest.mark.slow]

SNAKEFILE = """
rule all:
    input: "0.done", "1.done"
rule work:
    output: "{number}.done"
    shell: "touch {output}"
"""
SUBMITIT = """
import operator, submitit
executor = submitit.AutoExecutor(folder="logs")
executor.update_parameters(timeout_min=5, slurm_partition="a")
assert [job.result() for job in executor.map_array(operator.add, [1, 2], [1, 2])] == [2, 4]
"""
DASK = """
from dask_jobqueue import SLURMCluster
from distributed import Client
if __name__ == "__main__":
    scheduler = {"host": "127.0.0.1", "dashboard_address": None}
    with SLURMCluster(cores=1, memory="1GB", walltime="00:10:00", scheduler_options=scheduler) as cluster:
        cluster.adapt(minimum=0, maximum=2)
        with Client(cluster) as client:
            assert client.gather(client.map(abs, [-1, -2])) == [1, 2]
"""
SNAKEMAKE = ["-m", "snakemake", "--executor=slurm", "--jobs=2", "--scheduler=greedy", "--snakefile"]


@pytest.mark.parametrize(
    ("arguments", "text"),
    [(SNAKEMAKE, SNAKEFILE), ([], SUBMITIT), ([], DASK)],
    ids=["snakemake", "submitit", "dask-jobqueue"],
)
def test_an_engine_sits_through_an_outage(defended, compute, stack, arguments, text):
    hardware = {"a": "CPUs=1 RealMemory=4000"}
    cluster, _ = defended(suite=engines.SUITE, accounting=True, sizes={"a": 2}, hardware=hardware)
    # Snakemake's jobs drop SLURM_CONF. This is where the Toolkit's nodes, which are configless, have the file.
    cluster.run("install", "-D", "slurm.conf", "/run/slurm/conf/slurm.conf")
    compute.run_out(ZONE_A)
    (cluster.dir / "work").write_text(text)
    command = [*cluster.box.enter, f"HOME={cluster.dir}", "USER=root", "python3", *arguments, "work"]
    engine = stack.enter_context(Process(command, {}))
    stack.callback(lambda: print(engine.output()[-3000:]))
    stack.callback(lambda: print(*map(Path.read_text, cluster.dir.glob(".snakemake/slurm_logs/**/*.log"))))

    def every_record():
        return cluster.run("sacct", "-nXPD", "--starttime=now-1hour", "-o", "State")

    until(lambda: "REQUEUED" in every_record(), "a job to be put back in the queue", 300, 2)
    failures = len(compute.failures())
    until(lambda: len(compute.failures()) > failures, "a probe to fail")
    compute.restock(ZONE_A)
    until(lambda: engine.popen.poll() is not None, "the engine to end", 600, 2)
    assert (exits(engine), "FAIL" in every_record()) == (0, False)
