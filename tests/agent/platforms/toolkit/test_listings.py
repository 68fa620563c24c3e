"""The VM with which the agent tests home, as the scripts' listings meet it."""

import time

import pytest

from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook import listings
from lab import shapes


@pytest.mark.parametrize(
    ("age", "deleted"), [(20, []), (900, [("DELETE", "zones/z/instances/hpc-a-999999")])]
)
def test_the_toolkit_never_sees_it_and_one_that_was_left_behind_is_deleted(monkeypatch, age, deleted):
    calls = []
    monkeypatch.setattr(listings, "_call", lambda _, *call: calls.append(call))
    made = shapes.stamp(time.time() - age)
    vms = [
        {"name": name, "zone": "projects/p/zones/z", "status": "RUNNING", "creationTimestamp": made}
        for name in ("hpc-a-999999", "hpc-a-9")
    ]
    listings.Listings(lambda _: {"not_to_restart": []}, in_a_hurry=False).page_read(
        None, {"items": {"z": {"instances": vms}}}, 0
    )
    assert ([vm["name"] for vm in vms], calls) == (["hpc-a-9"], deleted)
