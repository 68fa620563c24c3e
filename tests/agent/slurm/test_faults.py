"""Faults on real daemons. None may lose a job, a reason or evidence."""

import errno
import re
import sqlite3
from pathlib import Path

import pytest

from capacity_circuit.hostlist import expand
from lab.layout import WITH_FALLBACK
from lab.product import Product
from lab.wait import until
from tests.helpers import NEVER, ZONE_A, a_pass, lands, reaches

pytestmark = pytest.mark.slurm
A, OURS = expand("hpc-a-[0-7]"), "reservationname=capacity-circuit-a"


def meddle(cluster, pattern, before="", after=""):
    """Run some shell around the agent's scontrol calls that match. The lab's own calls do not pass this way."""
    real = cluster.box.bin / "real-scontrol"
    if not real.exists():
        (cluster.box.bin / "scontrol").rename(real)
    cluster.box.script(
        "bin/scontrol",
        f'case "$*" in {pattern}) {before or ":"}; {real} "$@"; {after or "exit"};; *) exec {real} "$@";; esac',
    )


def drilled(product, cluster):
    product.ok("open", "a", "--for", "1h")
    until(lambda: cluster.reserved() == A, "the exclusion")


@pytest.mark.parametrize("after", ["create*", "*state=power_down", "*starttime=now"])
def test_kill_9_in_the_middle_of_a_pass(slurm, compute, agent, after):
    cluster = slurm(later_toolkit=False, partitions=WITH_FALLBACK, extra=NEVER, sync_every=None)
    cluster.update("hpc-a-5", "state=drain", "reason=mine")
    meddle(cluster, after, after="kill -9 $PPID")
    first = agent(cluster)
    compute.run_out(ZONE_A)
    job = cluster.submit()
    assert first.running.popen.wait(120) == -9
    meddle(cluster, "nothing")
    second = agent(cluster)
    lands(cluster, job, "b")
    until(lambda: "POWERED_DOWN" in cluster.state("hpc-a-0"), "the node's return")
    assert (cluster.job(job)["Restarts"], cluster.reason("hpc-a-5"), second.nodeset("a")["cause"]) == (
        "1",
        "mine",
        "stockout",
    )


@pytest.mark.slow
def test_with_the_agent_dead_the_exclusion_lapses_even_across_a_restart_of_slurmctld(slurm, agent):
    cluster = slurm(
        partitions=WITH_FALLBACK,
    )
    product = agent(cluster, "lease = 20")
    drilled(product, cluster)
    job = cluster.submit("-p", "only-a")
    until(
        lambda: re.search(r"PURGE_COMP=00:01:[2-5]", cluster.run("scontrol", "show", "res")),
        "the lease to be renewed",
        every=2,
    )
    assert not cluster.allocated(job)
    product.running.kill()
    cluster.stop_controller()
    cluster.start_controller()
    lands(cluster, job, "a", timeout=180)


def test_slurmctld_restarted_reconfigured_and_hung(slurm, compute, agent):
    cluster = slurm(partitions=WITH_FALLBACK, extra=NEVER)
    product = agent(cluster)
    running = cluster.submit("-w", "hpc-b-3")
    reaches(cluster, running, "RUNNING")
    drilled(product, cluster)
    cluster.stop_controller()
    cluster.start_controller()
    cluster.run("scontrol", "reconfigure")
    a_pass(product)
    assert cluster.reserved() == A
    cluster.signal_controller("STOP")
    product.ok("close", "a")
    product.running.await_output("did not answer in 30 s")
    cluster.signal_controller("CONT")
    until(lambda: not cluster.reserved(), "the close to take effect")
    compute.run_out(ZONE_A)
    lands(cluster, cluster.submit("--exclusive"), "b")
    assert (cluster.job(running)["JobState"], cluster.job(running)["Restarts"]) == ("RUNNING", "0")


def test_a_pass_that_cannot_read_slurm_still_reports_the_stranded_partition(slurm, agent):
    cluster = slurm()
    product = agent(cluster)
    product.ok("open", "a", "--for", "1h")
    stranded = until(lambda: product.status()["stranded_partitions"], "the partition to have nothing left")
    cluster.stop_controller()
    until(lambda: product.status()["agent"]["problem"], "a pass to fail", every=2)
    assert product.status()["stranded_partitions"] == stranded


