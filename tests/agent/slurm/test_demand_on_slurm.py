"""What a real Slurm says of a job is enough to tell which nodesets it could use."""

import pytest

from lab.wait import until
from tests.helpers import a_pass

pytestmark = pytest.mark.slurm
JOBS = {
    "": "ab",
    "-C fb": "b",
    "--gres=widget:2": "a",
    "--mem=2G": "b",
    "-c 4": "b",
    "-N 6": "a",
    "-w hpc-b-1": "b",
    "-x hpc-b-[0-3]": "a",
    "-p short,pb -t 60": "b",
    "-p pb,short -t 60": "b",
    "-p short,pb -t 5": "ab",
    "--hold": "",
}


def test_a_job_waits_only_for_the_nodesets_that_could_run_it(slurm, agent):
    cluster = slurm(
        hardware={"a": "CPUs=2 RealMemory=1000 Gres=widget:2", "b": "CPUs=4 RealMemory=4000"},
        partitions={"main": "ALL Default=YES", "short": "a MaxTime=10", "pb": "b"},
        extra="GresTypes=widget",
    )
    product = agent(cluster)
    for name in "ab":
        product.ok("open", name, "--for", "1h")
    until(lambda: len(cluster.reserved()) == 12, "the exclusions")
    found = {}
    for options in JOBS:
        job = cluster.submit(*options.split())
        a_pass(product)
        found[options] = "".join(one["name"] for one in product.status()["nodesets"] if one["waiting_jobs"])
        cluster.run("scancel", job)
    assert found == JOBS
