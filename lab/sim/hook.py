"""The Toolkit's resume.py with the hook in it. The hook's conversation and errands are the real ones.

Here is only what hook.py and client.py do with threads, a socket and HTTP.
"""

import json
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count

from greenlet import greenlet

from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.asking import as_line
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.conversation import Conversation, Request
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.errand import Errand
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import (
    Holders,
    Insert,
    Json,
    Listing,
    ListingReply,
    Order,
    Progress,
)
from circuit_agent.platforms.toolkit.hook.installing import version
from circuit_agent.slurm.launches.dispatch import Dispatcher
from circuit_agent.slurm.launches.wire import reply_to
from lab.sim.compute import Launch
from lab.sim.rest import Rest
from lab.sim.toolkit import Toolkit


class Hook:
    """What all the runs of the scripts on one controller share."""

    def __init__(self, toolkit: Toolkit) -> None:
        self.toolkit, self.slurm, self.fate = toolkit, toolkit.slurm, toolkit.fate
        self.dispatcher: Dispatcher | None = None  # While the agent lives.
        self.scripts: list[Script] = []
        self.stepped_aside: set[str] = set()  # Nodes whose latest launch was the Toolkit's alone.
        self.answer_lost: dict[
            str, float
        ] = {}  # By nodeset, when a launch last ended with nobody to hear it.
        self.sent: dict[str, Launch] = {}  # By requestId.
        self.holders = Holders()  # The file.
        self.on_kill: Callable[[], None] = lambda: None
        self.ids = count()
        self.slurm.on_resume, toolkit.on_listing = self._call, self._pass_on

    def write_holders(self, holders: Holders) -> None:
        self.holders = holders

    def read_holders(self) -> Holders:
        return self.holders if self.slurm.clock() < self.holders.until else Holders()

    def _pass_on(self) -> None:
        vms, a_is_spot = self.toolkit.compute.listing(), bool(self.toolkit.scenario.alternatives)
        listing = Listing(
            {vm.node: vm.status for vm in vms},
            [vm.node for vm in vms if a_is_spot and "-a-" in vm.node and not vm.dearer],
            self.slurm.clock(),
            zones={vm.node: vm.zone for vm in vms},
        )
        with suppress(ConnectionError):
            if ListingReply(**self.ask(listing)).questions:
                self.ask(replace(listing, operations=[]))

    def _call(self, nodes: list[str]) -> None:
        self.stepped_aside.difference_update(set(nodes) - self.slurm.recalled)
        self.scripts.append(Script(self, self.toolkit.launches(nodes)))
        self.scripts[-1].go_on()

    def step(self) -> None:
        for script in list(self.scripts):
            if script.originals and not self.fate.chance(0.005, "scripts killed"):
                script.go_on()
            else:
                script.kill()

    def kill_all(self) -> None:
        for script in list(self.scripts):
            script.kill()

    def ask(self, message: object) -> Json:
        """As the socket would carry it. The hook would survive a bug of the agent's, and the simulation must not."""
        if self.dispatcher is None:
            raise ConnectionError
        now = self.slurm.clock()
        try:
            line = reply_to(as_line(message, version(), now), self.dispatcher, now)
        except Exception as error:
            raise self.fate.broken(0, f"a bug in answering the hook: {error!r}") from error
        self.dispatcher.ledger.save()
        if not line:
            raise ConnectionError
        return dict(json.loads(line))


class Script:
    """One run of resume.py."""

    def __init__(self, hook: Hook, launches: list[Launch]) -> None:
        self.hook, self.toolkit, self.fate = hook, hook.toolkit, hook.fate
        self.conversation = Conversation(
            f"script-{next(hook.ids)}",
            self._ask,
            self._start,
            lambda: self.fate.now,
            self._say,
            hook.read_holders,
            hook.slurm.clock(),
        )
        self.originals = {f"request-{next(hook.ids)}": launch for launch in launches}  # Those that are open.
        for name, launch in self.originals.items():
            self.conversation.requests[name] = Request(name, _bulk_insert(launch), lambda: None)
        self._errands: list[greenlet] = []
        self._killed = False

    def go_on(self) -> None:
        """One exchange, and another as soon as an errand has ended."""
        while self.conversation.goes_on:
            self.conversation.exchange()
            new = [errand for errand in self._errands if not errand and not errand.dead]
            for errand in new:
                errand.switch()
            self._end_requests()
            if not any(errand.dead for errand in new):
                break
        self._end_requests()

    def kill(self) -> None:
        self._killed = True
        self.hook.scripts.remove(self)
        if self.originals:
            self.hook.on_kill()
        for errand in self._errands:
            errand.throw()

    def _ask(self, message: object) -> Json:
        reply = self.hook.ask(message)
        if isinstance(message, Progress) and not message.new and self.fate.chance(0.05, "replies lost"):
            raise ConnectionError
        return reply

    def _say(self, line: str) -> None:
        self.hook.slurm.say(f"(the hook) {line}")

    def _start(self, request: Request, order: Order) -> None:
        def carry_out() -> None:
            resume, launched = partial(self._resume, errand), partial(self._launched, request)
            rest = Rest(self.toolkit, self.hook.sent, resume, launched)
            try:
                for wait in Errand(order, rest, self.conversation).run():
                    rest.pause(wait.seconds)
                    if not self.conversation.still_wants(order):
                        break
            except TimeoutError:
                self.conversation.given_up(order)

        errand = greenlet(carry_out)
        self._errands.append(errand)

    def _resume(self, errand: greenlet) -> None:
        if not self._killed:
            errand.switch()
            if errand.dead:
                self.go_on()

    def _launched(self, request: Request, launch: Launch) -> None:
        def ended() -> None:
            if self._killed or request.over:
                self.hook.answer_lost[launch.nodeset.name] = self.fate.now

        launch.unheard = lambda: self._killed or self.hook.dispatcher is None or self.conversation.alone
        launch.on_end.append(ended)
        if self.conversation.alone:
            self.hook.stepped_aside.update(launch.nodes)

    def _end_requests(self) -> None:
        """What the script does once it has its Operation."""
        for name, original in list(self.originals.items()):
            request = self.conversation.requests[name]
            if not request.over:
                continue
            del self.originals[name]
            if self.conversation.alone or not request.accepted:
                self.hook.stepped_aside.update(set(request.nodes).difference(self.hook.read_holders().nodes))
            if not request.accepted:
                self.toolkit.send(original)
            elif request.failed:
                self._fail(self.conversation.failures(request))
            elif len(request.made) == len(request.nodes):
                self.toolkit.say_created(request.nodes)

    def _fail(self, errors: dict[str, list[Json]]) -> None:
        by_text = defaultdict(list)
        for node, its_errors in sorted(errors.items()):
            by_text["; ".join(f"{error['code']}: {error['message']}" for error in its_errors)].append(node)
        for text, nodes in by_text.items():
            self.toolkit.fail(nodes, text)


def _bulk_insert(launch: Launch) -> Insert:
    zones = launch.nodeset.zones
    body: Json = {
        "perInstanceProperties": {node: {} for node in launch.nodes},
        "instanceProperties": {},
        "sourceInstanceTemplate": "projects/p/global/instanceTemplates/t",
    }
    if launch.least < len(launch.nodes):
        body["minCount"] = launch.least
    return Insert(f"zones/{zones[0]}" if len(zones) == 1 else "regions/us-central1", body)
