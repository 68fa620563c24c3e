"""What the ledger says that the hook should be doing."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from capacity_circuit.hostlist import ordered
from capacity_circuit.offering import OWN
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import Order
from circuit_agent.platforms.toolkit.requests import needs_whole_template, queued
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch, Purpose, Stage
from circuit_agent.slurm.ledger.records import Attempt

# Seconds for which a flex-start request waits at Google. The first is the most that Google allows.
QUEUES, TRIAL_QUEUES = 7200, 600


def orders(
    requests: Collection[str], running: Collection[str], ledger: Ledger, picture: Picture
) -> Iterator[Order]:
    """For these requests of a script's, those that it is not carrying out already."""
    alike = defaultdict(list)
    for node, launch in ledger.of(ledger.at(Stage.ASKED, Stage.WANTED)):
        if launch.carrier in requests and (launch.stage is Stage.ASKED or launch.may_have_stray_vm):
            attempt = launch.attempts[-1] if launch.stage is Stage.ASKED else ""
            alike[attempt, launch.carrier, node.rpartition("-")[0]].append(node)
    for (attempt, request, stem), nodes in sorted(alike.items(), key=lambda item: min(item[1])):
        if (name := f"{attempt} {request} {stem}") not in running:
            doomed = [node for node, launch in ledger.of(nodes) if launch.given_back]
            look = Order(name, request, ordered(nodes), look=True, doomed=doomed, attempt=attempt)
            yield _with_launch(look, ledger, picture) if attempt else look


def _with_launch(order: Order, ledger: Ledger, picture: Picture) -> Order:
    attempt, launches = ledger.attempts[order.attempt], [launch for _, launch in ledger.of(order.nodes)]
    offering, first = picture.offering(attempt.nodeset, attempt.offering), launches[0]
    if offering is None:  # It has been edited away, so its VMs are only looked for.
        return order
    insert = ledger.requests[first.request].on(
        offering, order.nodes, whole=attempt.whole, probe=bool(first.probe)
    )
    if offering.flex_start:
        wait = TRIAL_QUEUES if first.purpose is Purpose.TRIAL else QUEUES
        properties = queued(insert, offering, first.run_for, wait)
        template = insert.body.get("sourceInstanceTemplate", "")
        order = replace(order, path=f"{insert.place}/instances", body=properties, template=template)
    else:
        if also := list(filter(None, (picture.offering(attempt.nodeset, key) for key in attempt.also))):
            insert = insert.across(sorted(zone for asked in (offering, *also) for zone in asked.zones))
        properties = insert.body["instanceProperties"]
        order = replace(order, path=f"{insert.place}/instances/bulkInsert", body=insert.body)
    return replace(
        order,
        look=any(_name_may_be_taken(launch, attempt) for launch in launches),
        own=attempt.offering == OWN,
        operation=attempt.operation,
        merge=attempt.offering != OWN and needs_whole_template(properties),
    )


def _name_may_be_taken(launch: Launch, attempt: Attempt) -> bool:
    """Google itself refuses a name that is taken in the same zone."""
    moved = bool(launch.last_zone and attempt.zone) and launch.last_zone != attempt.zone
    elsewhere = launch.leftover is not None and (
        moved or bool(attempt.also) or launch.leftover.zone != attempt.offering.zone
    )
    return elsewhere or launch.may_have_unheard_vm
