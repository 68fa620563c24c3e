"""The agent's half of the conversation with the hook. Pure: server.py brings the messages.

The hook writes whenever it has news, and every second besides. Each message lists the script's requests
that are still open, and each reply has every order that is not yet being carried out. So a lost reply,
a restart of the agent and a second run of the script all come right at the next message.
"""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from capacity_circuit.hostlist import fold, ordered
from capacity_circuit.model import Nodeset
from capacity_circuit.offering import OWN, Offering
from circuit_agent.base.merge import Json
from circuit_agent.platforms.toolkit.requests import BulkInsert
from circuit_agent.slurm.launches import endings, trials
from circuit_agent.slurm.launches.answers import record
from circuit_agent.slurm.launches.budget import TAIL
from circuit_agent.slurm.launches.choose import SHORTEST_RUN, NoOffering
from circuit_agent.slurm.launches.needs import Choice, choices
from circuit_agent.slurm.launches.orders import orders
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Attempt, Launch, Ledger, Stage

# In seconds.
PICTURE_LASTS = 90  # An agent that has not read Slurm for this long takes no launch.
HOOK_SILENCE = 8  # A script that has not written for this long has been killed.
AT_ONCE, IN_TOUCH = 0.1, 1  # Until the hook's next message.
SCRIPT_STARTS_WITHIN = 10  # Of Slurm's call.
REST_FOR_EACH_NODE = (
    0.0002  # Between two rounds of choosing, which in a burst would leave time for nothing else.
)

