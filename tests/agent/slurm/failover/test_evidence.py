"""What the agent believes, and that failover needs no log."""

from datetime import UTC, datetime, timedelta

import pytest

from lab.layout import WITH_FALLBACK
from lab.sandbox import NOBODY
from lab.wait import until
from tests.helpers import NEVER, ZONE_A, a_pass, lands, reaches

pytestmark = pytest.mark.slurm


@pytest.fixture
def forge(slurm):
    """Starts a cluster in which an ordinary user writes whole lines of slurmctld's log, as a job's name."""
    cluster = slurm(sync_every=None)
    job = cluster.run("sbatch", "--parsable", "-H", "-o", "/dev/null", "--wrap=true", user=NOBODY).strip()

    def write(message):
        line = f"[{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}.999] {message}"
        cluster.run("scontrol", "update", f"jobid={job}", f"name=x\n{line}\n", user=NOBODY)
        until(
            lambda: f"\n{line}\n" in cluster.log() or cluster.version >= (26, 5), "the line to be in the log"
        )

    return cluster, write


def test_a_jobs_name_opens_no_circuit(forge, agent):
    cluster, write = forge
    product = agent(cluster)
    write("update_node: node hpc-a-0 reason set to: GCP Error: QUOTA_EXCEEDED")
    write("Marking nodes hpc-b-0 as DOWN, reason: GCP Error: QUOTA_EXCEEDED")
    a_pass(product)
    assert ([one["state"] for one in product.status()["nodesets"]], cluster.reserved()) == (
        ["closed"] * 2,
        set(),
    )


@pytest.mark.parametrize(
    "line", ["update_node: node hpc-a-5 reason set to: theirs", "node hpc-a-5 returned to service"]
)
def test_a_jobs_name_neither_replaces_nor_suppresses_a_reason(forge, agent, line):
    cluster, write = forge
    product = agent(cluster)
    cluster.update("hpc-a-5", "state=drain", "reason=GPU0 Xid 79")
    a_pass(product)
    write(line)
    cluster.update("hpc-a-5", "reason=Unbacked instance")
    assert (
        until(lambda: "(" in (reason := cluster.reason("hpc-a-5")) and reason, "a reason")
        == "GPU0 Xid 79 (Unbacked instance)"
    )


def summer_time_has_just_ended():
    end = datetime.now(UTC) + timedelta(minutes=50)
    return f"STD0DST,{(end.timetuple().tm_yday + 180) % 365}/0,{end.timetuple().tm_yday - 1}/{end:%H:%M}"


@pytest.mark.parametrize(
    ("extra", "zone"),
    [
        ("LogTimeFormat=thread_id", lambda: "UTC"),
        ("LogTimeFormat=short", lambda: "UTC"),
        ("", summer_time_has_just_ended),
        ("", lambda: "PST8"),
    ],
    ids=["thread_id", "short", "the repeated hour", "another time zone"],
)
def test_neither_the_logs_format_nor_the_time_zone_matters(slurm, compute, agent, extra, zone):
    cluster = slurm(partitions=WITH_FALLBACK, extra=f"{NEVER}\n{extra}", sync_every=None)
    product = agent(cluster, env={"TZ": zone()})
    cluster.submit("--hold")
    until(lambda: "SchedulerParameters" in cluster.log(), "the last of Slurm's start-up messages")
    a_pass(product)
    update = "scontrol update nodename=hpc-b-3"
    cluster.run("sh", "-c", f"{update} state=drain reason=mine; {update} reason='Unbacked instance'")
    until(lambda: cluster.reason("hpc-b-3") == "mine (Unbacked instance)", "the reason to come back")
    compute.run_out(ZONE_A)
    lands(cluster, cluster.submit(), "b", restarts=1)


@pytest.mark.parametrize(
    "platform", ["cluster-toolkit", pytest.param("soperator", marks=pytest.mark.no_hook)]
)
def test_a_job_is_moved_where_there_is_no_log_at_all(slurm, compute, agent, platform):
    cluster = slurm(
        partitions=WITH_FALLBACK,
        extra=f"{NEVER}\nSlurmctldLogFile=/dev/null",
        timers="SuspendTime=300 SuspendTimeout=20 ResumeTimeout=20",
        toolkit_log=False,
        sync_every=None,
    )
    agent(cluster, f'platform = "{platform}"')
    (compute.mute_zones.add if platform == "soperator" else compute.run_out)(ZONE_A)
    lands(cluster, cluster.submit(), "b", restarts=1)


def test_an_epilogs_drain_is_kept_like_an_administrators(slurm, agent):
    cluster = slurm(exclusive=False, extra="Epilog=/bin/false", sync_every=None)
    product = agent(cluster)
    reaches(cluster, cluster.submit("-w", "hpc-a-0", run="true"), "COMPLETED")
    reason = until(lambda: cluster.reason("hpc-a-0"), "the drain")
    until(lambda: reason in product.ok("why", "hpc-a-0").partition("\n")[2], "the agent to note it", every=1)
    cluster.toolkit.api.stop("hpc-a-0", "delete", delete=True)
    cluster.update("hpc-a-0", "state=down", "reason=Unbacked instance")
    until(lambda: cluster.reason("hpc-a-0") == f"{reason} (Unbacked instance)", "the reason to come back")
