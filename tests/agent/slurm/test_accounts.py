"""An exclusion and the site's accounts, on a real slurmdbd."""

import time
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from lab.wait import until
from tests.helpers import ZONE_A, a_pass

pytestmark = pytest.mark.slurm


def seconds_down(cluster):
    hour = time.time() // 3600
    edges = [f"{datetime.fromtimestamp(3600 * (hour + n), UTC):%FT%T}" for n in (-1, 0, 1)]
    cluster.run("sacctmgr", "-i", "rollup", edges[0], edges[-1])
    # Until half past, sreport leaves the present hour out of any longer period.
    report = ("sreport", "-nP", "-t", "seconds", "cluster", "utilization", "format=down")
    said = [cluster.run(*report, f"start={start}", f"end={end}").strip() for start, end in pairwise(edges)]
    return sum(int(seconds) for seconds in said if seconds) if any(said) else None


def test_an_exclusion_is_not_booked_as_downtime_as_an_ordinary_reservation_is(slurm, agent):
    cluster = slurm(suite="bookworm", accounting=True)
    product = agent(cluster)
    product.ok("open", "a", "--for", "1h")
    until(cluster.reserved, "the exclusion")
    a_pass(product)
    until(lambda: seconds_down(cluster) is not None, "the cluster to be in the accounts", every=2)
    assert seconds_down(cluster) == 0
    terms = ("starttime=now", "duration=60", "users=root", "nodes=hpc-b-0")
    cluster.run("scontrol", "create", "reservation", "reservationname=team", *terms)
    until(lambda: seconds_down(cluster), "the other reservation to be booked", every=2)
    assert cluster.run("sacctmgr", "-nP", "show", "reservation", "format=name").split() == ["team"]


def test_the_reservation_is_not_rewritten_for_each_probe(slurm, compute, agent):
    cluster = slurm()
    agent(cluster, "lease = 3000")
    compute.run_out(ZONE_A)
    cluster.submit()
    until(lambda: len(compute.failures()) == 3, "two probes")
    assert (cluster.log().count("Created reservation"), cluster.log().count("Updated reservation")) == (1, 0)
