"""The agent's half of the conversation with the hook. server.py brings the messages, and holds the ledger's lock."""

import logging
import uuid
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from math import inf

from capacity_circuit.hostlist import fold
from capacity_circuit.model import Nodeset
from capacity_circuit.offering import OWN, Offering
from circuit_agent.base.actions import brief
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import (
    Failures,
    Insert,
    Installed,
    Instructions,
    Leaving,
    Listing,
    ListingReply,
    Progress,
    Restarting,
    StillHeld,
    Telling,
)
from circuit_agent.platforms.toolkit.requests import BulkInsert
from circuit_agent.slurm.launches import endings, groups, holders, orphans, strangers, telling, trials
from circuit_agent.slurm.launches.answers import explain, record
from circuit_agent.slurm.launches.budget import TAIL
from circuit_agent.slurm.launches.choose import NoOffering, Verdict, Why
from circuit_agent.slurm.launches.needs import Choice, choices
from circuit_agent.slurm.launches.orders import orders
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.launches.renewals import needs_new_call
from circuit_agent.slurm.launches.restarts import Restarts
from circuit_agent.slurm.launches.scripts import Scripts
from circuit_agent.slurm.launches.trials import Trials
from circuit_agent.slurm.ledger import Ledger, events
from circuit_agent.slurm.ledger.launch import Launch, Stage, State
from circuit_agent.slurm.ledger.records import Attempt
from circuit_agent.slurm.snapshot import Job, accounts_of, names, union

log = logging.getLogger(__name__)

# In seconds.
PICTURE_LASTS = 90  # An agent that has not read Slurm for this long takes no launch.
HOOK_SILENCE = 8  # A script that has not written for this long has been killed.
AT_ONCE, IN_TOUCH = 0.1, 1  # Until the hook's next message.
# Between two rounds of choosing, which in a burst would leave time for nothing else.
REST_FOR_EACH_NODE = 0.0002
REMOVAL_TAKES = 60  # From the last word of `hook remove`.
SHORTEST_FLEX_START = 600  # It is Google's limit.

Message = Progress | Telling | Listing | Installed | Leaving | Restarting | Trials


