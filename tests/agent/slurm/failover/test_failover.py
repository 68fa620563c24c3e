"""The main job, on a real Slurm with its default timers."""

import pytest

from capacity_circuit.hostlist import expand
from lab.layout import WITH_FALLBACK
from lab.product import Product
from lab.roots import SLURM_SUITE
from lab.wait import until
from tests.helpers import NEVER, ZONE_A, ZONE_B, a_pass, lands, reaches, warm

pytestmark = pytest.mark.slurm


@pytest.mark.parametrize("suite", [SLURM_SUITE, "bookworm"])
def test_a_job_leaves_an_empty_nodeset_and_nothing_else_is_disturbed(slurm, compute, agent, suite):
    cluster = slurm(
        partitions=WITH_FALLBACK, sizes={"a": 8, "b": 8}, suite=suite, exclusive=False, sync_every=5
    )
    warm(cluster, "hpc-a-6", "hpc-a-7")
    running = cluster.submit("-w", "hpc-a-7", "--exclusive")
    reaches(cluster, running, "RUNNING")
    holder = cluster.submit("-w", "hpc-a-6", "--exclusive")
    reaches(cluster, holder, "RUNNING")
    cluster.update("hpc-a-5", "state=drain", "reason=GPU0 Xid 79")
    product, starts = agent(cluster), cluster.starts()
    compute.run_out(ZONE_A)

    # 22.05 ignores powered-down nodes' weights.
    job = cluster.submit(*["--prefer=fa"] * (suite == "bookworm"))
    lands(cluster, job, "b")
    bounce = compute.failures()[0]
    assert cluster.job(job)["Restarts"] == "1"
    # On 22.05, our requeue brings no delay to lift.
    assert f"{'requeue' if suite == 'bookworm' else 'move'} job {job}" in product.running.output()
    assert cluster.reserved() == expand("hpc-a-[0-5]")
    until(
        lambda: cluster.state(bounce.nodes[0]) - {"RESERVED"} == {"IDLE", "CLOUD", "POWERED_DOWN"},
        "the node's return",
    )

    cluster.run("scancel", holder)
    assert lands(cluster, cluster.submit("-p", "only-a"), "a") == {"hpc-a-6"}
    syncs = cluster.toolkit.syncs
    until(lambda: cluster.toolkit.syncs > syncs, "the Toolkit's sync")
    assert (cluster.job(running)["JobState"], cluster.job(running)["Restarts"]) == ("RUNNING", "0")
    assert "DRAIN" in cluster.state("hpc-a-5")
    assert cluster.reason("hpc-a-5") == "GPU0 Xid 79"
    assert cluster.starts() == starts
    assert product.running.stop() == 0


@pytest.mark.no_hook  # With it, the agent would need neither of these sources.
@pytest.mark.parametrize("log", [True, False], ids=["resume.log", "AdminComment alone"])
def test_failover_works_with_the_later_toolkit(slurm, compute, agent, log):
    cluster = slurm(partitions=WITH_FALLBACK, later_toolkit=True, extra=NEVER, toolkit_log=log)
    product = agent(cluster)
    compute.run_out(ZONE_A)
    job = cluster.submit()
    lands(cluster, job, "b", timeout=80)  # The Toolkit's own delay is longer than that.
    assert cluster.job(job)["Restarts"] == "1"
    seen = product.nodeset("a")
    assert (seen["cause"], seen["source"]) == ("stockout", "resume.log" if log else "AdminComment")


@pytest.mark.parametrize(
    "hooked",
    [pytest.param(True, marks=pytest.mark.cold), pytest.param(False, marks=pytest.mark.no_hook)],
    ids=["with the hook", "without it"],
)
def test_a_launch_goes_through_the_hook_if_it_is_in_and_the_job_is_moved_either_way(
    slurm, compute, agent, hooked
):
    cluster = slurm(partitions=WITH_FALLBACK, extra=NEVER)
    agent(cluster)
    compute.run_out(ZONE_A)
    lands(cluster, cluster.submit(), "b", restarts=1)
    assert ("[own choice] No VM for hpc-a-0" in cluster.toolkit.resume_log()) == hooked


def test_once_and_dry_run(slurm, compute):
    cluster = slurm(
        partitions=WITH_FALLBACK,
        extra=NEVER + "\nNodeName=hpc-tpu-0 State=CLOUD Port=9900",
        later_toolkit=False,
        sync_every=None,
    )
    product = Product(cluster.box, cluster.config())
    compute.run_out(ZONE_A)
    job = cluster.submit()
    cluster.update("hpc-tpu-0", "state=down", "reason=GCP Error: ZONE_RESOURCE_POOL_EXHAUSTED")
    until(lambda: "DOWN" in cluster.state("hpc-a-0"), "the failure")

    assert "would exclude hpc-a-[0-7]" in product.run("agent", "--once", "--dry-run").stderr
    assert not cluster.reserved()
    assert "DOWN" in cluster.state("hpc-a-0")
    assert not (cluster.dir / "agent-state").exists()

    until(lambda: product.ok("agent", "--once") or cluster.allocated(job), "the failover", every=1)
    assert cluster.allocated(job) == {"hpc-b-0"}
    assert cluster.reserved() == expand("hpc-a-[0-7]")
    assert "DOWN" in cluster.state("hpc-tpu-0")  # It is in no configured nodeset.
    product.ok("release")
    assert not cluster.reserved()


