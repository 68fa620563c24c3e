"""One request for the offerings that differ only in zone, from the chooser to the ledger."""

from collections import Counter
from dataclasses import replace

import pytest

from capacity_circuit.decision import Decision
from capacity_circuit.model import Cause, Circuit
from capacity_circuit.offering import OWN, Offering
from capacity_circuit.policy import decide
from circuit_agent.config import AlternativeConfig
from circuit_agent.platforms.toolkit.alternatives import Original, resolve
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import (
    Answer,
    Insert,
    Listing,
    Outcome,
    Progress,
    Recap,
)
from circuit_agent.slurm.bars import Bar
from circuit_agent.slurm.launches.choose import weigh
from circuit_agent.slurm.launches.dispatch import Dispatcher
from circuit_agent.slurm.launches.menu import Menu, Need, Obstacle
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger, events
from circuit_agent.slurm.snapshot import Job, Snapshot
from lab import shapes
from tests.helpers import STOCKOUT, ZONE_A, T, failed, nodeset

NOW, NODE = T + 50, "hpc-a-0"
STATES = {
    "+": Decision(),
    "-": decide(Circuit.of(failed(45, text=STOCKOUT)), NOW),
    "?": decide(Circuit.of(failed(text=STOCKOUT)), NOW),
    "w": Decision(warned=True),
    "x": decide(Circuit.of(failed(45, Cause.CONFIGURATION)), NOW),
}
OWN_CHOICE = nodeset(spot=True)
TOO_FEW = {"code": "VM_MIN_COUNT_NOT_REACHED", "message": "Too few"}


def zones(letters):
    return [f"us-central1-{letter}" for letter in letters]


def offerings(*tables):
    tables = tables or [{"zones": zones("bcf")}, {"spot": False}]
    return [
        Offering.own_choice(OWN_CHOICE),
        *resolve(Original(OWN_CHOICE), [AlternativeConfig(**keys) for keys in tables]),
    ]


def decisions(states, of):
    return {
        offering.name: STATES[state] for offering, state in zip(of, states.ljust(len(of), "-"), strict=True)
    }


def asked(states, *tables, need=None, **fields):
    of = offerings(*tables)
    verdict = weigh(need or Need(any_zone=True), Menu(of, decisions(states, of), NOW, **fields))
    return "".join(sorted(offering.zones[0][-1] for offering in (verdict.outcome, *verdict.also)))


@pytest.mark.parametrize(
    ("states", "letters"),
    [
        ("++++", "a"),
        ("?+++", "a"),
        ("-+++", "bcf"),
        ("-+-+", "bf"),
        ("-+?+", "bcf"),
        ("-+w+", "bf"),
        ("--?-", "abcf"),
        ("?---", "abcf"),
        ("--?x", "abc"),
    ],
)
def test_zones_that_may_have_room_go_together_and_once_all_are_out_one_probe_tests_them_all(states, letters):
    assert asked(states) == letters


def test_a_zone_that_is_barred_preempting_or_at_its_allowance_is_left_out():
    c = offerings()[2].key
    assert asked("-+++", need=Need(any_zone=True, barred={c: Obstacle(Bar.FEATURE)})) == "bf"
    assert asked("-+++", churn={c: 1}) == "bf"
    assert asked("-+?+", asked=Counter([c])) == "bf"


def test_tables_keep_their_order_and_their_own_max_nodes():
    tables = {"zones": zones("b")}, {"zones": zones("cf"), "max_nodes": 1}
    assert [asked(states, *tables) for states in ("-+++", "--++", "-?--")] == ["b", "cf", "ab"]


def test_a_job_that_has_several_requests_is_given_one_zone():
    assert asked("-+++", need=Need()) == "b"


