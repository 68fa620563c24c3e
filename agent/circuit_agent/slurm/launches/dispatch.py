"""The agent's half of the conversation with the hook. Pure: server.py brings the messages.

The hook writes whenever it has news, and every second besides. Each message lists the script's requests
that are still open, and each reply has every order that is not yet being carried out. So a lost reply,
a restart of the agent and a second run of the script all come right at the next message.
"""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from capacity_circuit.entries import read_event
from capacity_circuit.hostlist import fold, ordered
from capacity_circuit.model import Cause, Nodeset
from capacity_circuit.offering import OWN, Offering, OfferingKey
from capacity_circuit.text import plain
from circuit_agent.base.actions import brief
from circuit_agent.base.merge import Json
from circuit_agent.platforms.toolkit.requests import BulkInsert
from circuit_agent.slurm.launches.choose import NoOffering
from circuit_agent.slurm.launches.ledger import Attempt, Launch, Ledger, Stage
from circuit_agent.slurm.launches.needs import Choice, Picture, choices

# In seconds.
PICTURE_LASTS = 90  # An agent that has not read Slurm for this long takes no launch.
HOOK_SILENCE = 8  # A script that has not written for this long has been killed.
SOON, HEARTBEAT_OF_HOOK = 0.1, 1  # Until the hook's next message.
KEPT_ATTEMPTS = 40  # Of one launch.

NO_OFFERING = {
    "code": "NO_OFFERING",
    "message": "capacity-circuit found no zone in which this launch is allowed",
}


def failure_of(launch: Launch, ledger: Ledger) -> Sequence[Mapping[str, str]]:
    """The errors that Slurm would have heard of without us, or else the latest."""
    failed = [one for one in ledger.tried(launch) if one.failed]
    return max(failed, key=lambda one: (one.offering == OWN, one.began)).errors if failed else [NO_OFFERING]


