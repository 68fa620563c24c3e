"""What the hook does when the agent does not answer."""

import pytest

from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.compute import within_project
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.conversation import Conversation, Request
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import (
    HOLDERS_LAST,
    Holders,
    Insert,
    Outcome,
)
from tests.helpers import T

NODES = ["hpc-a-0", "hpc-a-1"]
FRESH = T + HOLDERS_LAST
STOCKOUT = Outcome(errors=[{"code": "ZONE_RESOURCE_POOL_EXHAUSTED"}])


def unanswered(holders):
    """A whole run of the script. Returns its request, the orders that it gave itself, and the nodes that it fails."""

    def ask(message):
        raise ConnectionError

    orders = []
    conversation = Conversation(
        "script", ask, lambda _, order: orders.append(order), lambda: 100, print, lambda: holders, T
    )
    insert = Insert("zones/z", {"perInstanceProperties": {node: {} for node in NODES}})
    request = conversation.requests["r"] = Request("r", insert, lambda: None)
    conversation.exchange()
    for order in orders:
        conversation.carried_out(order, STOCKOUT)
        conversation.exchange()
    assert request.over
    return request, [(order.nodes, order.doomed) for order in orders], list(conversation.failures(request))


def test_a_launch_is_left_to_the_toolkit():
    request, orders, _ = unanswered(Holders())
    assert (request.accepted, orders) == (False, [])


def test_nodes_that_wait_are_neither_launched_nor_failed():
    request, orders, failed = unanswered(Holders(NODES, FRESH))
    assert (request.accepted, request.failed, orders, failed) == (True, False, [], [])


def test_a_script_that_slurm_starts_minutes_after_the_agents_death_is_for_a_new_job():
    assert unanswered(Holders(NODES, FRESH - 180))[1:] == ([(NODES, [])], NODES)


def test_others_in_the_same_request_are():
    assert unanswered(Holders(NODES[:1], FRESH))[1:] == ([(NODES[1:], [])], NODES[1:])


@pytest.mark.parametrize(("handed_over", "tried"), [(T - 1, True), (T + 1, False)])
def test_the_script_that_a_hand_over_brings_leaves_googles_queue_and_tries_once(handed_over, tried):
    _, orders, failed = unanswered(Holders(NODES, FRESH, handed_over=handed_over, doomed=NODES[:1]))
    assert (orders, failed) == (([(NODES, NODES[:1])], NODES) if tried else ([], []))


@pytest.mark.parametrize("start", ["https://compute.googleapis.com/compute/v1/", ""])
def test_a_project_may_have_the_word_projects_in_its_name(start):
    assert within_project(f"{start}projects/hpc-projects/zones/z/operations/7") == "zones/z/operations/7"
