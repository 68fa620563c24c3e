"""What a job's owner and an administrator are told, on a real Slurm."""

import re
import shlex
import signal

import pytest

from lab.layout import WITH_FALLBACK
from lab.sandbox import DAEMON
from lab.wait import until
from tests.helpers import NEVER, ZONE_A, a_pass, announcing, lands, login_node, reaches, running_on, webhook

pytestmark = pytest.mark.slurm
GPUS = {
    "sizes": {"a": 8, "b": 1, "c": 2, "d": 2},
    "hardware": {
        name: f"CPUs=2 RealMemory=1000 Gres=gpu:{sort}:1"
        for name, sort in zip("abcd", ["a100", "l4", "a100", "a100"], strict=True)
    },
    "partitions": {"gpu": "a,b Default=YES", "l4": "b", "spare": "c", "staff": "d AllowGroups=root"},
    "files": {"gres.conf": "NodeName=hpc-b-0 Name=gpu Type=l4 Flags=CountOnly Count=1\n"},
}


def comment(cluster, job):
    return cluster.run("squeue", "-h", "-j", job, "-O", "admin_comment:").strip().replace("(null)", "")


@pytest.mark.parametrize("private", [False, True])
def test_every_answer_of_why_is_true_and_every_move_works(slurm, compute, agent, private):
    cluster = slurm(
        **GPUS, extra=f"{NEVER}\nGresTypes=gpu\n" + "PrivateData=cloud,reservations,jobs" * private
    )
    agent(cluster)
    why = login_node(cluster, DAEMON)

    def submit(*options):
        argv = ("sbatch", "--parsable", "-o", "/dev/null", "--wrap=sleep 600", *options)
        return cluster.run(*argv, user=DAEMON).strip()

    compute.mute_zones |= {
        "us-central1-b",
        "us-central1-c",
    }  # Their jobs hold their nodes, and need no GPU device.
    compute.run_out(ZONE_A, "quota")
    cluster.submit("-p", "gpu", "--gres=gpu:a100:1", "--no-requeue")
    until(cluster.reserved, "the exclusion")
    lands(cluster, cluster.submit("-p", "l4"), "b")
    for_l4, by_feature = submit("--gres=gpu:l4:1"), submit("--constraint=fa")
    for_a100, too_large = submit("--gres=gpu:a100:1"), submit("--gres=gpu:a100:1", "-N6")
    until(lambda: all(comment(cluster, job) for job in (by_feature, for_a100, too_large)), "the comments")
    assert (
        comment(cluster, for_a100)
        == f"capacity-circuit: held back from nodeset a, because of a quota in {ZONE_A}."
    )
    assert comment(cluster, for_l4) == ""

    said = {job: why("why", job) for job in (for_l4, by_feature, for_a100, too_large)}
    assert "quota" not in said[for_l4]
    assert all("because of a quota" in said[job].partition("\n")[0] for job in (by_feature, for_a100))
    assert all("partition=" not in said[job] for job in (for_l4, by_feature, too_large))
    if private:
        assert all(
            "cannot be known" in text for text in (said[for_l4], why("why", "a"), why("why", "hpc-a-3"))
        )
        return
    assert "no shortage is what holds it back" in said[for_l4]
    assert (
        "needs at least 6 of the quota NVIDIA_A100_GPUS, whose limit is 4, so waiting will not help"
        in said[too_large]
    )
    (move,) = re.findall(r"scontrol .*", said[for_a100])

    def moved():
        """Slurm 26.05 sometimes answers a user's first update with "Resource temporarily unavailable"."""
        cluster.run(*shlex.split(move), user=DAEMON, check=False)
        return cluster.job(for_a100)["Partition"] == "spare"

    until(moved, "the move to be accepted", 30)
    lands(cluster, for_a100, "c")
    until(lambda: not comment(cluster, for_a100), "the comment to go")


def test_only_an_empty_comment_is_written_and_release_takes_it_back(slurm, agent):
    cluster = slurm()
    product = agent(cluster)
    product.ok("open", "a", "--for", "1h")
    until(cluster.reserved, "the exclusion")
    noted = cluster.submit("--hold")
    cluster.run("scontrol", "update", f"jobid={noted}", "admincomment=ticket 7")
    cluster.run("scontrol", "release", noted)
    array, job = cluster.submit("--array=1-5%2"), cluster.submit()
    until(lambda: comment(cluster, job) and comment(cluster, array), "the comments")
    a_pass(product)
    edits = cluster.log().count("setting admin_comment")
    a_pass(product)
    assert (cluster.log().count("setting admin_comment"), comment(cluster, noted)) == (edits, "ticket 7")
    product.running.stop()
    product.ok("release")
    assert (comment(cluster, job), comment(cluster, noted)) == ("", "ticket 7")


