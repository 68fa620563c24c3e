"""Listings of VMs, which several of the Toolkit's scripts make at once."""

from capacity_circuit.offering import Offering
from circuit_agent.slurm.launches.endings import examine
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Launch, Ledger, Stage
from circuit_agent.slurm.snapshot import Snapshot
from tests.helpers import ZONE_A, ZONE_C, T, nodeset

NODE = "hpc-a-0"


def a_spot_vm():
    ledger = Ledger()
    ledger.put(NODE, Launch(T, Stage.UP, zone=ZONE_A, created=T, listed_as_spot=True))
    offerings = {"a": [Offering.own_choice(nodeset(zones=[zone])) for zone in (ZONE_A, ZONE_C)]}
    picture = Picture(Snapshot(T, [], {}), [nodeset()], offerings, {})

    def hear(status, listed, heard, **more):
        listing = {"vms": {NODE: f"{status} spot"}, "listed_at": T + listed, **more}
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
    assert hear("TERMINATED", 12, 13) == {"not_to_restart": [NODE], "questions": []}
