"""The agent validates what comes on its socket."""

import json

import pytest

from capacity_circuit.decision import Decision
from capacity_circuit.offering import Offering
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.asking import as_line
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import (
    Insert,
    Instructions,
    Progress,
    Recap,
)
from circuit_agent.platforms.toolkit.hook.installing import version
from circuit_agent.slurm.launches.dispatch import Dispatcher
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.launches.wire import reply_to
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.snapshot import Snapshot
from tests.helpers import ZONE_A, T, nodeset

NEW = Progress(
    "s", Recap(["r"], []), {"r": Insert(f"zones/{ZONE_A}", {"perInstanceProperties": {"hpc-a-0": {}}})}
)


@pytest.fixture
def dispatcher():
    dispatcher, offerings = Dispatcher(Ledger(), T), {"a": [Offering.own_choice(nodeset())]}
    dispatcher.picture = Picture(Snapshot(T, [], {}), [nodeset()], offerings, {"a": Decision()})
    return dispatcher


def test_the_hook_can_read_the_reply_and_the_choice_is_logged(dispatcher, caplog):
    caplog.set_level("INFO")
    (order,) = Instructions.read(json.loads(reply_to(as_line(NEW, version(), T), dispatcher, T))).orders
    assert (order.nodes, order.path, order.own) == (["hpc-a-0"], f"zones/{ZONE_A}/instances/bulkInsert", True)
    assert caplog.messages == ["for hpc-a-0: try own choice, because nothing is known against the own choice"]


@pytest.mark.parametrize(
    "line",
    [as_line(NEW, "another", T), as_line(NEW, version(), T - 5), b'{"hook": "old", "time": 1, "open": []}'],
    ids=["of another release", "stale", "of release 0.3.0"],
)
def test_a_message_that_is_not_for_this_agent_now_gets_no_reply(dispatcher, line):
    assert (reply_to(line, dispatcher, T), dispatcher.ledger.launches) == (b"", {})


@pytest.mark.parametrize(
    ("old", "new"), [(b'"Progress"', b'"Other"'), (b'["r"]', b"7"), (b'"place"', b'"zone"'), (b"}\n", b"")]
)
def test_a_malformed_one_changes_nothing(dispatcher, old, new):
    with pytest.raises(ValueError):
        reply_to(as_line(NEW, version(), T).replace(old, new), dispatcher, T)
    assert not dispatcher.ledger.changed