def test_while_slurm_refuses_the_exclusion_nothing_is_freed_to_fail_again(slurm, compute, agent):
    cluster = slurm(later_toolkit=False, partitions=WITH_FALLBACK, extra=NEVER, sync_every=None)
    meddle(cluster, "create*", before="echo Access denied >&2; exit 1")
    product = agent(cluster)
    compute.run_out(ZONE_A)
    job = cluster.submit()
    product.running.await_output("could not exclude hpc-a-[0-7]: scontrol failed: Access denied")
    until(
        lambda: int(cluster.run("date", "+%s")) > int(cluster.job(job)["SubmitTime"]) + 3,
        "the job to be due to move",
    )
    a_pass(product)
    assert (len(compute.launches), "setting begin" in cluster.log()) == (1, False)
    meddle(cluster, "nothing")
    lands(cluster, job, "b")
    assert cluster.job(job)["Restarts"] == "1"


def test_our_reservation_deleted_or_edited_by_hand(slurm, agent):
    cluster = slurm()
    product = agent(cluster)
    drilled(product, cluster)
    sound = r"(?s)Duration=36[45]-.*Nodes=hpc-a-\[0-7\] .*PURGE_COMP=00:0[5-7]:.*Users=root .*took it out"
    edits = [
        "nodes=hpc-b-0",
        "flags-=purge_comp",
        "flags+=purge_comp=99-00:00:00",
        "duration=5",
        "users=daemon",
        "comment=x",
    ]
    for command in [("delete", OURS), *(("update", OURS, edit) for edit in edits)]:
        cluster.run("scontrol", *command)
        a_pass(product)
        assert re.search(sound, cluster.run("scontrol", "show", "res")), command


@pytest.mark.no_hook  # Only one of them would hear of launches through it.
def test_two_agents_do_not_fight_and_the_second_takes_over(slurm, compute, agent):
    cluster = slurm(partitions=WITH_FALLBACK, extra=NEVER)
    first = agent(cluster, "lease = 30")
    assert "another agent is using" in first.run("agent", "--once").stderr
    second = agent(
        cluster, config=cluster.config("lease = 30").replace("agent-state", "backup-state"), name="backup"
    )
    first.ok("open", "b", "--for", "1h")  # The second knows nothing of this.
    until(cluster.reserved, "the exclusion")
    a_pass(second)
    assert ("keeps this exclusion" in second.nodeset("b")["note"], "release" in second.running.output()) == (
        True,
        False,
    )
    first.ok("close", "b")

    compute.run_out(ZONE_A)
    job = cluster.submit()
    lands(cluster, job, "b")
    a_pass(second)

    def gives_way(product):
        return "keeps this exclusion" in (product.nodeset("a")["note"] or "")

    owner, other = (first, second) if gives_way(second) else (second, first)
    owner.running.kill()
    until(lambda: not gives_way(other), "the other to take over", every=2)
    a_pass(other)
    assert (cluster.reserved(), cluster.job(job)["Restarts"]) == (A, "1")


def test_a_full_disk(slurm, compute, stack):
    cluster = slurm(partitions=WITH_FALLBACK, extra=NEVER)
    product, folder = Product(cluster.box, cluster.config()), cluster.dir / "agent-state"
    folder.mkdir()
    small_disk = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f'mount -t tmpfs -o size=1m tmpfs {folder} && exec "$@"',
        "sh",
    ]
    running = stack.enter_context(product.agent(prefix=small_disk))
    disk = Path(f"/proc/{running.popen.pid}/root{folder}")
    with pytest.raises(OSError, match=f"Errno {errno.ENOSPC}"):
        (disk / "filler").write_bytes(bytes(2**21))
    compute.run_out(ZONE_A)
    lands(cluster, cluster.submit(), "b")
    assert "so evidence is kept in memory" in running.output()
    (disk / "filler").unlink()
    until(lambda: b'"cause":"stockout"' in (disk / "state.db").read_bytes(), "the evidence to be saved")


def test_the_agent_starts_again_with_its_disk_full(slurm, compute, stack):
    cluster = slurm(partitions=WITH_FALLBACK, extra=NEVER)
    product, folder = Product(cluster.box, cluster.config()), cluster.dir / "agent-state"
    folder.mkdir()
    once_then_full = (
        f'mount -t tmpfs -o size=1m tmpfs {folder}; "$@" --once; cat /dev/zero > {folder}/filler; exec "$@"'
    )
    running = stack.enter_context(
        product.agent(prefix=["unshare", "--mount", "sh", "-c", once_then_full, "sh"])
    )
    compute.run_out(ZONE_A)
    lands(cluster, cluster.submit(), "b")
    assert "so evidence is kept in memory" in running.output()


