"""The shutdown script and the retry transform, on a real HTCondor pool."""

import re

import pytest

from lab.wait import until
from tests.helpers import cli

pytestmark = pytest.mark.htcondor


def test_the_linux_script_requeues_a_running_job_which_completes_elsewhere(pool):
    pool.boot("first-0", "first")
    job = pool.submit(
        "first", run=f"trap '' TERM; touch {pool.dir}/started; until [ -e {pool.dir}/go ]; do sleep 1; done"
    )
    until((pool.dir / "started").exists, "the job to run")
    (pool.dir / "shutdown.sh").write_text(cli("htcondor-file", "linux-shutdown").stdout)
    pool.on("first-0", "sh", "shutdown.sh")
    until(lambda: pool.ads("JobStatus == 1"), "the job to be requeued", every=1)
    (pool.dir / "go").touch()
    pool.boot("first-1", "first")
    (done,) = until(lambda: pool.finished(job), "the job to finish", every=1)
    assert (done["ExitCode"], done["LastRemoteHost"].partition("@")[2]) == (0, "first-1.lab")


def test_the_transform_retries_its_codes_a_bounded_number_of_times_and_keeps_the_users_policy(start_pool):
    pool = start_pool(cli("htcondor-file", "retry-transform", "--code", "42", "--retries", "2").stdout)
    pool.boot("first-0", "first", cpus=4)
    runs = {
        pool.submit("first", run="exit 42"): [3],
        pool.submit("first", run="exit 41"): [1],
        pool.submit("first", run="exit 0"): [1],
        pool.submit("first", "max_retries=1", run="exit 7"): [2],
        pool.submit("first", "max_idle=1", run="exit 42", number=2): [3, 3],
    }
    held = {
        pool.submit("first", "on_exit_hold=ExitCode != 0", run=f"exit {code}"): times
        for code, times in ((7, 1), (42, 3))
    }
    until(lambda: [ad["JobStatus"] for ad in pool.ads()] == [5, 5], "every job to end or be held", 300, 1)
    assert {cluster: [ad["NumJobStarts"] for ad in pool.finished(cluster)] for cluster in runs} == runs
    assert {ad["ClusterId"]: ad["NumJobStarts"] for ad in pool.ads()} == held


def test_the_real_windows_codes_by_classad_evaluation(pool):
    expression = re.search(r"SET CapacityCircuitRetry (.*)", cli("htcondor-file", "retry-transform").stdout)[
        1
    ]

    def retried(code, completions=1):
        ad = f"[ExitBySignal = false; ExitCode = {code}; NumJobCompletions = {completions}]"
        return pool.box.run("classad_eval", "-quiet", ad, expression).split()[-1]

    assert [retried(code) for code in (-1073741502, -1073741205, 1073807364)] == ["true"] * 3
    assert [retried(0), retried(1), retried("undefined"), retried(-1073741502, 4)] == ["false"] * 4