class Dispatcher:
    def __init__(self, ledger: Ledger, now: float) -> None:
        self.ledger, self.started = ledger, now
        self.picture: Picture | None = None
        self.news = False  # Whether something has happened that is worth a pass.
        self._heard: dict[str, float] = {}  # By request.
        # With nobody to ask, a script may have launched any of these by itself.
        with ledger.lock:
            owed = [node for node, launch in ledger.of(ledger.at(Stage.FAILED)) if launch.owed]
            ledger.update([*owed, *ledger.at(Stage.WANTED)], stage=Stage.WANTED, unsure=True, owed=False)

    def carried(self, launch: Launch, now: float) -> bool:
        """Whether a script is running that would send an attempt for it."""
        return (
            bool(launch.carrier) and abs(now - self._heard.get(launch.carrier, self.started)) < HOOK_SILENCE
        )

    def answer(self, message: Json, now: float) -> Json | None:
        """None leaves the launch to the Toolkit. The caller holds the ledger's lock, and saves it."""
        picture, ledger = self.picture, self.ledger
        if picture is None or abs(now - picture.snapshot.time) > PICTURE_LASTS:
            return None
        if "telling" in message:
            return {"tell": list(self._tell(message["telling"], now))}
        if "installed" in message:
            ledger.note(unhooked=())
            self.news = True
            return {"again": HEARTBEAT_OF_HOOK}
        for attempt in (ledger.attempts[one] for one in message["started"] if one in ledger.attempts):
            ledger.set("attempts", attempt.id, replace(attempt, operation=message["started"][attempt.id]))
        log = [
            line
            for one, outcome in message["answers"].items()
            for line in self._record(one, outcome, picture, now)
        ]
        declined = [
            one for one, new in message["new"].items() if not self._take(one, BulkInsert(**new), picture, now)
        ]
        mine = set(message["open"]).difference(declined)
        self._heard = {
            one: time for one, time in self._heard.items() if abs(now - time) < 60
        } | dict.fromkeys(mine, now)
        orders, waiting, again = list[Json](), set[str](), float(HEARTBEAT_OF_HOOK)
        for choice in list(choices(picture, ledger, now)):
            if self._carry_out(choice, mine, orders, now):
                waiting.update(choice.nodes, choice.give_back)
            again = SOON if choice.verdict is None else again
        orders += self._orders(mine, message["running"], picture)
        finished = self._finish(mine, waiting, message["running"], orders)
        return {"declined": declined, "orders": orders, "finished": finished, "log": log, "again": again}

    def _take(self, request: str, insert: BulkInsert, picture: Picture, now: float) -> bool:
        ledger, nodes = self.ledger, insert.nodes
        nodeset = next((one for one in picture.nodesets if one.names.issuperset(nodes)), None)
        if nodeset is None or nodeset.flex_start:
            return False
        self.news = True
        ledger.set("requests", request, insert)
        ledger.note(unhooked=tuple(name for name in ledger.summary.unhooked if name != nodeset.name))
        known = dict(ledger.of(nodes))
        under_way = {node for node, one in known.items() if _goes_on(one)}
        for node in under_way:
            ledger.put(node, self._picked_up(known[node], request, now))
        # The pass may have seen the node powering up, or have asked for that itself, before the script came.
        seen = {node for node, one in known.items() if one.stage is Stage.ASKED and not one.hooked}
        ledger.begin(set(nodes) - under_way - seen, Launch(now))
        fresh = [node for node in nodes if node not in under_way]
        ledger.update(
            fresh, stage=Stage.WANTED, since=now, offering=OWN, hooked=True, request=request, carrier=request
        )
        for began in {ledger.launches[node].began for node in fresh}:
            ledger.update([node for node in fresh if ledger.launches[node].began == began], timer=began)
        if fresh and self._nothing_to_weigh(nodeset, fresh, picture):
            self._ask(nodeset, fresh, picture.offerings[nodeset.name][0], now, whole=False)
        return True

    def _picked_up(self, launch: Launch, request: str, now: float) -> Launch:
        """Slurm calls the script again for a node whose timer is renewed, and this time names no job."""
        renewed = replace(
            launch, timer=launch.recalled or launch.timer, recalled=0, request=launch.request or request
        )
        if launch.stage is Stage.CREATED or self.carried(launch, now):
            return renewed
        return replace(renewed, carrier=request, unsure=launch.unsure or bool(launch.carrier))

    def _nothing_to_weigh(self, nodeset: Nodeset, nodes: Sequence[str], picture: Picture) -> bool:
        """A healthy launch does not wait for a pass. On a shared partition its job may have VMs in another zone."""
        ledger = self.ledger
        away = not nodeset.names.isdisjoint(ledger.away)
        if away and (picture.snapshot.shared(nodeset.names) or not picture.snapshot.static.isdisjoint(nodes)):
            return False
        if picture.decisions[nodeset.name].limited or any(one.probe for _, one in ledger.of(nodes)):
            return False
        return ledger.summary.failed_at.get(nodeset.name, 0) <= picture.snapshot.time

    def _ask(
        self, nodeset: Nodeset, nodes: Sequence[str], offering: Offering, now: float, *, whole: bool
    ) -> None:
        """The nodes of two requests can be in two placement groups, so each has an attempt of its own."""
        ledger, alike = self.ledger, defaultdict(list)
        for node, launch in ledger.of(nodes):
            alike[launch.request, launch.carrier, launch.attempts].append(node)
        for (_, _, earlier), some in alike.items():
            attempt = Attempt(str(uuid.uuid4()), nodeset.name, offering.key, fold(some), now, whole)
            ledger.set("attempts", attempt.id, attempt)
            # The first stays, since it tells whether waiting can help.
            attempts = (*earlier[:1], *earlier[1:][-KEPT_ATTEMPTS:], attempt.id)
            ledger.update(
                some, stage=Stage.ASKED, since=now, asked=now, offering=offering.key, attempts=attempts
            )

    def _carry_out(self, choice: Choice, mine: Collection[str], orders: list[Json], now: float) -> bool:
        """Returns whether the nodes wait with no script running."""
        ledger, verdict = self.ledger, choice.verdict
        launches = dict(ledger.of([*choice.nodes, *choice.give_back]))
        if verdict is None or not any(one.carrier in mine for one in launches.values()):
            return False
        for job in choice.jobs:
            if verdict is NoOffering.WAIT or any(one.attempts for one in launches.values()):
                ledger.deny(job.id, choice.nodeset.name, now, bounced=verdict is NoOffering.FAIL)
        if verdict is NoOffering.FAIL:
            ledger.update(choice.nodes, stage=Stage.FAILED, since=now, owed=True)
            self.news = True
        elif verdict is NoOffering.WAIT or (
            isinstance(verdict, Offering) and all(self.carried(one, now) for one in launches.values())
        ):
            if choice.give_back:
                ledger.update(
                    choice.give_back, stage=Stage.WANTED, since=now, created=0, given_back=True, zone=""
                )
            if isinstance(verdict, Offering):
                self._ask(choice.nodeset, list(launches), verdict, now, whole=bool(choice.jobs))
            elif choice.give_back:
                carrier = next(one.carrier for one in launches.values() if one.carrier in mine)
                doomed = list(choice.give_back)
                orders.append(
                    {
                        "request": carrier,
                        "attempt": str(uuid.uuid4()),
                        "nodes": doomed,
                        "look": True,
                        "doomed": doomed,
                    }
                )
        return verdict is NoOffering.WAIT

    def _orders(self, mine: Collection[str], running: Collection[str], picture: Picture) -> Iterator[Json]:
        ledger, running, by_attempt = self.ledger, set(running), defaultdict(list)
        for node, launch in ledger.of(ledger.at(Stage.ASKED)):
            if launch.carrier in mine and launch.attempts[-1] not in running:
                by_attempt[launch.attempts[-1], launch.carrier].append(node)
        for (name, carrier), nodes in by_attempt.items():
            attempt, launches = ledger.attempts[name], dict(ledger.of(nodes))
            first, offerings = launches[nodes[0]], picture.offerings.get(attempt.nodeset, ())
            offering = next((one for one in offerings if one.key == attempt.offering), None)
            doomed = [node for node, one in launches.items() if one.given_back]
            elsewhere = any(
                one.leftover and one.leftover.zone != attempt.offering.zone for one in launches.values()
            )
            order = {
                "request": carrier,
                "attempt": name,
                "nodes": ordered(nodes),
                "own": attempt.offering == OWN,
                "operation": attempt.operation,
                "look": bool(doomed)
                or elsewhere
                or any(one.unsure for one in launches.values())
                or not offering,
                "doomed": doomed,
            }
            if offering:  # One that has been edited away is only looked for.
                insert = ledger.requests[first.request].on(
                    offering, ordered(nodes), whole=attempt.whole, probe=bool(first.probe)
                )
                order |= {"place": insert.place, "body": insert.body}
            yield order

    def _finish(
        self, mine: set[str], waiting: set[str], running: Collection[str], orders: Sequence[Json]
    ) -> dict[str, bool]:
        """The requests that nothing more is to be sent for, each with whether the script has a failure to tell."""
        ledger = self.ledger
        busy = {launch.carrier for _, launch in ledger.of(ledger.at(Stage.WANTED, Stage.ASKED) - waiting)}
        busy |= {one["request"] for one in orders}
        if set(running) - ledger.attempts.keys():  # VMs are being given back.
            busy |= {launch.carrier for _, launch in ledger.of(waiting) if launch.given_back}
        finished = mine - busy
        # A script stays for its job's sake, in case the VMs that it has made have to be given back.
        unfinished_jobs = {
            launch.job for _, launch in ledger.of(ledger.at(Stage.WANTED, Stage.ASKED) - waiting)
        } - {""}
        created = dict(ledger.of(ledger.at(Stage.CREATED))) if finished else {}
        finished -= {launch.carrier for launch in created.values() if launch.job in unfinished_jobs}
        ledger.update(
            [node for node, one in (*ledger.of(waiting), *created.items()) if one.carrier in finished],
            carrier="",
        )
        failed = {launch.carrier for _, launch in ledger.of(ledger.at(Stage.FAILED)) if launch.owed}
        return {one: one in failed for one in finished}

    def _record(self, name: str, outcome: Json, picture: Picture, now: float) -> Iterator[str]:
        """Take Google's answer. Yields a line for resume.log, unless the script will write its own."""
        ledger, attempt = self.ledger, self.ledger.attempts.get(name)
        if attempt is None:
            return
        nodes, made = (
            frozenset(outcome["nodes"]),
            outcome["made"],
        )  # After a kill, two scripts can each have some.
        its = {
            node: one
            for node, one in ledger.of(nodes)
            if one.stage is Stage.ASKED and one.attempts[-1:] == (name,)
        }
        if attempt.answered and not its:
            return
        answered = replace(attempt, answered=now, cause=Cause.SUCCESS, zone=min(made.values(), default=""))
        if nodes - made.keys():
            answered = _with_errors(answered, outcome)
            yield plain(f"[{attempt.offering.label}] No VM for {fold(nodes - made.keys())}: {answered.text}")
        if made and attempt.offering != OWN:
            yield f"[{attempt.offering.label}] Made {brief(fold(made))}"
        ledger.set("attempts", name, answered)
        if answered.cause not in (Cause.SUCCESS, Cause.TRANSIENT, Cause.IGNORED):
            ledger.note(
                failed_at=ledger.summary.failed_at | {attempt.offering.circuit_name(attempt.nodeset): now}
            )
        settled: dict[str, Any] = {"since": now, "unsure": False, "given_back": False, "leftover": None}
        ledger.update(its.keys() - made.keys(), stage=Stage.WANTED, **settled)
        by_place = defaultdict(list)
        for node in its.keys() & made.keys():
            by_place[
                made[node], _made_by(its[node], made[node], picture.offerings.get(attempt.nodeset, ()))
            ].append(node)
        for (zone, offering), some in by_place.items():
            ledger.update(some, stage=Stage.CREATED, created=now, zone=zone, offering=offering, **settled)
        self.news = True

    def _tell(self, request: str, now: float) -> Iterator[Json]:
        """The failures that the script may still pass to Slurm. A node that has moved on is not among them."""
        ledger, alike = self.ledger, defaultdict(list)
        for node, launch in ledger.of(ledger.at(Stage.FAILED)):
            if launch.carrier == request and launch.owed and not launch.told:
                alike[launch.attempts].append(node)
        for nodes in alike.values():
            ledger.update(nodes, told=now, since=now)
            yield {"nodes": ordered(nodes), "errors": failure_of(ledger.launches[nodes[0]], ledger)}