def test_a_corrupt_state_file_is_kept_and_a_newer_one_is_left_alone(slurm, compute):
    cluster = slurm()
    product, file = Product(cluster.box, cluster.config()), cluster.dir / "agent-state/state.db"
    compute.run_out(ZONE_A)
    cluster.submit()
    until(lambda: product.ok("agent", "--once") or cluster.reserved(), "the exclusion", every=1)
    for damage in (
        lambda: file.write_bytes(b"not a database" * 99),
        lambda: sqlite3.connect(file, isolation_level=None).execute("UPDATE notes SET json = '{'"),
    ):
        damage()
        assert "is corrupt; starting afresh" in product.run("agent", "--once").stderr
        assert (product.nodeset("a")["cause"], cluster.reserved()) == (
            "stockout",
            A,
        )  # Seen again in the logs.
    assert b"not a database" * 99 in [kept.read_bytes() for kept in file.parent.glob("state.corrupt-*")]

    sqlite3.connect(file, isolation_level=None).execute("PRAGMA user_version = 9")
    before = file.read_bytes()
    for command in (("agent", "--once"), ("status",), ("close", "a")):
        done = product.run(*command)
        assert (done.returncode, "format 9, from a later release" in done.stderr) == (1, True)
    assert file.read_bytes() == before


def test_a_nodeset_resized_or_removed_while_it_is_excluded(slurm, agent):
    cluster = slurm()
    blueprint = cluster.dir / "config.yaml"
    blueprint.write_text("slurm_cluster_name: hpc\nnodeset: {a: {node_count_dynamic_max: 4}}")
    product = agent(
        cluster, config=f'cluster = "hpc"\nstate_dir = "{cluster.state_dir}"\ntoolkit_config = "{blueprint}"'
    )
    a_pass(product)
    product.ok("open", "a", "--for", "1h")
    for nodesets, reserved in (
        ("a: {node_count_dynamic_max: 99}", A),
        ("a: {node_count_dynamic_max: 2}", expand("hpc-a-[0-1]")),
        ("", set()),
    ):
        blueprint.write_text(f"slurm_cluster_name: hpc\nnodeset: {{{nodesets}}}")
        a_pass(product)
        assert cluster.reserved() == reserved


@pytest.mark.parametrize(
    "ours", [pytest.param("power_down", marks=pytest.mark.no_hook), "power_down_force", "resume"]
)
def test_a_drain_between_our_read_and_our_command_is_put_back(slurm, compute, agent, ours):
    cluster = slurm(later_toolkit=False, sync_every=None)
    drain = f"{cluster.box.bin}/real-scontrol update nodename=hpc-a-0 state=drain reason='just in time'"
    meddle(cluster, f"*hpc-a-0?state={ours}", before=drain)
    product = agent(cluster)
    compute.run_out(ZONE_A)
    cluster.submit()
    product.running.await_output("drain again hpc-a-0")
    a_pass(product)
    assert ("DRAIN" in cluster.state("hpc-a-0"), cluster.reason("hpc-a-0")) == (True, "just in time")


def test_a_reason_that_imitates_other_lines_fools_nothing(slurm, agent):
    cluster = slurm(partitions=WITH_FALLBACK, sync_every=None)
    product, now = agent(cluster), cluster.run("date", "+%FT%T.000").strip()
    error = "GCP Error: ZONE_RESOURCE_POOL_EXHAUSTED"
    imitations = [
        f"hpc-b-0|main|down+powering_up|root|0|{error}",
        f"NodeName=hpc-b-1 State=DOWN+POWERING_UP Reason={error}",
    ]
    imitations += [
        f"[{now}] update_node: node hpc-b-2 reason set to: {error}",
        f"[{now}] Marking nodes hpc-b-3 as DOWN, reason: {error}",
    ]
    cluster.update("hpc-a-[1-2]", "state=drain", "reason=" + "\n".join(["mine", *imitations]))
    a_pass(product)
    assert ([one["state"] for one in product.status()["nodesets"]], cluster.reserved()) == (
        ["closed"] * 2,
        set(),
    )
