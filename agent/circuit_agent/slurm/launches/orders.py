"""What the ledger says that the hook should be sending. Pure."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from capacity_circuit.hostlist import ordered
from capacity_circuit.offering import OWN
from circuit_agent.base.merge import Json
from circuit_agent.platforms.toolkit.requests import needs_whole_template, queued
from circuit_agent.slurm.launches.choose import QUEUES
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger, Stage

TRIAL_QUEUES = 600  # Seconds.


def orders(
    requests: Collection[str], running: Collection[str], ledger: Ledger, picture: Picture
) -> Iterator[Json]:
    """For these requests of a script's, those that it is not carrying out already."""
    alike = defaultdict(list)
    for node, launch in ledger.of(ledger.at(Stage.ASKED, Stage.WANTED)):
        if launch.carrier in requests and (launch.stage is Stage.ASKED or launch.may_have_vm):
            attempt = launch.attempts[-1] if launch.stage is Stage.ASKED else ""
            alike[attempt, launch.carrier, node.rpartition("-")[0]].append(node)
    for (attempt, request, stem), nodes in sorted(alike.items(), key=lambda item: min(item[1])):
        if (name := f"{attempt} {request} {stem}") not in running:
            doomed = [node for node, launch in ledger.of(nodes) if launch.given_back]
            order = {
                "id": name,
                "request": request,
                "attempt": attempt,
                "nodes": ordered(nodes),
                "doomed": doomed,
            }
            yield (
                order
                | {"look": True}
                | (_to_send(attempt, ordered(nodes), ledger, picture) if attempt else {})
            )


def _to_send(name: str, nodes: list[str], ledger: Ledger, picture: Picture) -> Json:
    attempt, launches = ledger.attempts[name], [launch for _, launch in ledger.of(nodes)]
    offering = next(
        (one for one in picture.offerings.get(attempt.nodeset, ()) if one.key == attempt.offering), None
    )
    if offering is None:  # It has been edited away, so its VMs are only looked for.
        return {}
    insert = ledger.requests[launches[0].request].on(
        offering, nodes, whole=attempt.whole, probe=bool(launches[0].probe)
    )
    # Google itself refuses a name that is taken in the same zone.
    elsewhere = any(one.leftover and one.leftover.zone != attempt.offering.zone for one in launches)
    order: Json = {
        "look": elsewhere or any(one.unsure for one in launches),
        "own": attempt.offering == OWN,
        "operation": attempt.operation,
        "place": insert.place,
        "body": insert.body,
    }
    properties = insert.body["instanceProperties"]
    if offering.flex_start:
        order |= queued(insert, offering, launches[0].run_for, TRIAL_QUEUES if launches[0].trial else QUEUES)
        properties = order["body"]
    return order | {"merge": attempt.offering != OWN and needs_whole_template(properties)}
