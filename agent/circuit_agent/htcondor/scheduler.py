"""HTCondor as the loop sees it: the impure edge around the pure `plan` and `sizing`."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING

from capacity_circuit.classify import SUCCESS
from capacity_circuit.decision import Decision
from capacity_circuit.errors import Problem
from capacity_circuit.events import Event
from capacity_circuit.model import Nodeset
from capacity_circuit.policy import LAPSE
from capacity_circuit.report import Row
from capacity_circuit.text import count
from circuit_agent.base.fault import Fault
from circuit_agent.base.scheduler import ALERT, QUIET, SOON, Action, NodesetEvent, Notes, Plan
from circuit_agent.config import Config
from circuit_agent.htcondor import doctor
from circuit_agent.htcondor.client import Client
from circuit_agent.htcondor.failover import edits
from circuit_agent.htcondor.failover.plan import Routing, plan
from circuit_agent.htcondor.packing import vm_size
from circuit_agent.htcondor.sizing import plan as sizing
from circuit_agent.htcondor.sizing.notes import Memory, advance
from circuit_agent.htcondor.snapshot import Group, Snapshot
from circuit_agent.htcondor.why import why

if TYPE_CHECKING:
    from circuit_agent.htcondor.groups import Manager

NEGOTIATION = 20  # The negotiator starts no cycle sooner than this after the last.


class HTCondor:
    aftermath = "moved jobs stay on their fallback, unless you run `capacity-circuit release`"

    def __init__(self, config: Config, notes: Notes) -> None:
        self.config, self.notes, self.client = config, notes, Client(config.bin_dir)
        self.snapshot = Snapshot(0)
        self._problems: list[str] = []

    def _manager(self, name: str) -> "Manager":
        from circuit_agent.htcondor.groups import Manager

        return Manager(self.config.project, self.config.nodesets[name])

    def observe(self, nodesets: Sequence[Nodeset], now: float) -> list[NodesetEvent]:
        memory, self._problems = self.notes.recall("htcondor", Memory), []
        groups, observed = dict[str, Group](), list[NodesetEvent]()

        def read(name: str) -> tuple[Group, list[Event]]:
            manager = self._manager(name)
            return manager.read(), manager.failures(max(now - LAPSE, memory.read.get(name, 0) - 300))

        with ThreadPoolExecutor(4) as pool:
            reads = [(one, pool.submit(read, one.name)) for one in nodesets if self.config.project]
            snapshot = self.client.read(now)
        for nodeset, future in reads:
            try:
                group, failures = future.result()
            except Problem as problem:  # Jobs can still be moved, on what is already known.
                self._problems.append(str(problem))
                continue
            groups[nodeset.name] = group
            if nodeset.name in memory.read and (new := _launched(group, memory)):
                observed.append((nodeset, Event(now, SUCCESS, "MIG instances", new)))
            observed += [(nodeset, event) for event in failures]
        working = self.client.working() if self.config.sizing else frozenset()
        snapshot = replace(snapshot, groups=groups, working=working)
        memory = advance(memory, snapshot, whole=len(groups) == len(nodesets))
        self.snapshot = replace(snapshot, sizes={group: size for group, (_, size) in memory.sizes.items()})
        self.notes.remember("htcondor", memory)
        return observed

    def plan(self, decisions: Mapping[str, Decision], now: float) -> Plan:
        routing = plan(self.snapshot, self.config.nodesets, decisions, now, sized=bool(self.config.sizing))
        todo = [*routing.actions, *self._size(routing, decisions, now)]
        memory = self.notes.recall("htcondor", Memory)
        moving = any(action.verb.startswith("move") for action in todo)
        if (moving or memory.reschedule_due) and abs(now - memory.rescheduled) >= NEGOTIATION:
            todo.append(edits.RESCHEDULE)
        rows = [self._row(name, decision, routing) for name, decision in decisions.items()]
        watchful = routing.waiting.total() or any(decision.limited for decision in decisions.values())
        wait = SOON if todo else ALERT if watchful else QUIET
        rest = min(QUIET, 5 * (now - self.snapshot.time))  # A long queue is slow to list.
        return Plan(todo, rows, sorted(routing.stranded), max(wait, rest), self._problems)

    def _row(self, name: str, decision: Decision, routing: Routing) -> Row:
        nodeset, waiting, note = self.config.nodesets[name], routing.waiting[name], ""
        if misfits := routing.misfits[name]:
            size = vm_size(nodeset, self.snapshot)
            note = (
                f"{count(misfits, 'idle job')} cannot run on its {'spot' if nodeset.spot else 'standard'} VMs,"
                f" which have {count(int(size.cpus), 'CPU')}, {size.memory:,.0f} MiB and {count(int(size.gpus), 'GPU')}"
            )
        return Row(nodeset, decision, waiting, waiting > 0, note=note)

    def _size(self, routing: Routing, decisions: Mapping[str, Decision], now: float) -> Iterator[Action]:
        if self.config.sizing is None:
            return
        memory, needs = self.notes.recall("htcondor", Memory), {}
        for name, group in self.snapshot.groups.items():
            nodeset = self.config.nodesets[name]
            if rival := doctor.rival_autoscaler(name):
                self._problems.append(f"not sizing {name}: {rival}")
                continue
            demand, decision = routing.demand[name], decisions[name]
            need = needs[name] = sizing.need(nodeset, group, demand, decision, self.snapshot, memory)
            if need.lost:
                self._problems.append(f"{need.lost[0]} is not in the pool: mend it, or delete it")
            idle_time = self.config.sizing.idle_time
            yield from sizing.plan(nodeset, group, need, decision, self.snapshot, memory, idle_time)
        self.notes.remember("htcondor", replace(memory, spare_since=sizing.spare_since(memory, needs, now)))

    def intend(self, todo: Sequence[Action], now: float, /) -> None:
        memory = self.notes.recall("htcondor", Memory)
        if edits.RESCHEDULE in todo:
            memory = replace(memory, rescheduled=now, reschedule_due=False)
        elif any(action.verb.startswith("move") for action in todo):
            memory = replace(memory, reschedule_due=True)
        for action in todo:
            if action.verb in (sizing.RETIRE, sizing.RETIRE_AGAIN):
                memory = memory.retiring(action.targets, now)
        self.notes.remember("htcondor", memory)

    def apply(self, action: Action) -> None:
        if action.verb == sizing.GROW:
            self._manager(action.nodeset).grow(*map(int, action.argv))
        elif action.verb == sizing.DELETE:
            self._manager(action.nodeset).delete(action.argv)
        else:
            try:
                self.client.run(*action.argv)
            except Problem:
                if action.verb == sizing.RETIRE:  # A VM that refuses is never deleted.
                    memory = self.notes.recall("htcondor", Memory)
                    self.notes.remember("htcondor", memory.keeping(action.targets))
                raise

    def has_news(self) -> bool:
        return False

    def release(self) -> list[Action]:
        closed = dict.fromkeys(self.config.nodesets, Decision())
        return plan(self.snapshot, self.config.nodesets, closed, self.snapshot.time, last=True).actions

    def why(self, subject: str, rows: Sequence[Row], now: float) -> list[str]:
        return why(subject, self.client, rows)

    def examine(self, nodesets: Sequence[Nodeset], now: float) -> Iterator[Fault]:
        self.observe(nodesets, now)
        return doctor.examine(self.config, self.client, self._problems)


def _launched(group: Group, memory: Memory) -> tuple[str, ...]:
    """The new VMs. While another is failing they do not show that capacity is back."""
    if any(one.creating and one.failing for one in group.instances.values()):
        return ()
    return tuple(vm for vm, one in group.instances.items() if one.created and vm not in memory.created)
