"""No job is left worse off by being moved, on a real HTCondor pool."""

import time

import pytest

from circuit_agent.config import load
from circuit_agent.daemon.build import build_agent
from circuit_agent.daemon.database import open_database
from circuit_agent.htcondor.matching import PATIENCE
from lab import mig
from lab.product import Product
from lab.wait import until

pytestmark = pytest.mark.htcondor


def pins(pool, *options):
    """As they are written, in the queue's order."""
    return pool.box.run("condor_q", "-allusers", *options, "-af:r", "RequireId").replace('"', "").splitlines()


@pytest.fixture
def agent(pool, groups):
    """One whose clock can be put forward, while `first` is out of use. The groups have a GPU each."""
    text = mig.config(pool, f'bin_dir = "{pool.box.bin}"', *groups).replace('project = "lab-project"', "")
    product = Product(pool.box, text.replace("cpus = 2", "cpus = 2\ngpus = 1"))
    product.ok("open", "first", "--for", "1d")
    config = load(product.config)
    running = build_agent(config, open_database(config.state_dir))

    def a_pass(later=0):
        running.clock = lambda: time.time() + later
        running.run_pass()
        assert running.problems == []
        return pins(pool, "-constraint", "JobStatus == 1")

    return a_pass


def test_htcondor_says_which_jobs_match_the_fallback_even_while_it_is_busy_or_has_no_vm(pool, agent):
    def submit(capability, *lines, **keys):
        return pool.submit(
            "first", "request_gpus=1", f"require_gpus=Capability >= {capability}", *lines, **keys
        )

    picky = submit(8)
    pool.submit("second", "request_gpus=1", "request_cpus=2", run="sleep 900")
    assert agent() == ["second", "second"]  # Nothing is known of its VMs yet.
    pool.boot("second-0", "second", extra=pool.gpu(7.5) + "START = TARGET.Unwelcome isnt true\n")
    until(lambda: pool.ads("NumDynamicSlots == 1", "condor_status"), "the fallback to be full", every=1)
    submit("7 + $(Process)", number=2)
    submit(7, "+Unwelcome=true")
    assert agent() == ["first", "second", "first", "first"]
    assert "does not start it on second" in pool.ads(f"ClusterId == {picky}")[0]["CapacityCircuitWhy"]

    pool.box.run("condor_rm", "-all")
    pool.halt("second-0")
    until(lambda: not pool.ads("true", "condor_status"), "the VM to leave", every=1)
    submit("7 + $(Process)", number=2)
    assert agent() == ["second", "first"]


def test_a_moved_job_that_matches_and_does_not_start_is_brought_home_and_tried_again_later(pool, agent):
    pool.boot("second-0", "second")
    until(lambda: pool.ads("true", "condor_status"), "the execute point", every=1)
    pool.submit("first", "concurrency_limits=licence:9000000")  # More than there are.
    assert agent() == agent(10) == ["second"]
    assert agent(PATIENCE + 20) == agent(2 * PATIENCE) == ["first"]
    assert agent(4 * PATIENCE) == ["second"]


def test_release_leaves_every_job_pinned_as_its_owner_wrote(pool, groups, configure):
    waits, product = "requirements=false", configure()
    _, held, repinned, old = (pool.submit("first", waits) for _ in range(4))
    pool.submit("first", run="sleep 900")
    computed = pool.submit("first", waits, '+RequireId=ifThenElse(NumJobStarts > 1,"second","first")')
    factory = pool.submit("first", waits, "max_idle=1", number=5)
    until(lambda: len(pool.ads()) == 7, "the factory's first job", every=1)
    written = pins(pool)
    for cluster in (old, factory):  # As release 0.2.0 moved them.
        pool.box.run("condor_qedit", str(cluster), "CapacityCircuitHome", '"first"', "RequireId", '"second"')
    product.ok("open", "first", "--for", "1h")
    product.ok("agent", "--once")
    assert pins(pool) == [*["second"] * 5, written[5], "second"]
    assert "is an expression" in " ".join(product.ok("why", str(computed)).split())

    pool.box.run("condor_hold", str(held), str(old))
    pool.box.run("condor_qedit", str(repinned), "RequireId", '"third"')
    written[2] = "third"
    pool.boot("second-0", "second")
    until(lambda: pool.ads("JobStatus == 2"), "a moved job to run", every=1)
    product.ok("release")
    assert (pins(pool), pins(pool, "-factory")) == (written, ["first"])
    assert [ad["NumShadowStarts"] for ad in pool.ads("JobStatus == 2")] == [1]
    assert pool.ads("CapacityCircuitWhy isnt undefined") == []
