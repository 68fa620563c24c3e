"""When a failed prolog is blamed on an alternative, and which holds are then released."""

import pytest

from capacity_circuit.offering import OWN, Offering, OfferingKey
from circuit_agent.daemon.database import read_database
from circuit_agent.slurm.actions import Unhold
from circuit_agent.slurm.launches.unfit import Blame, UnfitNotes, UnfitVms
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Job, Snapshot
from tests.helpers import ZONE_A, ZONE_C, T, nodeset

N2, N2_AWAY = OfferingKey(ZONE_A, "n2"), OfferingKey(ZONE_C, "n2")
ALTERNATIVES = [
    Offering(
        name=key.circuit_name("a"), of="a", zones=(key.zone,), machine_type="n2", differs_in={"machine_type"}
    )
    for key in (N2, N2_AWAY)
]


@pytest.mark.parametrize(
    ("vms", "up_for", "failed_before", "released"),
    [
        ([N2], 10, [], ["0"]),
        ([OWN], 10, [], []),
        ([OfferingKey(ZONE_A, spot=False)], 10, [], []),
        ([N2, OWN], 10, [], []),
        ([N2], 1000, [], []),
        ([N2], 10, ["0"], []),
        ([N2, N2], 10, ["0", "1"], ["0", "1"]),
    ],
    ids=[
        "ours",
        "own",
        "same machine",
        "own too",
        "it had passed",
        "the job's fault",
        "a second unfit machine",
    ],
)
def test_only_a_hold_that_our_choice_caused_is_released(tmp_path, vms, up_for, failed_before, released):
    ledger, notes, a = Ledger(), read_database(tmp_path), nodeset()
    notes.remember(UnfitNotes(released={job: Blame(T - 99, "c3") for job in failed_before}))
    for number, offering in enumerate(vms):
        ledger.load(
            f"hpc-a-{number}", Launch(T - 2000, Stage.UP, T - up_for, job=str(number), offering=offering)
        )
    held = [
        Job(str(n), "PENDING", "p", submitted=T, reason="launch failed requeued held")
        for n in range(len(vms))
    ]
    offerings = {"a": [Offering.own_choice(a), *ALTERNATIVES]}
    reading = Reading(
        Snapshot(T + 1, [], {"p": a.names}, held), [], [a], a.names, [], True, offerings, ledger=ledger
    )
    unfit = UnfitVms(notes, print, ledger)
    unfit.observe(reading)
    actions = unfit.plan(reading, {}, T + 1).actions
    assert [action.jobs[0] for action in actions if isinstance(action, Unhold)] == released
    assert [bool(ledger.lesson(one, T + 1)) for one in ALTERNATIVES] == [bool(released)] * 2
