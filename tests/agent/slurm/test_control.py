"""`open`, `why`, `close`, observe-only mode and metrics, on a real Slurm."""

import json
import re
import urllib.request

import pytest

from lab.layout import WITH_FALLBACK
from lab.processes import free_port
from lab.sandbox import NOBODY
from lab.wait import until
from tests.helpers import ZONE_A, a_pass, lands, login_node, reaches

pytestmark = pytest.mark.slurm
HOSTILE = "drill \x1b[2J<b>$(x)</b>\nnext"


@pytest.mark.parametrize("where", ["embedded", pytest.param("cloud", marks=pytest.mark.cloud)])
def test_open_why_and_close(slurm, agent, request, where):
    cloud = request.getfixturevalue("deploy")() if where == "cloud" else None
    cluster = slurm(
        partitions=WITH_FALLBACK,
    )
    product = agent(
        cluster,
        cloud.config("hpc") if cloud else "",
        env={"SUDO_USER": "alice", **(cloud.env if cloud else {})},
    )
    user = login_node(cluster)

    assert "only root and the agent's own user" in product.run("open", "a", "--for", "2h", user=NOBODY).stderr
    product.ok("open", "a", "--for", "2h", "--reason", HOSTILE)
    until(cluster.reserved, "the exclusion")
    job = cluster.run(
        "sbatch", "--parsable", "-o", "/dev/null", "-p", "only-a", "--wrap=sleep 60", user=NOBODY
    ).strip()
    until(lambda: product.nodeset("a")["waiting_jobs"] == 1, "the job to wait", every=1)
    said = user("why", job)
    assert "alice took it out" in said
    assert "drill \\x1b[2J<b>$(x)</b>\\nnext" in said
    assert f"scontrol update jobid={job} partition=main" in said
    assert all("alice took it out" in user("why", subject) for subject in ("a", "hpc-a-3"))
    assert "Nothing is excluded in b" in user("why", "b")
    assert "alice took it out" in cluster.run("scontrol", "show", "reservations", user=NOBODY)
    assert "took it out" in product.ok("status", user=NOBODY)
    assert product.run("close", "a", user=NOBODY).returncode == 1
    a_pass(product)
    assert not cluster.allocated(job)
    if cloud:
        until(
            lambda: (
                json.loads(product.ok("status", "--all", "--json"))["clusters"][0]["nodesets"][0]["source"]
                == "alice"
            ),
            "the fleet",
        )
        assert cloud.store.client.document("circuits", "nodeset hpc a").get().get("state") == "open"

    product.ok("close", "a", "--reason", "done")
    lands(cluster, job, "a")
    assert "\x1b" not in product.running.output()
    fleet = ["--all"] if cloud else []
    until(
        lambda: (
            re.findall(r"(opened|closed) hpc/a", product.ok("report", "-o", "-", *fleet))
            == ["closed", "opened"]
        ),
        "the history",
        every=2,
    )


def test_why_gives_the_cause_the_outlook_and_what_to_do(slurm, compute, agent):
    cluster = slurm(
        partitions=WITH_FALLBACK,
    )
    product, user = agent(cluster), login_node(cluster)
    compute.run_out(ZONE_A, "quota")
    job = cluster.submit("-p", "only-a")
    until(cluster.reserved, "the exclusion")
    reaches(cluster, job, "PENDING")
    for said in (user("why", job), product.ok("why", job)):
        for part in (
            "because of a quota",
            "Quota 'NVIDIA_A100_GPUS' exceeded",
            "There is room again only",
            "to raise is NVIDIA_A100_GPUS",
        ):
            assert part in said
    # Only the agent knows the time, since the reservation is not rewritten for it. A probe may be running now.
    until(lambda: "is tried again from" in product.ok("why", job), "the next probe's time", every=1)
    assert "No shortage holds it back" in user("why", "hpc-b-0")
    held = cluster.submit("--hold", "--array=1-9:2", "-p", "only-a")
    assert user("why", f"{held}_3").endswith(
        "is not waiting for nodes. Slurm's own reason is: JobHeldUser.\n"
    )
    assert "Slurm has no job" in product.run("why", f"{held}_99").stderr
    assert "because of a quota" in user("why", "only-a")
    assert "did you mean hpc-a-1" in product.run("why", "hpc-a1").stderr
    assert "Slurm has no job 99" in product.run("why", "99").stderr
    product.running.stop()
    assert "was stopped" in product.ok("open", "b", "--for", "1m")


def test_observe_only_decides_and_records_and_changes_nothing(slurm, compute, agent):
    cluster, port = slurm(later_toolkit=False, sync_every=None), free_port()
    product = agent(
        cluster, f'observe_only = true\n[metrics]\nport = {port}\ntextfile = "{cluster.dir}/agent.prom"'
    )
    compute.run_out(ZONE_A)
    job = cluster.submit()
    product.running.await_output(f"would move job {job}")
    a_pass(product)
    assert product.nodeset("a")["cause"] == "stockout"
    assert (cluster.reserved(), "DOWN" in cluster.state("hpc-a-0"), "setting begin" in cluster.log()) == (
        set(),
        True,
        False,
    )
    assert product.running.output().count("would return hpc-a-0") == 1
    served = (
        urllib.request.build_opener(urllib.request.ProxyHandler({}))
        .open(f"http://127.0.0.1:{port}/metrics")
        .read()
        .decode()
    )
    for text in (served, (cluster.dir / "agent.prom").read_text()):
        assert 'capacity_circuit_allowance{nodeset="b"} +Inf' in text
        assert re.search(r'capacity_circuit_state{cause="stockout",nodeset="a",state="(half-)?open"} 1', text)
