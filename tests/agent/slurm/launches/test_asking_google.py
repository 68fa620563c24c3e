"""Regional requests, rate limits and listings, through the hook in a real Slurm's scripts."""

import threading

import pytest

from lab.sandbox import NOBODY
from lab.wait import until
from tests.helpers import ZONE_A, ZONE_B, ZONE_C, made, reaches

pytestmark = pytest.mark.slurm


def test_a_job_gets_the_last_zone_in_one_request_while_the_list_that_has_the_cause_hangs(defended, compute):
    cluster, product = defended(f'zones = ["{ZONE_B}", "{ZONE_C}"]')
    api, answered = cluster.toolkit.api, threading.Event()
    api.gives_causes = False

    def hanging(request, answer):
        if "/operations?" in request.url:
            answered.wait(120)
        return answer()

    api.fault = hanging
    compute.run_out(ZONE_A)
    compute.run_out(ZONE_B)
    job = cluster.submit("--nodes=2", "--no-requeue")
    until(lambda: made(compute), "its VMs")
    answered.set()
    reaches(cluster, job, "RUNNING")
    assert [(launch.zone, launch.failed) for launch in compute.launches] == [(ZONE_A, True), (ZONE_C, False)]
    until(lambda: product.nodeset("a")["cause"] == "stockout", "the cause to be known", every=1)
    assert not api.limits.refused


def test_two_users_jobs_outwait_a_rate_limit_together_and_keep_their_own_choice(defended, compute):
    cluster, _ = defended(f'zones = ["{ZONE_C}"]', sizes={"a": 6})
    limits = cluster.toolkit.api.limits
    limits.launches, compute.boot_takes = 0, 600
    cluster.submit("--array=1-5", "--no-requeue")
    cluster.submit(f"--uid={NOBODY}", "--chdir=/tmp")
    until(lambda: limits.refused["Queries"] > 7, "several tries")
    assert (cluster.dir / "agent-state/launches/pause-of-launches").exists()
    limits.launches = 100
    until(lambda: len(compute.vms) == 6, "the VMs")
    assert set(compute.vms.values()) == {ZONE_A}
