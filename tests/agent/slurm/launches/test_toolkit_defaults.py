"""Partitions and templates as Cluster Toolkit's own blueprints have them."""

import json

import pytest

from lab.wait import until
from tests.helpers import ELSEWHERE, ZONE_A, ZONE_C, a_pass, made, reaches

pytestmark = pytest.mark.slurm
BUDGET = '[budget]\nper_month = 30\n[prices]\n"a2-highgpu-1g" = 101\n"a2-highgpu-1g spot" = 1'


def test_a_vm_that_outlasts_its_job_is_kept_from_the_next_though_each_takes_whole_nodes(defended, compute):
    partition = {"a": "a Default=YES OverSubscribe=EXCLUSIVE"}
    cluster, product = defended(
        "spot = false", settings=BUDGET, spot=["a"], exclusive=False, partitions=partition
    )
    compute.run_out(ZONE_A, of=lambda shape: shape.spot)
    first = cluster.submit("-t2", run="true")
    reaches(cluster, first, "COMPLETED")
    (on_demand,) = cluster.allocated(first)
    until(lambda: on_demand in cluster.reserved(), "the VM to be closed")
    jobs = [cluster.submit("-t2", "--comment=alternatives=none"), cluster.submit("-t600")]
    a_pass(product)
    assert [on_demand in cluster.allocated(job) for job in jobs] == [False, False]


def test_a_slow_vm_is_kept_where_resume_timeout_is_infinite(defended, compute):
    cluster, _ = defended(ELSEWHERE, timers="SuspendTime=300 ResumeTimeout=65535", extra="ResumeTimeout=10")
    compute.run_out(ZONE_A)
    compute.boot_takes = 25
    reaches(cluster, cluster.submit("--no-requeue"), "RUNNING")
    assert ([launch.zone for launch in made(compute)], cluster.toolkit.api.deleted) == ([ZONE_C], [])


def test_on_demand_from_a_spot_template_needs_no_null(defended, compute):
    """The stand-in ignores nulls, and refuses a standard VM that has a spot VM's termination action."""
    cluster, _ = defended("spot = false", spot=["a"])
    sent = []

    def note(request, answer):
        if "bulkInsert" in request.url:
            sent.append(request.body)
        return answer()

    cluster.toolkit.api.fault = note
    compute.run_out(ZONE_A, of=lambda shape: shape.spot)
    reaches(cluster, cluster.submit(), "RUNNING")
    assert [launch.shape.spot for launch in made(compute)] == [False]
    assert ["sourceInstanceTemplate" in json.loads(body) for body in sent[:2]] == [True, False]
    assert "null" not in sent[1]
