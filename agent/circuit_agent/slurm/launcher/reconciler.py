"""The resume program's orders and records, as the pass sees them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from capacity_circuit.decision import Decision
from capacity_circuit.errors import Problem
from capacity_circuit.history import Tally, What
from circuit_agent.base.actions import Action
from circuit_agent.base.notes import Notes
from circuit_agent.base.reconciler import ALERT, QUIET, Plan, Reconciler
from circuit_agent.resume.folder import Folder
from circuit_agent.resume.orders import Orders
from circuit_agent.slurm import vms
from circuit_agent.slurm.actions import Probe
from circuit_agent.slurm.choices import Choices
from circuit_agent.slurm.launcher import orders
from circuit_agent.slurm.launcher.orphans import RemoveRecord, SaveRecord, clear_up
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.vms import VMs

PROBE_STARTS_WITHIN = 20  # Seconds.

# From a nodeset's name to its jobs that have nowhere else to go, and until when others are not to bounce again.
Patience = Callable[[str], tuple[list[str], dict[str, float]]]


@dataclass(frozen=True)
class LauncherNotes:
    NAME: ClassVar[str] = "launcher 1"

    probes: dict[str, tuple[str, float]] = field(default_factory=dict)  # By node, the choice and when.


@dataclass(frozen=True)
class Publish(Action):
    verb, routine = "publish", True

    orders: Orders

    @property
    def subject(self) -> str:
        return "the resume program's orders"


class Launcher(Reconciler[Reading]):
    name = "the resume program's orders"

    def __init__(
        self, notes: Notes, run: Callable[..., str], folder: Folder, toolkit_config: Path, patience: Patience
    ) -> None:
        super().__init__(notes, run)
        self.folder, self.toolkit_config, self.patience = folder, toolkit_config, patience

    def observe(self, reading: Reading) -> None:
        self.notes.remember(vms.track(self.notes.recall(VMs), reading))

    def plan(self, reading: Reading, decisions: Mapping[str, Decision], now: float) -> Plan:
        known, notes = self.notes.recall(VMs), self.notes.recall(LauncherNotes)
        probes = {node: one for node, one in notes.probes.items() if abs(now - one[1]) < PROBE_STARTS_WITHIN}
        by_nodeset = {}
        wake_times: list[float] = [QUIET if all(one.done for one in reading.records) else ALERT]
        for nodeset in (one for one in reading.nodesets if not one.flex_start):
            alternatives = reading.alternatives.get(nodeset.name, ())
            choices = Choices(nodeset, alternatives, decisions, known, reading.snapshot, now)
            cornered, spared_until = self.patience(nodeset.name)
            by_nodeset[nodeset.name] = replace(
                orders.for_nodeset(choices),
                probes={node: choice for node, (choice, _) in probes.items() if node in nodeset.names},
                cornered=cornered,
                spared_until=spared_until,
            )
            wake_times += [wait for one in alternatives if (wait := choices.allowed_from(one) - now) > 0]
        heard = sorted({one.run for record in reading.records for _, one in record.tries if one.error})
        running = [
            (origin.choice, nodes) for name in known.by_nodeset for origin, nodes in known.live(name).items()
        ]
        gauges = [
            Tally(name, What.ALTERNATIVE, len(nodes))
            for name, nodes in running
            if name not in known.by_nodeset
        ]
        actions = [
            Publish(Orders(now, str(self.toolkit_config), by_nodeset, heard)),
            *clear_up(reading, known.boot_times, now),
        ]
        return Plan(actions, min(wake_times), notes=LauncherNotes(probes), gauges=gauges)

    def intend(self, reading: Reading, actions: Sequence[Action], now: float) -> None:
        """Slurm starts a probe within a second, which may be before this pass has published."""
        new = {node: one for one in actions if isinstance(one, Probe) for node in one.nodes}
        if new:
            notes = self.notes.recall(LauncherNotes)
            probes = {node: (one.choice or one.nodeset, now) for node, one in new.items()}
            self.notes.remember(replace(notes, probes=notes.probes | probes))
            if standing := self.folder.orders(now):
                for node, probe in new.items():
                    if probe.nodeset in standing.nodesets:
                        standing.nodesets[probe.nodeset].probes[node] = probes[node][0]
                self.apply(Publish(standing))

    def apply(self, action: Action) -> None:
        try:
            match action:
                case Publish():
                    self.folder.publish(action.orders)
                case RemoveRecord():
                    self.folder.remove(action.record.id)
                case SaveRecord():
                    self.folder.save(action.record)
                    self.folder.remove_runs(action.record.id)
                case _:
                    super().apply(action)
        except OSError as error:
            raise Problem(f"{self.folder.path}: {error.strerror}") from None