class Launch:
    """A job's node, whose own choice is out, in a conversation with the agent."""

    def __init__(self):
        self.ledger, self.now, of = Ledger(), NOW, offerings()
        self.dispatcher = Dispatcher(self.ledger, T)
        snapshot = Snapshot(NOW, [], {}, [Job("1", "CONFIGURING", "main", started=T, nodes=NODE)])
        self.dispatcher.picture = Picture(snapshot, [OWN_CHOICE], {"a": of}, decisions("-++++", of))
        insert = Insert(f"zones/{ZONE_A}", {"perInstanceProperties": {NODE: {}}})
        self.say(recap=Recap(["r"], []), new={"r": insert})

    def say(self, **news):
        self.reply = self.dispatcher.answer(Progress("script", **news), self.now)
        self.order = self.reply.orders[0] if self.reply.orders else None
        self.now += 1

    def answer(self, **outcome):
        self.say(answers=[Answer(replace(self.order, body=None), Outcome(**outcome))])

    @property
    def failed(self):
        return sorted(self.ledger.summary.failed_at)


def test_the_request_is_for_any_single_zone_and_a_success_names_its_zone():
    launch = Launch()
    assert launch.order.path == "regions/us-central1/instances/bulkInsert"
    assert launch.order.body["locationPolicy"] == {
        "zones": [{"zone": f"zones/{zone}"} for zone in zones("bcf")],
        "targetShape": "ANY_SINGLE_ZONE",
    }
    launch.answer(made={NODE: "us-central1-c"})
    (attempt,) = launch.ledger.attempts.values()
    assert attempt.offerings == launch.ledger.launches[NODE].offerings == (offerings()[2].key,)


def test_a_stockout_is_evidence_for_every_zone():
    launch = Launch()
    launch.answer(errors=[shapes.error("bare", "us-central1-b")])
    assert launch.failed == [f"a on {zone}" for zone in zones("bcf")]
    assert launch.order.path == f"zones/{ZONE_A}/instances/bulkInsert"


def test_a_refusal_that_may_be_one_zones_fault_sets_none_aside_until_each_has_been_asked():
    launch, invalid = Launch(), [shapes.error("invalid", "")]
    launch.answer(errors=invalid)
    assert (launch.failed, launch.order.path) == ([], "zones/us-central1-b/instances/bulkInsert")
    launch.answer(errors=invalid)
    assert list(launch.ledger.summary.set_aside) == ["a on us-central1-b"]
    assert launch.order.path == "zones/us-central1-c/instances/bulkInsert"


def test_a_rate_limit_is_no_reason_to_try_another_offering():
    launch = Launch()
    for _ in range(10):
        launch.answer(errors=[shapes.error("rate", "")])
        assert (launch.failed, launch.order.path) == ([], "regions/us-central1/instances/bulkInsert")


def test_the_next_offering_is_tried_while_a_failures_cause_is_looked_up():
    launch = Launch()
    first = launch.order.attempt
    launch.answer(errors=[TOO_FEW], cause_awaited=True)
    assert (launch.failed, launch.order.path) == ([], f"zones/{ZONE_A}/instances/bulkInsert")
    launch.say(causes={first: [TOO_FEW, shapes.error("bare", "us-central1-b")]})
    assert (launch.ledger.attempts[first].cause, len(launch.failed)) == (Cause.STOCKOUT, 3)


def test_a_listing_shows_the_zone_that_no_script_was_left_to_hear():
    launch = Launch()
    launch.ledger.advance([NODE], events.Registered(), NOW + 9)
    launch.dispatcher.answer(
        Listing({NODE: "RUNNING"}, [], NOW + 10, zones={NODE: "us-central1-f"}), NOW + 10
    )
    assert launch.ledger.launches[NODE].offerings == (offerings()[3].key,) != (OWN,)


def test_an_order_is_given_once_unless_a_recap_shows_that_it_was_lost():
    launch = Launch()
    order = launch.order
    launch.say()
    assert launch.order is None
    launch.say(recap=Recap(["r"], []))
    assert launch.order == order


def test_an_agent_that_has_restarted_asks_for_a_recap():
    launch = Launch()
    picture, launch.dispatcher = launch.dispatcher.picture, Dispatcher(launch.ledger, NOW)
    launch.dispatcher.picture = picture
    launch.say()
    assert (launch.reply.needs_recap, launch.order) == (True, None)