def test_a_preemption_is_counted_told_to_its_job_and_opens_nothing(slurm, agent):
    cluster = slurm(extra=NEVER, sync_every=None, exclusive=False)
    product = agent(cluster, a={"spot": True})
    job = announcing(cluster)
    node = running_on(cluster, job)
    cluster.run("scontrol", "update", "partitionname=a", "state=down")  # Or it would be back on a VM at once.
    cluster.toolkit.api.stop(node)
    cluster.update(node, "state=down", "reason=Preempted instance")
    until(lambda: "preempted the spot VM of its node hpc-a-0" in comment(cluster, job), "the comment")
    assert "preempted the spot VM" in login_node(cluster)("why", job)
    a_pass(product)
    row = product.nodeset("a")
    assert (row["state"], row["preemptions"]) == ("closed", {f"{ZONE_A} a2-highgpu-1g spot": 1})


@pytest.mark.slow
def test_an_outage_with_ten_failed_probes_and_a_restart_is_two_messages(slurm, compute, agent):
    cluster = slurm(extra=NEVER)
    with webhook() as (url, received, _):
        product = agent(cluster, f'[notify]\nwebhook = "{url}"')
        compute.run_out(ZONE_A)
        job = cluster.submit()
        until(lambda: len(compute.failures()) > 3, "three probes", 240)
        product.running.stop()
        product = agent(cluster, config=product.config.read_text())
        until(lambda: len(compute.failures()) > 10, "ten probes", 500)
        compute.restock(ZONE_A)
        lands(cluster, job, "a")
        until(lambda: "in normal use again" in received[-1]["text"], "the last message", 240)
        a_pass(product)
    assert len(received) == 2
    assert all(
        part in received[0]["text"] for part in ("because of a stockout", "Partition a has no capacity left")
    )


def figure(page, label):
    return re.search(rf"{label}[^<]*</td>\s*<td>([^<]*)", page)[1]


@pytest.mark.parametrize("mode", [pytest.param("", marks=pytest.mark.no_hook), "observe_only = true"])
def test_the_reports_counts_are_those_in_slurms_log(slurm, compute, agent, stack, mode):
    """An agent that acts through the hook would leave no killed job to count."""
    cluster = slurm(partitions=WITH_FALLBACK, extra=NEVER)
    product = agent(cluster, mode)
    compute.failure_takes = 12
    compute.run_out(ZONE_A)
    srun = stack.enter_context(cluster.spawn("srun", "true"))
    jobs = [cluster.submit(*options) for options in ([], ["-N2"], ["--no-requeue"], ["-p", "only-a"])]
    until(
        lambda: srun.popen.poll() and [cluster.job(job)["Restarts"] for job in jobs] == list("1101"),
        "the failures",
    )
    reaches(cluster, jobs[2], "NODE_FAIL")
    a_pass(product)
    logged = [
        len(set(re.findall(rf"{what} JobId=(\d+)", cluster.log()))) for what in ("Killing", "requeue job")
    ]
    assert logged == [2, 3]
    pages = [
        product.ok("report", "-o", "-", *files) for files in ([], [str(cluster.dir / "log/slurmctld.log")])
    ]
    for page in pages:
        assert [int(figure(page, label)) for label in ("Jobs killed by", "Requeues after")] == logged
    assert ("the agent only observed" in pages[0]) == bool(mode)


def test_the_config_reloads_and_a_bad_edit_changes_nothing(slurm, agent):
    cluster = slurm()
    product = agent(cluster, "observe_only = true")
    good = product.config.read_text().replace("observe_only = true", "")
    product.ok("open", "a", "--for", "1h")
    product.config.write_text(good)
    until(cluster.reserved, "the exclusion")
    for bad, said in (
        (f"{good}\n[oops", "not valid TOML"),
        (good.replace('"hpc"', '"other"'), "only when the agent is restarted"),
    ):
        product.config.write_text(bad)
        product.running.await_output(said)
    product.config.write_text(f"{good}\n[oops")
    until(
        lambda: "not valid TOML" in (product.status()["agent"]["problem"] or ""), "status to say so", every=1
    )
    assert "keeps its last good config" in product.run("doctor").stdout
    product.ok("close", "a")
    until(lambda: not cluster.reserved(), "the agent to go on working")
    product.config.write_text(good)
    until(lambda: product.status()["agent"]["healthy"], "the problem to go", every=1)
    reloads = product.running.output().count("reloaded")
    product.running.popen.send_signal(signal.SIGHUP)
    until(lambda: product.running.output().count("reloaded") > reloads, "the reload")
