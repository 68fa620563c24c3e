"""Budgets on a real Slurm, whose partition has no time limit."""

import json
import shutil

import pytest

from lab.wait import until
from tests.helpers import ZONE_A, a_pass, exits, made, reaches

pytestmark = pytest.mark.slurm
BUDGET = """[prices]
"a2-highgpu-1g" = 3601
"a2-highgpu-1g spot" = 1
[budget]
per_month = 9000
[budget.accounts]
genomics = 1500
"""
ENV = "CAPACITY_CIRCUIT_GOOGLE_ENDPOINT"


def test_each_team_is_kept_to_its_part_and_told_why_and_a_new_controller_does_not_start_again_from_nothing(
    defended, compute, agent
):
    """A job of ten minutes is counted for $1,200."""
    cluster, product = defended(
        "spot = false", settings=BUDGET, spot=["a"], sync_every=None, extra="PrivateData=usage"
    )
    compute.run_out(ZONE_A, of=lambda shape: shape.spot)
    first, second, other = (
        cluster.submit("-t10", f"--account={team}") for team in ("genomics", "Genomics", "vision")
    )
    reaches(cluster, other, "RUNNING")
    until(lambda: len(made(compute)) == 2, "a VM for genomics")
    if not cluster.allocated(first):  # Google has answered the second job's request sooner.
        first, second = second, first
    reaches(cluster, first, "RUNNING")
    with cluster.spawn("srun", "true") as untimed:
        until(lambda: "--time" in untimed.output(), "the owner of a job with no limit to be told")
    until(
        lambda: "the budget of account genomics" in product.ok("why", second),
        "why to name the budget",
        every=2,
    )
    assert len(made(compute)) == 2
    assert "for an estimated 360000 cents more an hour" in cluster.run("scontrol", "show", "job", first)
    assert all(word in product.run("doctor").stdout for word in ("DefaultTime", "assume_time_limit"))
    assert (cluster.state_dir / "costs.db").stat().st_mode & 0o077 == 0
    assert product.status()["estimated_spending"]["accounts"] == {}

    product.running.stop()
    costs = json.loads(product.in_process("costs", "--json"))
    assert {"genomics", "vision"} <= {row["name"] for row in costs["rows"]}
    assert costs["total"] == round(product.status()["estimated_spending"]["spent"], 2) > 0

    shutil.rmtree(cluster.state_dir)
    product = agent(cluster, config=product.config.read_text(), env={ENV: compute.url})
    until(lambda: product.nodeset("a")["alternatives"], "the template to be read", every=1)
    a_pass(product)
    cluster.toolkit.sync()
    until(lambda: product.status()["estimated_spending"]["committed"], "the VMs to be found", every=1)

    def told():
        cluster.toolkit.sync()  # The job may have taken the node of a probe that was under way at the loss.
        return "set-spent" in product.ok("why", second)

    until(told, "the job to be told", every=2)
    assert len(made(compute)) == 2
    product.ok("set-spent", str(costs["total"]))
    reaches(cluster, cluster.submit("-t10", "--account=vision"), "RUNNING")


def test_an_srun_that_keeps_a_more_expensive_vm_while_it_waits_for_another_ends_with_the_budget(
    defended, compute, stack
):
    cluster, product = defended("spot = false", settings=BUDGET, spot=["a"], exclusive=False, sizes={"a": 2})
    compute.run_out(ZONE_A, of=lambda shape: shape.spot)
    reaches(cluster, first := cluster.submit("-t1", "--exclusive"), "RUNNING")
    compute.run_out(ZONE_A)
    srun = stack.enter_context(cluster.spawn("srun", "-N2", "-t1", "--exclusive", "true"))
    srun.await_output("queued and waiting")
    cluster.run("scancel", first)
    srun.await_output("so it waits")
    a_pass(product)
    assert srun.popen.poll() is None
    product.config.write_text(product.config.read_text().replace("9000", "100").replace("1500", "100"))
    assert exits(srun) != 0
    assert "since the budget no longer covers the more expensive ones that it has" in srun.output()