class Dispatcher:
    def __init__(self, ledger: Ledger, now: float) -> None:
        self.ledger = ledger
        self.picture: Picture | None = None
        self.news = False  # Whether something has happened that is worth a pass.
        self._scripts = Scripts(now)
        self._chosen_at = 0.0
        self._leaving_at = -inf
        self._restarts = Restarts(ledger)
        with ledger.lock:
            failing = [node for node, launch in ledger.of(ledger.at(Stage.FAILED)) if launch.owed]
            ledger.advance([*failing, *ledger.at(Stage.WANTED)], events.AgentStarted(), now)

    def has_script(self, launch: Launch, now: float) -> bool:
        """Whether a script is running that would carry out an order for it."""
        return bool(launch.carrier) and abs(now - self._scripts.heard(launch.carrier)) < HOOK_SILENCE

    def hook_is_leaving(self, now: float) -> bool:
        return abs(now - self._leaving_at) < REMOVAL_TAKES

    def answer(self, message: Message, now: float) -> object | None:
        """None leaves the launch to the Toolkit."""
        picture = self.picture
        if picture is None or abs(now - picture.snapshot.time) > PICTURE_LASTS:
            return None
        if isinstance(message, Progress | Telling) and self.hook_is_leaving(now):
            return None
        match message:
            case Progress():
                return self._instructions(message, picture, now)
            case Telling(request):
                return self._failures(request, now)
            case Listing():
                self.news |= message.operations is not None
                strangers.identify(message, self.ledger, picture, now)
                self.news |= orphans.adopt(message, self.ledger, picture, now)
                ended = endings.examine(message, self.ledger, picture, now)
                stuck = self._restarts.examine(message, picture, now)
                return ListingReply(
                    ended.not_to_restart + stuck.not_to_restart, ended.questions + stuck.questions
                )
            case Restarting():
                self._restarts.began(message, now)
                return message
            case Trials(offerings):
                self.news |= not offerings.keys() <= self.ledger.trials.keys()
                return trials.answer(message, self.ledger, picture.offerings, now)
            case Installed():
                self.ledger.note(unhooked=())
                self.news, self._leaving_at = True, -inf
                return message
            case Leaving():
                self.ledger.note(unhooked=tuple(picture.by_name))
                self.news, self._leaving_at = True, now
                last_calls = holders.hand_over(picture.snapshot, self.ledger)
                return StillHeld(sum(len(call.nodes) for call in last_calls))

    def _instructions(self, progress: Progress, picture: Picture, now: float) -> Instructions:
        ledger, script = self.ledger, self._scripts.hear(progress, now)
        if script is None:
            return Instructions([], [], {}, [], AT_ONCE, needs_recap=True)
        lines = self._take_answers(progress, picture, now)
        declined = [
            name for name, insert in progress.new.items() if not self._take(name, insert, picture, now)
        ]
        self._scripts.close(script, declined)
        parked, undecided = self._choose(script.open, picture, now)
        let_go = [node for node, launch in ledger.of(parked) if launch.state is State.PARKED]
        to_do = list(orders(script.open, script.running, ledger, picture))
        finished = self._finish(script.open, parked, now)
        self._scripts.close(script, finished)
        self._scripts.replied(script, progress, to_do)
        return Instructions(declined, to_do, finished, lines, AT_ONCE if undecided else IN_TOUCH, let_go)

    def _take_answers(self, progress: Progress, picture: Picture, now: float) -> list[str]:
        """Returns lines for resume.log."""
        ledger, lines = self.ledger, list[str]()
        for name in progress.started.keys() & ledger.attempts.keys():
            ledger.set("attempts", name, replace(ledger.attempts[name], operation=progress.started[name]))
        for answer in progress.answers:
            lines += record(answer, ledger, picture, now)
        for name, errors in progress.causes.items():
            lines += explain(name, errors, ledger, picture, now)
        self.news |= bool(progress.answers or progress.causes)
        return lines

    # A script brings a request

    def _take(self, request: str, insert: Insert, picture: Picture, now: float) -> bool:
        """Returns False for one that is left to the Toolkit."""
        ledger, kept = self.ledger, BulkInsert(insert.place, insert.body)
        nodeset = picture.nodeset_of(kept.nodes[0])
        if nodeset is None or nodeset.flex_start or not nodeset.names.issuperset(kept.nodes):
            return False
        self.news = True
        ledger.set("requests", request, kept)
        ledger.note(unhooked=tuple(name for name in ledger.summary.unhooked if name != nodeset.name))
        going_on = {node: launch for node, launch in ledger.of(kept.nodes) if _goes_on(launch, now)}
        for node, launch in going_on.items():
            ledger.advance([node], self._picked_up(launch, request, now), now)
        fresh = [node for node in kept.nodes if node not in going_on]
        ledger.advance(fresh, events.Requested(request), now)
        if fresh and self._nothing_to_weigh(nodeset, fresh, picture):
            own = picture.offerings[nodeset.name][0]
            _log_choice(fresh, (), Verdict(own, Why.HEALTHY))
            self._ask(nodeset, fresh, [own], (), picture, now)
        return True

    def _picked_up(self, launch: Launch, request: str, now: float) -> events.PickedUp:
        ledger = self.ledger
        last = ledger.requests.get(launch.request)
        outdated = last is not None and (
            not last.asks_for_the_same(ledger.requests[request]) or groups.never_made(launch, ledger)
        )
        # A script that has not written since the agent started may have ended long ago.
        last_script_runs = self.has_script(launch, now) and self._scripts.knows(launch.carrier)
        return events.PickedUp(request, last_script_runs, ledger.at_google(launch), outdated)

    def _nothing_to_weigh(self, nodeset: Nodeset, nodes: Sequence[str], picture: Picture) -> bool:
        """A healthy launch does not wait for a pass to see its job."""
        ledger, snapshot = self.ledger, picture.snapshot
        some_away = not nodeset.names.isdisjoint(ledger.away)
        if some_away and (snapshot.shared(nodeset.names) or not snapshot.static.isdisjoint(nodes)):
            return False  # Its job's other VMs, or the other static nodes, may be in another zone.
        if ledger.away and self._may_join_a_vm_that_is_away(nodes, picture):
            return False
        if picture.steers(nodeset.name) or picture.decisions[nodeset.name].limited:
            return False
        just_failed = ledger.summary.failed_at.get(nodeset.name, 0) > snapshot.time
        return not just_failed and not any(launch.probe for _, launch in ledger.of(nodes))

    def _may_join_a_vm_that_is_away(self, nodes: Sequence[str], picture: Picture) -> bool:
        """A job of several nodesets can be given one. Until a pass has seen the job, any that is free may be its."""
        jobs = {job for node in nodes for job in picture.jobs_on.get(node, ())}
        # A pass that sees a job take a spare VM updates the ledger first, while the picture still lacks that job.
        others = union(names(job.nodes) for job in jobs) if jobs else self.ledger.spare | picture.jobless_vms
        return not self.ledger.away.isdisjoint(others)

    # Its nodes are chosen for

    def _choose(self, requests: Collection[str], picture: Picture, now: float) -> tuple[set[str], bool]:
        """The nodes that are to wait with no script running, and whether some are still to be chosen for."""
        wanted, parked = self.ledger.at(Stage.WANTED), set[str]()
        if not any(launch.carrier in requests for _, launch in self.ledger.of(wanted)):
            return parked, False
        if len(wanted) > 100 and 0 <= now - self._chosen_at < len(wanted) * REST_FOR_EACH_NODE:
            return parked, True
        self._chosen_at, everyones = now, list(choices(picture, self.ledger, now))
        for choice in everyones:
            launches = dict(self.ledger.of(choice.nodes))
            ours = any(launch.carrier in requests for launch in launches.values())
            if (
                ours
                and self._can_act(choice, launches, now)
                and self._carry_out(choice, launches, picture, now)
            ):
                self.news = True
                parked.update(choice.nodes)
        return parked, any(choice.verdict is None for choice in everyones)

    def _can_act(self, choice: Choice, launches: Mapping[str, Launch], now: float) -> bool:
        """First the script finds out whether a node has a VM, or deletes that."""
        looking = any(
            launch.may_have_stray_vm and self.has_script(launch, now) for launch in launches.values()
        )
        return choice.verdict is not None and (choice.outcome is NoOffering.WAIT or not looking)

    def _carry_out(
        self, choice: Choice, launches: Mapping[str, Launch], picture: Picture, now: float
    ) -> bool:
        """Returns whether its nodes are now to wait with no script running."""
        outcome, ledger = choice.outcome, self.ledger
        if outcome is NoOffering.FAIL and not choice.jobs and not picture.overlapped.isdisjoint(launches):
            return (
                True  # A job could take the node just before the script failed it. The agent flags it first.
            )
        self._note_denials(choice, launches, now)
        if outcome is NoOffering.LATER:
            return False
        if outcome is NoOffering.FAIL:
            _log_choice(choice.nodes, choice.jobs, choice.verdict)
            ledger.advance(choice.nodes, events.NoOfferingLeft(), now)
            self.news = True
            return False
        ledger.advance(choice.give_back, events.GivenBack(), now)
        if outcome is NoOffering.REQUEUE:
            # The script may go on for hours, for others of its nodes that queue at Google.
            choosing = [node for node, launch in launches.items() if launch.state is State.CHOOSING]
            ledger.advance(choosing, events.ScriptLeft(), now)
        if not isinstance(outcome, Offering):
            _log_choice(choice.nodes, choice.jobs, choice.verdict)
            return True
        timeout = picture.resume_timeouts[choice.nodeset.name]
        if choice.give_back or any(
            needs_new_call(launch, timeout, picture.redeployed_at, now) for launch in launches.values()
        ):
            return True
        if all(self.has_script(launch, now) for launch in launches.values()):
            _log_choice(choice.nodes, choice.jobs, choice.verdict)
            self._ask(choice.nodeset, choice.nodes, [outcome, *choice.also], choice.jobs, picture, now)
        return False

    def _note_denials(self, choice: Choice, launches: Mapping[str, Launch], now: float) -> None:
        outcome = choice.outcome
        waits = outcome in (NoOffering.WAIT, NoOffering.REQUEUE) or (
            isinstance(outcome, Offering) and outcome.flex_start
        )
        if waits or any(launch.attempts for launch in launches.values()):
            for job in choice.jobs:
                self.ledger.deny(job.id, choice.nodeset.name, now, bounced=outcome is NoOffering.FAIL)

    def _ask(
        self,
        nodeset: Nodeset,
        nodes: Sequence[str],
        offerings: Sequence[Offering],
        jobs: Sequence[Job],
        picture: Picture,
        now: float,
    ) -> None:
        # Until Google has said which it is, the VM counts as an alternative's.
        offering, *others = sorted(offerings, key=lambda offering: offering.key == OWN)
        also = tuple(other.key for other in others)
        # Each request has an attempt of its own, since it has its own placement group. So has each flex-start node.
        alike = defaultdict(list)
        for node, launch in self.ledger.of(nodes):
            alike[
                launch.request, launch.carrier, launch.attempts, node if offering.flex_start else ""
            ].append(node)
        until = now + picture.counted_for(jobs, nodeset.name) - TAIL if offering.extra else 0
        run_for = (
            max(SHORTEST_FLEX_START, picture.seconds_for(jobs, nodeset.name)) if offering.flex_start else 0
        )
        whole = bool(jobs)
        for (request, *_), together in alike.items():
            insert = self.ledger.requests[request]
            attempt = Attempt(
                str(uuid.uuid4()),
                nodeset.name,
                offering.key,
                fold(together),
                now,
                whole,
                zone="" if also else offering.key.zone or insert.zone,
                also=also,
                grouped=insert.grouped and insert.on(offering, together, whole=whole, probe=False).grouped,
            )
            self.ledger.set("attempts", attempt.id, attempt)
            asked = events.Asked(
                attempt.id, offering.key, offering.extra or 0, until, run_for, also, accounts_of(jobs)
            )
            self.ledger.advance(together, asked, now)

    # The script ends

    def _finish(self, requests: set[str], parked: set[str], now: float) -> dict[str, bool]:
        """The requests that nothing more is to be sent for, each with whether the script has a failure to tell."""
        ledger = self.ledger
        finished = requests - {
            launch.carrier
            for node, launch in ledger.of(ledger.at(Stage.WANTED, Stage.ASKED))
            if node not in parked or launch.may_have_stray_vm
        }
        if not finished:
            return {}
        done = [
            node
            for node, launch in ledger.of(parked | ledger.at(Stage.CREATED))
            if launch.carrier in finished
        ]
        ledger.advance(done, events.ScriptLeft(), now)
        failed = {launch.carrier for _, launch in ledger.of(ledger.at(Stage.FAILED)) if launch.owed}
        return {request: request in failed for request in sorted(finished)}

    def _failures(self, request: str, now: float) -> Failures:
        ledger, untold = self.ledger, telling.untold(request, self.ledger)
        if len({launch.job for launch in untold.values()}) > telling.MOST_JOBS_TOLD_BY_SCRIPT:
            ledger.advance(untold, events.ScriptLeft(), now)  # So the agent tells Slurm itself.
            self.news = True
            return Failures({})
        ledger.advance(untold, events.Reported(), now)
        return Failures({node: telling.errors_of(launch, ledger) for node, launch in untold.items()})


def _goes_on(launch: Launch, now: float) -> bool:
    """Whether a request for its node is for this very launch, and not for the next."""
    has_vm_since_recall = launch.stage in (Stage.CREATED, Stage.UP) and now - launch.recalled < 60
    return launch.hooked and (launch.stage in (Stage.WANTED, Stage.ASKED) or has_vm_since_recall)


def _log_choice(nodes: Sequence[str], jobs: Sequence[Job], verdict: Verdict | None) -> None:
    if log.isEnabledFor(logging.INFO):
        whose = f" of job {brief(','.join(job.id for job in jobs))}" if jobs else ""
        log.info("for %s%s: %s", brief(fold(nodes)), whose, verdict)
