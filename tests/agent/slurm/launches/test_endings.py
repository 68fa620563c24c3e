"""Listings of VMs, which several of the Toolkit's scripts make at once."""

import pytest

from capacity_circuit.offering import Offering
from circuit_agent.platforms.toolkit import TOOLKIT
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import Listing, ListingReply
from circuit_agent.slurm.launches.endings import examine
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.preemptions import Preemptions, follow
from circuit_agent.slurm.snapshot import Group, Snapshot
from lab.shapes import stamp
from tests.helpers import ZONE_A, ZONE_C, T, nodeset

NODE = "hpc-a-0"


def a_spot_vm(last_pass=12):
    ledger = Ledger()
    ledger.load(NODE, Launch(T, Stage.UP, zone=ZONE_A, created=T, listed_as_spot=True))
    offerings = {"a": [Offering.own_choice(nodeset(zones=[zone])) for zone in (ZONE_A, ZONE_C)]}
    picture = Picture(Snapshot(T + last_pass, [], {}), [nodeset()], offerings, {})

    def hear(status, listed, heard, **more):
        listing = Listing({NODE: status}, [NODE], T + listed, **more)
        return examine(listing, ledger, picture, T + heard)

    return ledger, hear


def test_a_listing_that_a_later_one_has_overtaken_changes_nothing():
    ledger, hear = a_spot_vm()
    hear("TERMINATED", 10, 11, operations=[])
    hear("RUNNING", 9, 12)
    assert ledger.launches[NODE].ending.preempted
    hear("RUNNING", 13, 14)
    hear("TERMINATED", 10, 15, operations=[])
    assert ledger.launches[NODE].ending is None


def test_the_sync_does_not_restart_a_vm_whose_end_another_script_saw_first():
    _, hear = a_spot_vm()
    hear("TERMINATED", 10, 11, operations=[])
    assert hear("TERMINATED", 12, 13) == ListingReply(not_to_restart=[NODE])


def followed(before, ledger, time, *groups):
    return follow(before, Snapshot(T + time, groups, {}), [nodeset()], ledger, TOOLKIT)[0]


@pytest.mark.parametrize(("why", "count"), [("preempted", 1), ("hostError", 0)])
def test_the_reason_of_a_node_whose_vm_has_been_restarted_counts_for_nothing(why, count):
    ledger, hear = a_spot_vm()
    ending = {"operationType": f"compute.instances.{why}", "targetLink": f"/{NODE}"}
    hear("TERMINATED", 10, 11, operations=[ending | {"insertTime": stamp(T + 9)}])
    before = followed(Preemptions(), ledger, 12)
    hear("RUNNING", 14, 15)
    down = Group(frozenset([NODE]), frozenset(["down"]), reason="Preempted instance", time=T + 13)
    assert len(followed(before, ledger, 16, down).recent) == count


def test_a_preemption_counts_though_its_vm_is_restarted_before_the_next_pass():
    ledger, hear = a_spot_vm(last_pass=0)
    hear("TERMINATED", 10, 11, operations=[])
    hear("RUNNING", 14, 15)
    assert len(followed(Preemptions(), ledger, 16).recent) == 1
