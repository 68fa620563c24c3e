"""The Toolkit's resume.py with the hook in it, simulated. It talks to the agent's real dispatcher."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from capacity_circuit.hostlist import fold
from circuit_agent.base.merge import Json
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import (
    Answer,
    Listing,
    Order,
    Outcome,
    Progress,
    Telling,
    as_line,
)
from circuit_agent.platforms.toolkit.hook.installing import version
from circuit_agent.slurm.launches.dispatch import Dispatcher
from circuit_agent.slurm.launches.wire import reply_to
from lab.sim.compute import Launch
from lab.sim.toolkit import Toolkit

AGENT_RESTART = 15
WRONG_ANSWERS = (
    "INTERNAL_ERROR: Please try again",
    "VM_MIN_COUNT_NOT_REACHED: Too few",
    "SOMETHING_NEW: Unheard of",
)


@dataclass
class Request:
    original: Launch
    new: bool = True
    running: set[str] = field(default_factory=set)
    tried: bool = False
    errors: dict[str, str] = field(default_factory=dict)  # By node.


class Hook:
    def __init__(self, toolkit: Toolkit) -> None:
        self.toolkit, self.slurm, self.compute, self.fate = (
            toolkit,
            toolkit.slurm,
            toolkit.compute,
            toolkit.fate,
        )
        self.dispatcher: Dispatcher | None = None  # While the agent lives.
        self.scripts: list[Script] = []
        self.stepped_aside: set[str] = set()  # Nodes whose latest launch was the Toolkit's alone.
        self.answer_lost: dict[
            str, float
        ] = {}  # By nodeset, when a launch last ended with nobody to hear it.
        self.sent: dict[str, Launch] = {}  # By requestId.
        self.ids = count()
        self.slurm.on_resume, toolkit.on_listing = self._call, self._pass_on

    def _pass_on(self, vms: dict[str, str]) -> None:
        listing = {"vms": vms, "listed_at": self.slurm.clock()}
        if (self.ask(**listing) or {}).get("questions"):
            self.ask(**listing, operations=[])

    def _call(self, nodes: list[str]) -> None:
        self.stepped_aside.difference_update(set(nodes) - self.slurm.recalled)
        self.scripts.append(Script(self, self.toolkit.launches(nodes)))
        self.scripts[-1].exchange()

    def step(self) -> None:
        for script in list(self.scripts):
            if script.requests and not self.fate.chance(0.005, "scripts killed"):
                script.exchange()
            else:
                self.scripts.remove(script)

    def ask(self, **message: object) -> Json | None:
        """As the socket would carry it."""
        if self.dispatcher is None:
            return None
        now = self.slurm.clock()
        line = reply_to(as_line(_typed(message), version(), now), self.dispatcher, now)
        self.dispatcher.ledger.save()
        if not line:
            return None
        reply = dict(json.loads(line))
        for order in reply.get("orders", ()):
            order["place"] = "/".join(order["path"].split("/")[:2])
            if order["body"] is None:
                del order["body"]
        alike: dict[str, Json] = {}
        for node, errors in sorted(reply.get("errors", {}).items()):
            key = str(self.dispatcher.ledger.launches[node].attempts)
            alike.setdefault(key, {"nodes": [], "errors": errors})["nodes"].append(node)
        return reply | {"tell": list(alike.values())}


class Script:
    """One run of resume.py."""

    def __init__(self, hook: Hook, launches: list[Launch]) -> None:
        self.hook, self.fate, self.compute, self.heard_at = hook, hook.fate, hook.compute, 0.0
        self.requests = {f"request-{next(hook.ids)}": Request(one) for one in launches}
        self.answers: dict[str, Json] = {}
        self.started: dict[str, str] = {}

    def exchange(self) -> None:
        reply = self.hook.ask(
            new={name: _bulk_insert(one.original) for name, one in self.requests.items() if one.new},
            open=list(self.requests),
            running=[order for one in self.requests.values() for order in one.running],
            started=self.started,
            answers=self.answers,
        )
        if reply is None or (self.heard_at and self.fate.chance(0.05, "replies lost")):
            self._go_alone()
            return
        for request in self.requests.values():
            request.new, request.running = False, request.running - self.answers.keys()
        self.heard_at, self.answers, self.started = self.fate.now, {}, {}
        for line in reply["log"]:
            self.hook.slurm.say(f"(the hook) {line}")
        for order in reply["orders"]:
            self.requests[order["request"]].running.add(order["id"])
            self._carry_out(order)
        for name, failed in reply["finished"].items():
            del self.requests[name]
            for one in (self.hook.ask(telling=name) or {"tell": []})["tell"] if failed else ():
                self.hook.toolkit.fail(
                    one["nodes"], "; ".join(f"{each['code']}: {each['message']}" for each in one["errors"])
                )

    def _go_alone(self) -> None:
        for name, request in list(self.requests.items()):
            if self.fate.now - self.heard_at > AGENT_RESTART and not request.running - self.answers.keys():
                del self.requests[name]
                self.hook.stepped_aside.update(request.original.nodes)
                if not request.tried:
                    self.hook.toolkit.send(request.original)
                elif request.errors:
                    self.hook.toolkit.fail(list(request.errors), min(request.errors.values()))

    def _carry_out(self, order: Json) -> None:
        if self not in self.hook.scripts or order["request"] not in self.requests:
            return
        vms, nodes = self.compute.vms, order["nodes"]
        if order["attempt"] in self.hook.sent:
            self.fate.after(0, partial(self._when_answered, order, self.hook.sent[order["attempt"]]))
            return
        for node in order["doomed"]:
            self.compute.delete(node)
        coming = {node for one in self.compute.under_way for node in one.nodes}
        if order["look"] and any(node in coming or (node in vms and vms[node].stopping) for node in nodes):
            self.fate.after(1, partial(self._carry_out, order))
            return
        made = {node: vms[node].zone for node in nodes if node in vms and order["look"]}
        if len(made) == len(nodes) or "body" not in order:
            self.fate.after(0, partial(self._report, order | {"found": list(made)}, made, ""))
            return
        order = order | {"found": list(made)}
        if self.fate.chance(0.05 * self.hook.toolkit.scenario.wrong_answers, "wrong answers"):
            self._send(
                order, [node for node in nodes if node not in made], self.fate.draw.choice(WRONG_ANSWERS)
            )
        else:
            self._send(order, [node for node in nodes if node not in made])

    def _send(self, order: Json, nodes: list[str], error: str = "") -> None:
        # A script may carry a node of one nodeset on its request for another.
        original, body, slurm = self.hook.toolkit.launches(nodes)[0], order["body"], self.hook.slurm
        scheduling = body.get("instanceProperties", body).get("scheduling", {})
        zones = (
            [order["place"].removeprefix("zones/")]
            if order["place"].startswith("zones/")
            else original.nodeset.zones
        )
        nodeset = type(original.nodeset).model_validate(original.nodeset.model_dump() | {"zones": zones})
        launch = Launch(
            original.cluster, nodeset, nodes, body.get("minCount", len(nodes)), hooked=True, error=error
        )
        launch.dearer = bool(scheduling)
        launch.run_for = scheduling.get("maxRunDuration", {}).get("seconds", 0)
        launch.jobs = {slurm.nodes[node].job for node in nodes}
        launch.late_by = self.fate.draw.uniform(20, 100) * self.fate.chance(
            0.05 * original.cluster.wrong_answers, "late answers"
        )
        launch.unheard = lambda: self not in self.hook.scripts or self.hook.dispatcher is None
        self.hook.sent[order["attempt"]], self.started[order["attempt"]] = launch, "link"
        self.compute.launch(launch, self.hook.toolkit.boot)
        self._when_answered(order, launch)

    def _when_answered(self, order: Json, launch: Launch) -> None:
        """A name that is taken makes the hook wait for that VM to go, or else use it."""
        vms = {node: vm for node in order["nodes"] if (vm := self.compute.vms.get(node))}
        again: Callable[[], None] = partial(self._when_answered, order, launch)
        if launch in self.compute.under_way or any(vm.stopping for vm in vms.values()):
            self.fate.after(1, again)
        elif self not in self.hook.scripts or order["request"] not in self.requests:
            self.hook.answer_lost[launch.nodeset.name] = self.fate.now
        else:
            self._report(order, {node: vm.zone for node, vm in vms.items()}, launch.error)

    def _report(self, order: Json, made: dict[str, str], error: str) -> None:
        if self not in self.hook.scripts or not (request := self.requests.get(order["request"])):
            return
        code, _, message = error.partition(": ") if ": " in error[:30] else ("REFUSED", "", error)
        self.answers[order["id"]] = (
            {"found": []}
            | order
            | {
                "made": made,
                "errors": [{"code": code, "message": message}] * bool(error),
            }
        )
        request.tried |= "body" in order
        failed = dict.fromkeys(order["nodes"] * bool(error), error) | request.errors
        request.errors = {node: text for node, text in failed.items() if node not in made}
        if made:
            self.hook.slurm.say(f"(the hook) {fold(made)} has a VM")
        self.exchange()


def _bulk_insert(launch: Launch) -> Json:
    zones = launch.nodeset.zones
    body: Json = {"perInstanceProperties": {node: {} for node in launch.nodes}, "instanceProperties": {}}
    place = f"zones/{zones[0]}" if len(zones) == 1 else "regions/us-central1"
    return {
        "place": place,
        "body": body if launch.least == len(launch.nodes) else body | {"minCount": launch.least},
    }


def _typed(message: Json) -> object:
    if "telling" in message:
        return Telling(message["telling"])
    if "vms" in message:
        statuses = {node: status.split()[0] for node, status in message["vms"].items()}
        return Listing(statuses, list(statuses), message["listed_at"], message.get("operations"))
    answers = [
        Answer(
            Order(*(answer[key] for key in ("id", "request", "nodes", "look", "doomed", "attempt"))),
            Outcome(answer["made"], answer["found"], answer["errors"]),
        )
        for answer in message["answers"].values()
    ]
    return Progress(message["open"], message["new"], message["running"], message["started"], answers)
