"""One nodeset's part of a call: trying its choices in turn, and telling Slurm if all have failed."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from capacity_circuit.hostlist import fold, ordered
from capacity_circuit.text import count as how_many
from capacity_circuit.text import when
from circuit_agent.base.commands import CommandFailed
from circuit_agent.resume import queries, scripts
from circuit_agent.resume.choosing import Chooser, NoTry
from circuit_agent.resume.folder import Folder
from circuit_agent.resume.orders import Choice, NodesetOrders
from circuit_agent.resume.record import Arguments, Record, Request, Stage, Try, nodes_named, sets_delay
from circuit_agent.resume.scripts import Json, Scripts

# In seconds.
LOOK_AGAIN = 1  # At Slurm and the orders, while a request waits.
DELETE_AGAIN = 5
# The later Toolkit sets a job's delay once it is back in the queue, if that is this soon...
DELAY_WITHIN = 10
DELAY_FRESH = 60  # ...as a time, which after this long would shorten Slurm's own delay.


def requests(nodes: Iterable[str], jobs: Sequence[Json]) -> list[Request]:
    """Jobs that share a node share a request."""
    by_node = {node: Request([node]) for node in ordered(nodes)}
    for job in jobs:
        allocated = scripts.allocated(job)
        if parts := list({id(by_node[node]): by_node[node] for node in allocated & by_node.keys()}.values()):
            joined = Request(
                ordered(node for part in parts for node in part.nodes),
                [*(one for part in parts for one in part.jobs), str(job["job_id"])],
                ordered((allocated - by_node.keys()).union(*(part.peers for part in parts))),
            )
            by_node |= dict.fromkeys(joined.nodes, joined)
    return list({id(request): request for request in by_node.values()}.values())


class Launch:
    def __init__(
        self, record: Record, orders: NodesetOrders, folder: Folder, toolkit: Scripts, run: Callable[..., str]
    ) -> None:
        self.record, self.folder, self.toolkit, self.run = record, folder, toolkit, run
        self.hostlist, self.deadline = orders.nodes, record.began + orders.time_to_try
        self.handed_over: list[str] = []  # Nodes that the caller is to leave to the Toolkit alone.
        self.started: set[str] = set()  # Nodes for which a script of ours may be making a VM.
        self._lock = folder.begin(record)
        self._runs: dict[Path, list[Request]] = {}
        self._numbers = count(1)
        self._due = 0.0
        self._free_names: set[str] = set()  # Seen to have no VM in any zone.
        self._deletions: dict[Path, list[str]] = {}
        self._deleted_at: dict[str, float] = {}  # By a request's first node, as are the rest.
        self._delays: dict[str, list[Arguments]] = {}

    def step(self, now: float) -> bool:
        """Do what can be done without waiting. Returns whether there is more to do."""
        for run in list(self._runs):
            if (code := self.toolkit.exit_code(run)) is not None:
                self._collect(run, code, now)
                self._due = 0
                self.folder.save(self.record)
                self.folder.announce()
        if now >= self._due:
            self._due = now + LOOK_AGAIN
            self._set_delays(now)
            if self._at(Stage.CHOOSING):
                self._go_on(now)
        return not self.record.done

    def close(self) -> None:
        """Whatever is unfinished is now the agent's."""
        if self.record.done:
            self.folder.remove_runs(self.record.id)
        os.close(self._lock)

    def _at(self, stage: Stage) -> list[Request]:
        return [one for one in self.record.requests if one.stage is stage]

    def _collect(self, run: Path, code: int, now: float) -> None:
        its = self._runs.pop(run)
        if its[0].stage is Stage.DELETING:
            nodes, gone = self._deletions.pop(run), scripts.found_no_vm(run)
            self._free_names.update(nodes if gone else ())
            for request in its:
                request.stage, self._deleted_at[request.nodes[0]] = Stage.CHOOSING, now
                request.leftovers = [] if gone else request.leftovers
            return
        outcome = scripts.outcome(run)
        for request in its:
            request.take(outcome, now)
            latest = request.tries[-1]
            crashed = code and not (latest.error or latest.created)
            if crashed and latest.choice == self.record.nodeset and len(request.tries) == 1:
                self._hand_over(request, now)  # In case it was our copy of its config that it could not use.
            elif crashed:
                latest.error = f"The Toolkit's resume.py ended with exit code {code}: see resume.log"
                request.stage, request.leftovers = Stage.CHOOSING, list(request.nodes)
            elif not scripts.obeyed(run):
                request.tries, request.stage, request.ended = [], Stage.DONE, now  # It has told Slurm itself.
            else:
                request.stage, request.ended = (Stage.CHOOSING, 0) if latest.error else (Stage.DONE, now)

    def _hand_over(self, request: Request, now: float) -> None:
        request.tries, request.stage, request.ended = [], Stage.DONE, now
        self.handed_over += request.nodes
        self.started.difference_update(request.nodes)

    def _go_on(self, now: float) -> None:
        waiting = self._at(Stage.CHOOSING)
        failed = [node for request in waiting if request.tries for node in request.nodes]
        try:
            states = queries.node_states(self.run, self.hostlist)
            jobs = queries.jobs_on(self.run, failed) if failed else []
        except CommandFailed:
            # slurmctld may be restarting. A failure has to wait for it, but a first try does not.
            for request in waiting:
                if not request.tries:
                    self._hand_over(request, now)
            self.folder.save(self.record)
            if now > self.deadline:
                raise
            return
        booting, steps = queries.awaiting_vm(states), _Steps()
        with self.folder.choosing(self.record.nodeset):
            chooser = self._chooser(states, now)
            for request in waiting:
                its_jobs = [job for job in jobs if request.tries and not job.nodes.isdisjoint(request.nodes)]
                if (
                    chooser
                    and booting.issuperset(request.nodes)
                    and self._worth_a_try(request, its_jobs, now)
                ):
                    self._choose(request, its_jobs, chooser, steps)
                elif request.tries:
                    request.stage, request.told_at = Stage.TELLING, now
                else:
                    self._hand_over(request, now)  # An administrator may be booting a node that is drained.
            self.folder.save(self.record)
        for (_, probe), (run, choice) in steps.tries.items():
            self._launch(run, choice, probe=probe)
        if steps.deletions:
            self._delete(steps.deletions)
        for request in waiting:
            if request.stage is Stage.TELLING:
                self._tell(request, booting, now)

    def _chooser(self, states: Sequence[queries.NodeState], now: float) -> Chooser | None:
        nodeset, orders = self.record.nodeset, self.folder.orders(now)
        if orders is None or nodeset not in orders.nodesets:
            return None
        return Chooser(nodeset, orders, self.folder.records(nodeset), states, now)

    def _worth_a_try(self, request: Request, jobs: Sequence[queries.Job], now: float) -> bool:
        if not request.tries:
            return True
        from capacity_circuit.classify import is_shortage

        latest = request.tries[-1]
        own_mistake = latest.choice == self.record.nodeset and not is_shortage(latest.error)
        cancelled = request.jobs and not jobs
        return not own_mistake and not cancelled and now < self.deadline

    def _choose(
        self, request: Request, jobs: Sequence[queries.Job], chooser: Chooser, steps: "_Steps"
    ) -> None:
        choice, first, now = chooser.choose(request, jobs), request.nodes[0], chooser.now
        doomed = request.leftovers
        if isinstance(choice, Choice):
            doomed = ordered(set(chooser.names_in_use(request, choice)) - self._free_names | set(doomed))
        held_up = doomed or not isinstance(choice, Choice)
        if choice is NoTry.GIVE_UP or (held_up and now > self.deadline):
            request.stage, request.told_at = Stage.TELLING, now
        elif doomed:
            if now - self._deleted_at.get(first, 0) >= DELETE_AGAIN:
                request.stage, request.given_back = Stage.DELETING, True
                steps.deletions.append((request, doomed))
        elif isinstance(choice, Choice):
            key = choice.name, bool(chooser.probed(request))
            run, _ = steps.tries.get(key) or steps.tries.setdefault(key, (self._new_run(), choice))
            request.stage = Stage.TRYING
            request.tries.append(Try(choice.name, choice.zones, f"{self.record.id}/{run.name}", now))
            chooser.take(request, choice)
            self._runs.setdefault(run, []).append(request)
        elif choice is NoTry.WAIT and request.tries[0].run in chooser.heard and not request.waits:
            request.waits = True
            self._notify(request, jobs)

    def _new_run(self) -> Path:
        return self.folder.path / self.record.id / str(next(self._numbers))

    def _launch(self, run: Path, choice: Choice, *, probe: bool) -> None:
        """A probe's VM in a placement group would change the topology, for which the Toolkit restarts slurmctld."""
        changes = choice.changes | ({"enable_placement": False} if probe else {})
        nodes = [node for request in self._runs[run] for node in request.nodes]
        self.toolkit.launch(run, nodes, {self.record.nodeset: changes}, choice.label, self._lock)
        self.started.update(nodes)

    def _delete(self, deletions: Sequence[tuple[Request, list[str]]]) -> None:
        run, nodes = self._new_run(), [node for _, doomed in deletions for node in doomed]
        self._runs[run], self._deletions[run] = [request for request, _ in deletions], nodes
        self.toolkit.say(f"Making sure that {fold(nodes)} has no VM, before the next try")
        self.toolkit.delete(run, nodes, self._lock)

    def _notify(self, request: Request, jobs: Sequence[queries.Job]) -> None:
        text = (
            f"Compute Engine cannot make {how_many(len(request.nodes), 'VM')} for this job just now, so it waits."
            f" It is tried again until {when(self.deadline)} at the latest. {request.tries[-1].error[:300]}"
        )
        self.toolkit.say(f"Waiting for capacity for {fold(request.nodes)}")
        for job in jobs:
            self._scontrol(["notify", job.id, f"capacity-circuit: {' '.join(text.split())}"])

    def _tell(self, request: Request, booting: frozenset[str], now: float) -> None:
        """If slurmctld cannot be reached, this raises, and the agent tells it later."""
        owed, failure = request.owed(self.record.nodeset, booting), request.held_failure(self.record.nodeset)
        self.toolkit.say(f"Nothing more to try for {fold(request.nodes)}, so Slurm is told")
        for arguments in owed:
            if nodes_named(arguments):
                self.run("scontrol", *arguments)
            elif not sets_delay(arguments):
                self._scontrol(arguments)  # A job that has no srun cannot be notified.
        fresh = failure and now - failure.ended < DELAY_FRESH
        self._delays[request.nodes[0]] = [one for one in owed if fresh and sets_delay(one)]
        self._set_delays(now)

    def _set_delays(self, now: float) -> None:
        for request in self._at(Stage.TELLING):
            if (delays := self._delays.get(request.nodes[0])) is not None:
                delays[:] = [one for one in delays if not self._scontrol(one)]
                if not delays or now - request.told_at > DELAY_WITHIN:
                    request.stage, request.ended = Stage.DONE, now
                    self.folder.save(self.record)

    def _scontrol(self, arguments: Arguments) -> bool:
        with suppress(CommandFailed):
            self.run("scontrol", *arguments)
            return True
        return False


@dataclass
class _Steps:
    """What one round has chosen. Requests that try one choice share a run, since each run is a process."""

    # By choice, and if probes.
    tries: dict[tuple[str, bool], tuple[Path, Choice]] = field(default_factory=dict)
    deletions: list[tuple[Request, list[str]]] = field(default_factory=list)
