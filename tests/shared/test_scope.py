"""Which offering, and which circuits, an event is about."""

import pytest

from capacity_circuit.classify import SUCCESS, classify
from capacity_circuit.decision import Decision
from capacity_circuit.events import Event
from capacity_circuit.model import AUDIT, HOOK
from capacity_circuit.report import AlternativeRow, Report, Row, SentAttempt
from capacity_circuit.scope import offering_tried, scope
from capacity_circuit.sqlite_store import SqliteStore
from circuit_agent.base.reconciler import Observation
from circuit_agent.config import AlternativeConfig, Config
from circuit_agent.daemon.circuits import Circuits
from circuit_agent.daemon.database import Database
from circuit_agent.platforms.toolkit.alternatives import Original, resolve
from tests.helpers import OWN, ZONE_A, ZONE_C, T, nodeset

SPOT = nodeset(spot=True)
ELSEWHERE, ON_DEMAND = resolve(
    Original(SPOT), [AlternativeConfig(zones=[ZONE_C]), AlternativeConfig(spot=False)]
)
STOCKOUT = classify("ZONE_RESOURCE_POOL_EXHAUSTED vmType=a2-highgpu-1g reason=resource_availability")


def tried(zone, diagnosis, *attempts, reported_at=T + 1, unhooked=False, **fields):
    alternatives = tuple(AlternativeRow(one, Decision()) for one in (ELSEWHERE, ON_DEMAND))
    sent = tuple(SentAttempt(one.name, "hpc-a-0", T - 9 + n) for n, one in enumerate(attempts))
    row = Row(SPOT, Decision(), alternatives=alternatives, attempts=sent, unhooked=unhooked)
    report = Report(cluster="hpc", time=reported_at, **fields)
    return offering_tried(Event(T, diagnosis, AUDIT, ("hpc-a-0",), zone), row, report)


def test_an_on_demand_alternative_does_not_blind_the_functions_to_the_spot_pool():
    assert (tried(ZONE_A, STOCKOUT, SPOT), tried(ZONE_A, SUCCESS, SPOT, ON_DEMAND)) == (SPOT, ON_DEMAND)


def test_a_failure_is_not_blamed_on_a_healthy_own_choice_that_a_launch_may_have_been_steered_past():
    assert tried(ZONE_A, STOCKOUT, ON_DEMAND, reported_at=T - 5) is None


@pytest.mark.parametrize("alone", [{"observe_only": True}, {"unhooked": True}, {"reported_at": T - 600}])
def test_what_the_toolkit_launched_alone_is_the_own_choice(alone):
    assert [tried(ZONE_A, one, **alone) for one in (STOCKOUT, SUCCESS)] == [SPOT, SPOT]


def test_a_success_counts_for_no_offering_unless_it_is_known_which_made_it():
    assert (
        tried(ZONE_C, SUCCESS),
        tried(ZONE_A, SUCCESS),
        tried(ZONE_A, SUCCESS, SPOT, reported_at=T - 5),
    ) == (ELSEWHERE, None, None)


def test_the_agent_keeps_evidence_where_scope_says():
    for text, pool in (("ZONE_RESOURCE_POOL_EXHAUSTED", False), (STOCKOUT.text, True)):
        database, event = Database(SqliteStore()), Event(T, classify(text), HOOK, ("hpc-a-0",), ZONE_A)
        Circuits(Config(cluster="hpc"), database, None).add(Observation([(SPOT, event)]), 0, T)
        assert list(database.circuits) == scope(event, "hpc", SPOT, first_hand=True)
        assert list(database.circuits) == [*SPOT.pools.values()] * pool + [OWN]
