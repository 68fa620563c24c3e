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


@pytest.mark.parametrize("later", [False, True], ids=["earlier", "later"])
@pytest.mark.parametrize(
    ("sort", "cause", "layout", "options"),
    [
        ("stockout", "stockout", {}, ()),
        ("quota", "quota", {}, ("--no-requeue",)),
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
    if later and "--no-requeue" in options:
        # It writes the cause on the job once that has been killed, when Slurm refuses it and logs nothing.
        assert product.nodeset("a")["cause"] == cause
        for logs in (["resume.log"], ["slurmctld.log", "resume.log"], ["resume.log", "slurmctld.log"]):
            assert replayed(product, cluster, *logs) == ([("hpc-a", 1, True)], {cause}), logs
        assert replayed(product, cluster, "slurmctld.log")[0] == [("hpc-a", 1, True)]
        return
    until(lambda: "admin_comment to GCP" in cluster.log(), "the job to be told")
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
