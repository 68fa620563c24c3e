"""`replay` of a real cluster's logs finds the outages that its agent recorded."""

import json

import pytest

from lab.layout import WITH_FALLBACK
from lab.wait import until
from tests.helpers import NEVER, ZONE_A, a_pass, lands, reaches

pytestmark = pytest.mark.slurm


def replayed(product, cluster, *logs):
    result = json.loads(product.ok("replay", "--json", *(str(cluster.dir / "log" / name) for name in logs)))
    causes = {one["cause"] for one in result["events"]} - {"success"}
    return [
        (one["nodeset"], one["outages"], one["next_probe"] is not None) for one in result["circuits"]
    ], causes


def assert_all_agree(product, cluster, cause, still_out):
    for logs in (["resume.log"], ["slurmctld.log"], ["resume.log", "slurmctld.log"]):
        assert replayed(product, cluster, *logs) == ([("hpc-a", 1, still_out)], {cause}), logs


def test_with_the_hook_resume_log_gives_the_agents_outage(slurm, compute, agent):
    """Slurm hears of no failure, so its own log has none."""
    cluster = slurm(partitions=WITH_FALLBACK)
    product = agent(cluster)
    compute.run_out(ZONE_A)
    lands(cluster, cluster.submit(), "b")
    assert replayed(product, cluster, "resume.log") == ([("hpc-a", 1, True)], {"stockout"})


@pytest.mark.no_hook
@pytest.mark.parametrize("later", [False, True], ids=["earlier", "later"])
@pytest.mark.parametrize(
    ("sort", "cause", "layout", "options"),
    [
        ("stockout", "stockout", {}, ()),
        ("quota", "quota", {}, ()),
        ("invalid", "configuration", {"zone_letters": {"a": "ac"}}, ()),
        ("stockout", "stockout", {"exclusive": False}, ("-N3",)),
    ],
    ids=["stockout", "quota", "configuration", "partial"],
)
def test_each_log_and_both_give_the_agents_outage(slurm, compute, agent, later, sort, cause, layout, options):
    cluster = slurm(partitions=WITH_FALLBACK, extra=NEVER, later_toolkit=later, **layout)
    product = agent(cluster)
    for zone in cluster.layout.zones("a"):
        compute.run_out(zone, sort, room=int("-N3" in options))
    cluster.submit(*options)
    until(cluster.reserved, "the exclusion")
    for zone in cluster.layout.zones("a"):
        compute.run_out(zone, sort)  # Or a probe would take the room that is left, and end the outage.
    until(lambda: "admin_comment to GCP" in cluster.log(), "the job to be told")
    until(lambda: "state set to DOWN" in cluster.log(), "its node to fail")
    assert product.nodeset("a")["cause"] == cause
    assert_all_agree(product, cluster, cause, still_out=True)
    if not layout:
        job = cluster.submit("-p", "only-a")
        until(lambda: len(compute.failures()) > 1, "a failed probe")
        compute.restock(ZONE_A)
        lands(cluster, job, "a")
        reaches(cluster, job, "RUNNING")
        a_pass(product)
        assert product.ok("report", "-o", "-").count(f'<i class="{cause}" ') == 1
        assert_all_agree(product, cluster, cause, still_out=False)


@pytest.mark.no_hook
def test_the_outage_is_found_though_the_later_toolkit_could_not_tell_a_killed_job_why(slurm, compute, agent):
    """It writes the cause on the job once that has been killed, when Slurm refuses it and logs nothing."""
    cluster = slurm(partitions=WITH_FALLBACK, extra=NEVER, later_toolkit=True)
    product = agent(cluster)
    compute.run_out(ZONE_A, "quota")
    cluster.submit("--no-requeue")
    until(cluster.reserved, "the exclusion")
    assert product.nodeset("a")["cause"] == "quota"
    for logs in (["resume.log"], ["slurmctld.log", "resume.log"], ["resume.log", "slurmctld.log"]):
        assert replayed(product, cluster, *logs) == ([("hpc-a", 1, True)], {"quota"}), logs
    assert replayed(product, cluster, "slurmctld.log")[0] == [("hpc-a", 1, True)]
