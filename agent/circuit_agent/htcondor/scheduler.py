"""HTCondor as the pass and the commands see it: reading it, and which reconcilers it has."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING

from capacity_circuit.classify import SUCCESS
from capacity_circuit.errors import Problem
from capacity_circuit.events import Event
from capacity_circuit.model import Nodeset
from capacity_circuit.report import Row
from capacity_circuit.tracks import LAPSE
from circuit_agent.base.actions import Action
from circuit_agent.base.fault import Fault
from circuit_agent.base.notes import Notes
from circuit_agent.base.reconciler import NodesetEvent, Reconciler
from circuit_agent.config import Config
from circuit_agent.htcondor import doctor
from circuit_agent.htcondor.client import PoolClient
from circuit_agent.htcondor.failover.plan import release
from circuit_agent.htcondor.failover.reconciler import PoolFailover
from circuit_agent.htcondor.matching import Matcher
from circuit_agent.htcondor.reading import GroupNotes, PoolReading, advance, circumstances, new_vms
from circuit_agent.htcondor.sizing.reconciler import GroupSizing
from circuit_agent.htcondor.snapshot import InstanceGroup
from circuit_agent.htcondor.why import why

if TYPE_CHECKING:
    from circuit_agent.htcondor.groups import Manager

ERROR_LAG = 300  # Seconds by which a group can be late in listing an error.


class HTCondor:
    aftermath = "moved jobs stay on their fallback, unless you run `capacity-circuit release`"
    problem = ""

    def __init__(self, config: Config, notes: Notes) -> None:
        self.config = config
        self.notes = notes
        self.client = PoolClient(config.bin_dir, config.sizing.token_dir if config.sizing else None)
        self.matcher = Matcher(self.client, config.nodesets, config.state_dir)
        failover = PoolFailover(notes, self.client.run, config)
        self.reconcilers: list[Reconciler[PoolReading]] = [failover]
        if config.sizing:
            self.reconcilers.append(GroupSizing(notes, self.client, config, self._manager, failover.demand))

    def start(self, now: float) -> None:
        """Everything is done in passes."""

    def _manager(self, name: str) -> "Manager":
        from circuit_agent.htcondor.groups import Manager

        return Manager(self.config.project, self.config.nodesets[name])

    def read(self, nodesets: Sequence[Nodeset], now: float) -> PoolReading:
        notes = self.notes.recall(GroupNotes)
        groups, launches, problems = dict[str, InstanceGroup](), list[NodesetEvent](), list[str]()

        def read_group(name: str) -> tuple[InstanceGroup, list[Event]]:
            return self._manager(name).read(since=max(now - LAPSE, notes.read_at.get(name, 0) - ERROR_LAG))

        with ThreadPoolExecutor(4) as pool:
            reads = [(one, pool.submit(read_group, one.name)) for one in nodesets if self.config.project]
            snapshot = self.client.read(now, with_working=bool(self.config.sizing))
            snapshot = self.matcher.with_refusals(snapshot)
        self.problem = self.matcher.problem
        for nodeset, future in reads:
            try:
                groups[nodeset.name], failures = future.result()
            except Problem as problem:  # Jobs can still be moved, on what is already known.
                problems.append(str(problem))
                continue
            if nodeset.name in notes.read_at and (new := new_vms(groups[nodeset.name], notes)):
                launches.append((nodeset, Event(now, SUCCESS, "MIG instances", new)))
            launches += [(nodeset, event) for event in failures]
        snapshot = replace(snapshot, groups=groups)
        notes = advance(notes, snapshot, whole=not problems)
        self.notes.remember(notes)
        sizes = {group: size for group, (_, size) in notes.vm_sizes.items()}
        by_group = {name: circumstances(group, notes) for name, group in groups.items()}
        return PoolReading(replace(snapshot, sizes=sizes), launches, by_group, problems)

    def has_news(self) -> bool:
        return False

    def release(self, reading: PoolReading) -> Sequence[tuple[Reconciler[PoolReading], Action]]:
        actions = release(self.client.read(reading.snapshot.time, every_job=True), self.config.nodesets)
        return [(self.reconcilers[0], action) for action in actions]

    def close(self) -> None:
        pass

    def why(self, subject: str, rows: Sequence[Row], now: float, *, running: bool) -> list[str]:
        return why(subject, self.client, rows)

    def examine(self, nodesets: Sequence[Nodeset], now: float) -> Iterator[Fault]:
        return doctor.examine(self.config, self.client, self.read(nodesets, now).problems)