def test_a_job_reaches_the_third_tier_without_going_back(slurm, compute, agent):
    cluster = slurm(partitions=WITH_FALLBACK, sizes={"a": 3, "b": 3, "c": 3}, extra=NEVER)
    agent(cluster)
    compute.run_out(ZONE_A)
    compute.run_out(ZONE_B)
    job = cluster.submit()
    lands(cluster, job, "c")
    assert cluster.job(job)["Restarts"] == "2"


PARTITIONS = {
    "main": "ALL Default=YES",
    "pa": "a PriorityTier=2",
    "pb": "b",
}


@pytest.mark.parametrize(
    ("options", "parts"),
    [
        (["--array=1-3", "--exclusive"], ["_1", "_2", "_3"]),
        (["-N1", "--exclusive", ":", "-N1", "--exclusive"], ["+0", "+1"]),
        (["-p", "pa,pb"], [""]),
        (["-N2"], [""]),
    ],
    ids=["array", "heterogeneous", "two partitions", "two nodes"],
)
def test_every_sort_of_job_fails_over(slurm, compute, agent, options, parts):
    cluster = slurm(partitions=PARTITIONS, extra=NEVER)
    agent(cluster)
    compute.run_out(ZONE_A)
    job = cluster.submit(*options)
    for part in parts:
        lands(cluster, job + part, "b")
    assert compute.failures()


def test_bounced_tasks_are_moved_though_their_array_has_others_still_to_start(slurm, compute, agent):
    cluster = slurm(partitions=WITH_FALLBACK, extra=NEVER)
    product = agent(cluster)
    compute.run_out(ZONE_A)
    array = cluster.submit("--array=1-100", "--hold")
    cluster.run("scontrol", "release", f"{array}_[1-2]")
    product.running.await_output(f"move job {array}_")
    for task in (1, 2):
        lands(cluster, f"{array}_{task}", "b", restarts=1)


def test_a_job_is_moved_whichever_setting_gives_its_delay(slurm, compute, agent):
    """From Slurm 25.11 `requeue_delay` does, and before that `cred_expire`."""
    cluster = slurm(partitions=WITH_FALLBACK, extra=f"{NEVER}\nSchedulerParameters=requeue_delay=2000")
    agent(cluster)
    compute.run_out(ZONE_A)
    lands(cluster, cluster.submit(), "b", restarts=1)


def test_holds_begin_times_and_dependencies_are_respected(slurm, compute):
    cluster = slurm(
        partitions=WITH_FALLBACK,
    )
    product = Product(cluster.box, cluster.config())
    compute.run_out(ZONE_A)
    held, deferred, free = (cluster.submit("--exclusive") for _ in range(3))
    later, dependent = cluster.submit("--begin=now+120"), cluster.submit(f"--dependency=afterok:{free}")
    until(lambda: all(cluster.job(job)["Restarts"] == "1" for job in (held, deferred, free)), "three bounces")
    until(lambda: "resume.py" not in cluster.toolkit.running_now(), "the Toolkit to set its own delays")
    cluster.run("scontrol", "uhold", held)
    delay = 400 if cluster.toolkit.later else 300  # A shorter one looks like v1.100.0's own.
    cluster.run("scontrol", "update", f"jobid={deferred}", f"starttime=now+{delay}")
    before = {job: cluster.job(job)["EligibleTime"] for job in (deferred, later)}

    with product.agent() as running:
        lands(cluster, free, "b")
        a_pass(product)
        assert {
            line.partition("move job ")[2].partition(" ")[0] for line in running.output().splitlines()
        } == {"", free}
    assert {job: cluster.job(job)["EligibleTime"] for job in before} == before
    assert cluster.job(held)["Reason"] == "JobHeldUser"
    assert cluster.job(dependent)["Reason"] == "Dependency"


def test_the_agent_waits_for_slurmctld_and_says_so(slurm, compute, agent):
    cluster = slurm(
        partitions=WITH_FALLBACK,
    )
    cluster.stop_controller()
    product = agent(cluster)
    product.running.await_output("is slurmctld up?")
    until(lambda: "slurmctld" in (product.status()["agent"]["problem"] or ""), "status to say so")
    cluster.start_controller()
    product.running.await_output("working normally again")
    compute.run_out(ZONE_A)
    lands(cluster, cluster.submit(), "b")