def _goes_on(launch: Launch) -> bool:
    """Whether a request for its node is for this very launch, and not for the next."""
    asked_for = launch.stage is Stage.CREATED and launch.recalled
    return launch.hooked and bool(launch.stage in (Stage.WANTED, Stage.ASKED) or asked_for)


def _made_by(launch: Launch, zone: str, offerings: Sequence[Offering]) -> OfferingKey:
    """A VM that the hook found, and did not make, can be of an earlier launch, or of one that the script made alone."""
    if launch.leftover and launch.leftover.zone == zone != launch.offering.zone:
        return launch.leftover
    at_home = offerings and zone in offerings[0].zones
    return (
        launch.offering
        if zone == launch.offering.zone
        else OWN
        if at_home or not offerings or not offerings[0].zones
        else OfferingKey(zone)
    )


def _with_errors(attempt: Attempt, outcome: Json) -> Attempt:
    given = outcome.get("errors") or [
        {"code": "NO_VM", "message": "Compute Engine made no VM, and did not say why."}
    ]
    operation = {
        "operationType": "bulkInsert",
        "error": {"errors": given},
        "httpErrorStatusCode": outcome.get("status"),
    }
    diagnosis = read_event(operation).diagnosis
    errors = tuple(
        {"code": str(one.get("code")), "message": str(one.get("message", ""))[:1000]} for one in given
    )
    return replace(attempt, cause=diagnosis.cause, text=diagnosis.text, errors=errors)
