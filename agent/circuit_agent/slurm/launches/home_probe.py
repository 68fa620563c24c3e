"""Testing whether home has room, while more expensive VMs keep a shared partition busy, or jobs queue at Google.

No job's launch would test it then, and there may be no free node to probe with. So the agent itself asks for
one VM that is no node, and deletes it at once. The hook hides it from the Toolkit, and deletes one that is left behind.
"""

import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial

from capacity_circuit.decision import Decision, Phase
from capacity_circuit.errors import Problem
from capacity_circuit.history import What
from capacity_circuit.model import Cause, Nodeset
from capacity_circuit.offering import Offering, OfferingKey
from circuit_agent.base.actions import Action
from circuit_agent.base.elsewhere import in_another_process
from circuit_agent.base.merge import Json
from circuit_agent.base.notes import Notes
from circuit_agent.base.reconciler import Plan, Reconciler
from circuit_agent.config import Config
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import TEST_INDEX
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.pace import LAUNCHES, SharedPace
from circuit_agent.platforms.toolkit.hook.installing import socket_path
from circuit_agent.platforms.toolkit.requests import BulkInsert
from circuit_agent.platforms.toolkit.throwaway import make_and_delete
from circuit_agent.slurm.launches.answers import with_errors
from circuit_agent.slurm.launches.home import expensive_vms, has_room
from circuit_agent.slurm.launches.menu import Menu
from circuit_agent.slurm.launches.picture import Picture, PictureOf
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.ledger.records import Attempt
from circuit_agent.slurm.reading import Reading

GAP = 60  # Seconds between the tests of one nodeset.


@dataclass(frozen=True)
class AskHome(Action):
    verb = "probe"

    insert: BulkInsert
    offering: OfferingKey

    @property
    def subject(self) -> str:
        return f"{self.offering.label}, with {self.insert.nodes[0]}"

    @property
    def history(self) -> tuple[What, int]:
        return What.PROBE, 1


class HomeProbe(Reconciler[Reading]):
    name = "going home"

    def __init__(
        self, notes: Notes, run: Callable[..., str], ledger: Ledger, config: Config, picture: PictureOf
    ) -> None:
        super().__init__(notes, run)
        self.ledger, self.config, self.picture = ledger, config, picture
        self.send: Callable[[str, BulkInsert, str], Future[Json]] = partial(
            in_another_process, make_and_delete, config.toolkit_config
        )
        self._pace = SharedPace(str(socket_path(config.state_dir)), LAUNCHES)
        self._asked_at: dict[str, float] = {}  # By nodeset.
        self._pending: tuple[Attempt, Future[Json]] | None = None

    def has_news(self) -> bool:
        return bool(self._pending and self._pending[1].done())

    def prepare(self, reading: Reading, now: float) -> None:
        """The next pass takes the attempt as evidence. Raises Problem if Google could not be asked, or kept the VM."""
        if self._pending and self._pending[1].done():
            (attempt, future), self._pending = self._pending, None
            answer = future.result()
            attempt = replace(attempt, answered=now, cause=Cause.SUCCESS, zone=answer.get("zone", ""))
            if not attempt.zone:
                attempt = with_errors(attempt, answer.get("errors", ()))
            with self.ledger.lock:
                self.ledger.set("attempts", attempt.id, attempt)
            if undeleted := answer.get("undeleted"):
                raise Problem(
                    f"the test's VM {attempt.nodes} was not deleted, and the sync will try again: {undeleted}"
                )

    def plan(self, reading: Reading, decisions: Mapping[str, Decision], now: float) -> Plan:
        if self._pending or not (reading.ledger.away and reading.listening and self.config.probe == "node"):
            return Plan()
        if self._pace.paused(time.monotonic()):
            return Plan()  # Jobs' launches need what Google's rate limit leaves.
        picture = self.picture(reading, decisions, now)
        for nodeset in sorted(reading.nodesets, key=lambda nodeset: self._asked_at.get(nodeset.name, 0)):
            rested = abs(now - self._asked_at.get(nodeset.name, 0)) >= GAP
            if rested and (test := self._test_for(nodeset, picture, reading.ledger, now)):
                return Plan([test])
        return Plan()

    def _test_for(self, nodeset: Nodeset, picture: Picture, ledger: Ledger, now: float) -> AskHome | None:
        """It is made from the request of a node whose job would gain."""
        asked = dict(ledger.of(nodeset.names & ledger.at(Stage.ASKED)))
        if not all(launch.queued for launch in asked.values()):
            return None  # A launch is testing something already.
        gainers = asked or expensive_vms(nodeset, ledger, picture.snapshot) or _in_the_way(nodeset, picture)
        if not gainers:
            return None
        due = (
            _due_for_queued(picture.menu(nodeset, ledger, now))
            if asked
            else _due_at_home(nodeset, picture, ledger)
        )
        for node, launch in sorted(gainers.items()):
            if (
                due
                and node in picture.snapshot.busy
                and (request := self.ledger.requests.get(launch.request))
            ):
                offering = min(due, key=lambda offering: picture.decisions[offering.name].next_probe or 0)
                insert = request.for_a_test(offering, f"{node.rpartition('-')[0]}-{TEST_INDEX}")
                return AskHome(insert, offering.key, nodeset=nodeset.name)
        return None

    def intend(self, reading: Reading, actions: Sequence[Action], now: float) -> None:
        self._asked_at |= {action.nodeset: now for action in actions if isinstance(action, AskHome)}

    def apply(self, action: Action) -> None:
        if isinstance(action, AskHome):
            attempt = Attempt(
                str(uuid.uuid4()),
                action.nodeset,
                action.offering,
                action.insert.nodes[0],
                self._asked_at[action.nodeset],
            )
            self._pending = attempt, self.send(action.nodeset, action.insert, attempt.id)


def _due_for_queued(menu: Menu) -> list[Offering]:
    """Jobs that queue at Google would take any offering that a probe may use."""
    return [
        offering
        for offering in menu.offerings
        if menu.decisions[offering.name].probing
        and not offering.only_for_jobs
        and offering.key not in menu.ruled_out
    ]


def _due_at_home(nodeset: Nodeset, picture: Picture, ledger: Ledger) -> list[Offering]:
    decision = picture.decisions[nodeset.name]
    untested = decision.phase in (Phase.PROBING, Phase.HEALTHY) and not has_room(
        nodeset.name, decision, ledger
    )
    return [picture.offerings[nodeset.name][0]] if untested else []


def _in_the_way(nodeset: Nodeset, picture: Picture) -> dict[str, Launch]:
    """VMs in other zones, if they fill a shared partition while a job waits that may not have them."""
    away, snapshot = nodeset.names & picture.ledger.away, picture.snapshot
    if not (
        away and picture.restricted and snapshot.shared(away) and nodeset.names.isdisjoint(snapshot.ready)
    ):
        return {}
    waiting = (job for want in picture.demand.by_nodeset[nodeset.name] for job in want.waiting)
    return dict(picture.ledger.of(away)) if any(job.id in picture.restricted for job in waiting) else {}
