"""Many nodesets at once, whose commands go to one run of scontrol."""

import time

import pytest

from capacity_circuit.errors import Problem
from circuit_agent.slurm.client import Client
from circuit_agent.slurm.exclusions import Release
from circuit_agent.slurm.reservation_text import read
from circuit_agent.slurm.script import as_script
from lab.wait import until
from tests.helpers import STOCKOUT, ZONE_A, a_pass, login_node

pytestmark = pytest.mark.slurm
HOSTILE = """it's " nodes=ALL \t\x15 \\ né"""


def test_all_are_excluded_and_an_errors_text_stays_text(slurm, agent):
    names = [f"a{n}" for n in range(20)]
    cluster = slurm(sizes=dict.fromkeys([*names, "b"], 2), partitions={"main": "ALL"}, sync_every=None)
    product = agent(cluster)
    a_pass(product)
    cluster.update(
        ",".join(f"hpc-{name}-0" for name in names), "state=down", f"reason={STOCKOUT} {HOSTILE}\nshutdown\n."
    )
    until(lambda: len(cluster.reserved()) == 40, "the exclusions")
    until(lambda: "DOWN" not in cluster.state("hpc-a19-0"), "the nodes' return")
    a_pass(product)
    assert "hpc-b-0" not in cluster.reserved()
    assert "because of a stockout" in login_node(cluster)("why", "hpc-a7-1")
    comments = [one.comment for one in Client(cluster.box.bin).read(time.time()).reservations.values()]
    assert {(one.because, bool(one.agent)) for one in map(read, comments)} == {
        (f"a stockout in {ZONE_A}", True)
    }
    assert ("could not" in product.running.output(), product.status()["agent"]["healthy"]) == (False, True)


def test_a_failure_in_the_middle_of_a_script_is_noticed(slurm):
    cluster = slurm(sync_every=None)
    with pytest.raises(Problem, match="eservation"):
        Client(cluster.box.bin).run("scontrol", script=as_script([Release("missing")]) + "ping\n")