KEPT_ATTEMPTS = 40  # Of one launch.
MOST_TOLD_BY_SCRIPT = (
    4  # Jobs. It runs commands for each before it fails their nodes, which by then may have moved on.
)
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
        self._chosen_at = 0.0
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
        if "trials" in message:
            self.news |= not message["trials"].keys() <= ledger.trials.keys()
            return trials.answer(message["trials"], ledger, picture.offerings, now)
        if "vms" in message:
            self.news |= "operations" in message
            return endings.examine(message, ledger, picture, now)
        if "installed" in message:
            ledger.note(unhooked=())
            self.news = True
            return {"again": IN_TOUCH}
        for attempt in (ledger.attempts[one] for one in message["started"] if one in ledger.attempts):
            ledger.set("attempts", attempt.id, replace(attempt, operation=message["started"][attempt.id]))
        log = [line for one in message["answers"].values() for line in record(one, ledger, picture, now)]
        self.news |= bool(message["answers"])
        new = {name: BulkInsert(**one) for name, one in message["new"].items()}
        declined = [name for name, insert in new.items() if not self._take(name, insert, picture, now)]
        mine = set(message["open"]).difference(declined)
        self._heard = {one: time for one, time in self._heard.items() if abs(now - time) < 60}
        self._heard |= dict.fromkeys(mine, now)
        parked, undecided = self._choose(mine, picture, now)
        return {
            "declined": declined,
            "orders": list(orders(mine, set(message["running"]), ledger, picture)),
            "finished": self._finish(mine, parked),
            "log": log,
            "again": AT_ONCE if undecided else IN_TOUCH,
        }

    def _choose(self, mine: Collection[str], picture: Picture, now: float) -> tuple[set[str], bool]:
        """The nodes that are to wait with no script running, and whether some are still to be chosen for."""
        wanted, parked = self.ledger.at(Stage.WANTED), set[str]()
        if not any(launch.carrier in mine for _, launch in self.ledger.of(wanted)):
            return parked, False
        if len(wanted) > 100 and 0 <= now - self._chosen_at < len(wanted) * REST_FOR_EACH_NODE:
            return parked, True
        self._chosen_at, found = now, list(choices(picture, self.ledger, now))
        for choice in found:
            if self._carry_out(choice, mine, picture, now):
                parked.update(choice.nodes)
        return parked, any(choice.verdict is None for choice in found)

    def _take(self, request: str, insert: BulkInsert, picture: Picture, now: float) -> bool:
        ledger, nodes = self.ledger, insert.nodes
        nodeset = next((one for one in picture.nodesets if one.names.issuperset(nodes)), None)
        if nodeset is None or nodeset.flex_start:
            return False
        self.news = True
        ledger.set("requests", request, insert)
        ledger.note(unhooked=tuple(name for name in ledger.summary.unhooked if name != nodeset.name))
        known = dict(ledger.of(nodes))
        under_way = {node for node, one in known.items() if _goes_on(one, now)}
        for node in under_way:
            ledger.put(node, self._picked_up(known[node], request, now))
        # The pass may have seen the node powering up, or have asked for that itself, before the script came.
        seen = {node for node, one in known.items() if one.stage is Stage.ASKED and not one.hooked}
        ledger.begin(set(nodes) - under_way - seen, Launch(now))
        fresh = [node for node in nodes if node not in under_way]
        ledger.update(
            fresh, stage=Stage.WANTED, since=now, offering=OWN, hooked=True, request=request, carrier=request
        )
        timers = defaultdict(list)
        for node, one in ledger.of(fresh):
            # With no job, a pass knows only that it began after the pass before, which can be long ago.
            timers[one.began if one.job else max(one.began, now - SCRIPT_STARTS_WITHIN)].append(node)
        for timer, some in timers.items():
            ledger.update(some, timer=timer)
        if fresh and self._nothing_to_weigh(nodeset, fresh, picture):
            self._ask(nodeset, fresh, picture.offerings[nodeset.name][0], now, whole=False)
        return True

    def _picked_up(self, launch: Launch, request: str, now: float) -> Launch:
        """Slurm calls the script again for a node whose timer is renewed, and this time names no job."""
        timer = max(launch.recalled, now - SCRIPT_STARTS_WITHIN) if launch.recalled else launch.timer
        renewed = replace(launch, timer=timer, recalled=0, request=launch.request or request)
        # The latest run of the script follows all that are queued, so that the earlier ones can end.
        if launch.queued and any(one.operation for one in self.ledger.tried(launch)[-1:]):
            return replace(renewed, carrier=request)
        if launch.created or self.carried(launch, now):
            return renewed
        return replace(renewed, carrier=request, unsure=launch.unsure or bool(launch.carrier))

    def _nothing_to_weigh(self, nodeset: Nodeset, nodes: Sequence[str], picture: Picture) -> bool:
        """A healthy launch does not wait for a pass. On a shared partition its job may have VMs in another zone."""
        ledger = self.ledger
        away = not nodeset.names.isdisjoint(ledger.away)
        if away and (picture.snapshot.shared(nodeset.names) or not picture.snapshot.static.isdisjoint(nodes)):
            return False
        if (
            picture.steers(nodeset.name)
            or picture.decisions[nodeset.name].limited
            or any(one.probe for _, one in ledger.of(nodes))
        ):
            return False
        return ledger.summary.failed_at.get(nodeset.name, 0) <= picture.snapshot.time

    def _ask(
        self, nodeset: Nodeset, nodes: Sequence[str], offering: Offering, now: float, *, whole: bool
    ) -> None:
        """Each request has an attempt of its own, since it has its own placement group. So has each node that queues."""
        ledger, alike = self.ledger, defaultdict(list)
        for node, launch in ledger.of(nodes):
            alike[launch.request, launch.carrier, node * offering.flex_start, launch.attempts].append(node)
        for (*_, earlier), some in alike.items():
            attempt = Attempt(str(uuid.uuid4()), nodeset.name, offering.key, fold(some), now, whole)
            ledger.set("attempts", attempt.id, attempt)
            # The first stays, since it tells whether waiting can help.
            attempts = (*earlier[:1], *earlier[1:][-KEPT_ATTEMPTS:], attempt.id)
            ledger.update(
                some,
                stage=Stage.ASKED,
                since=now,
                asked=now,
                offering=offering.key,
                attempts=attempts,
                extra=offering.extra or 0,
            )

    def _carry_out(self, choice: Choice, mine: Collection[str], picture: Picture, now: float) -> bool:
        """Returns whether the nodes wait with no script running."""
        ledger, verdict = self.ledger, choice.verdict
        launches = dict(ledger.of(choice.nodes))
        if verdict is None or not any(one.carrier in mine for one in launches.values()):
            return False
        looking = any(one.may_have_vm and self.carried(one, now) for one in launches.values())
        if looking and verdict is not NoOffering.WAIT:
            return False  # First its script finds out whether it has a VM, or deletes that.
        if verdict is NoOffering.FAIL and not choice.jobs and not picture.overlapped.isdisjoint(launches):
            # A job could take the node just before the script failed it. The agent sets it aside first.
            self.news = True
            return True
        for job in choice.jobs:
            waits = verdict is NoOffering.WAIT or (isinstance(verdict, Offering) and verdict.flex_start)
            if waits or any(one.attempts for one in launches.values()):
                ledger.deny(job.id, choice.nodeset.name, now, bounced=verdict is NoOffering.FAIL)
        if verdict is NoOffering.FAIL:
            ledger.update(choice.nodes, stage=Stage.FAILED, since=now, owed=True)
            self.news = True
        if verdict is NoOffering.FAIL or verdict is NoOffering.QUEUE:
            return False
        ledger.give_back(choice.give_back, now)
        # Slow failures must not use up the time that the VM has to boot, so then the timer is renewed first.
        late = any(now - one.timer > picture.fresh_for(choice.nodeset.name) for one in launches.values())
        if verdict is NoOffering.WAIT or choice.give_back or late:
            self.news = True
            return True
        if all(self.carried(one, now) for one in launches.values()):
            self._ask(choice.nodeset, list(launches), verdict, now, whole=bool(choice.jobs))
            seconds = picture.seconds_for(choice.jobs, choice.nodeset.name)
            ledger.update(
                launches,
                until=(now + seconds - TAIL) * bool(verdict.extra),
                run_for=max(SHORTEST_RUN, seconds) * verdict.flex_start,
            )
        return False

    def _finish(self, mine: set[str], parked: set[str]) -> dict[str, bool]:
        """The requests that nothing more is to be sent for, each with whether the script has a failure to tell."""
        ledger = self.ledger
        open_ones = ledger.of(ledger.at(Stage.WANTED, Stage.ASKED))
        busy = [launch for node, launch in open_ones if node not in parked or launch.may_have_vm]
        finished = mine - {launch.carrier for launch in busy}
        rest = ledger.of(parked | ledger.at(Stage.CREATED)) if finished else ()
        ledger.update([node for node, one in rest if one.carrier in finished], carrier="")
        failed = {launch.carrier for _, launch in ledger.of(ledger.at(Stage.FAILED)) if launch.owed}
        return {one: one in failed for one in sorted(finished)}

    def _tell(self, request: str, now: float) -> Iterator[Json]:
        """The failures that the script may still pass to Slurm. A node that has moved on is not among them."""
        ledger, alike = self.ledger, defaultdict(list)
        owed = {
            node: one
            for node, one in ledger.of(ledger.at(Stage.FAILED))
            if one.carrier == request and one.owed and not one.told
        }
        if len({one.job for one in owed.values()}) > MOST_TOLD_BY_SCRIPT:
            ledger.update(owed, carrier="")  # So the agent tells Slurm itself.
            self.news = True
            return
        for node, launch in owed.items():
            alike[launch.attempts].append(node)
        ledger.update(owed, told=now, since=now)
        for nodes in sorted(alike.values(), key=min):
            yield {"nodes": ordered(nodes), "errors": failure_of(owed[nodes[0]], ledger)}


def _goes_on(launch: Launch, now: float) -> bool:
    """Whether a request for its node is for this very launch, and not for the next."""
    has_vm_since_recall = launch.stage in (Stage.CREATED, Stage.UP) and now - launch.recalled < 60
    return launch.hooked and (launch.stage in (Stage.WANTED, Stage.ASKED) or has_vm_since_recall)
