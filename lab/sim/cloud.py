"""The simulated cloud: messages that are dropped, doubled and late, and the circuits that they make."""

from collections import defaultdict
from functools import partial, reduce

from capacity_circuit.classify import SUCCESS, classify
from capacity_circuit.events import Event
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import AUDIT, Circuit, Nodeset
from capacity_circuit.report import Report, Row
from capacity_circuit.scope import offering_tried, scope
from capacity_circuit.service.entries import REPORT_FOLLOWS
from lab.sim.compute import REGION_OUT, Launch
from lab.sim.fate import Fate


class Cloud:
    def __init__(self, fate: Fate) -> None:
        self.fate = fate
        self.circuits: dict[CircuitKey, Circuit] = {}
        self._delivered: dict[CircuitKey, list[Circuit]] = defaultdict(list)
        self._rows: dict[tuple[str, str], tuple[Row, Report]] = {}
        self._sent: dict[CircuitKey, Circuit] = {}

    def audit(self, launch: Launch) -> None:
        now = self.fate.now
        for node in launch.nodes:
            diagnosis = SUCCESS if node in launch.created else classify(launch.error)
            # A launch that a whole region refuses names no zone.
            event = Event(now, diagnosis, AUDIT, (node,), "" if launch.error == REGION_OUT else launch.zone)
            self._file(event, launch)

    def _file(self, event: Event, launch: Launch) -> None:
        """An entry that cannot be told apart yet comes again, as Pub/Sub would bring it."""
        cluster, now = launch.cluster.name, self.fate.now
        offering: Nodeset | None = launch.nodeset
        if launch.cluster.alternatives:
            reported = self._rows.get((cluster, launch.nodeset.name))
            offering = offering_tried(event, *reported) if reported else None
            if reported and not offering and reported[1].time < (event.time or 0) > now - REPORT_FOLLOWS:
                self.fate.after(10, partial(self._file, event, launch))
        for key in scope(event, cluster, offering) if offering else ():
            self.publish(key, Circuit.of(event.evidence(cluster, now)))

    def publish(self, key: CircuitKey, circuit: Circuit) -> None:
        fate = self.fate
        copies = 0 if fate.chance(0.15, "messages dropped") else 1 + fate.chance(0.3, "messages doubled")
        for _ in range(copies):
            delay = fate.draw.uniform(0, 200) if fate.chance(0.3, "messages delayed") else 1
            fate.after(delay, partial(self._deliver, key, circuit))

    def report(self, report: Report) -> None:
        self._rows |= {(report.cluster, row.nodeset.name): (row, report) for row in report.rows}
        for name, circuit in report.circuits.items():
            key = CircuitKey.of_nodeset(report.cluster, name)
            if self._sent.get(key) != circuit:
                self._sent[key] = circuit
                self.publish(key, circuit)

    def _deliver(self, key: CircuitKey, circuit: Circuit) -> None:
        self.circuits = self.circuits | {key: self.circuits.get(key, Circuit()) | circuit}
        delivered = self._delivered[key]
        if circuit not in delivered:
            delivered.append(circuit)
        otherwise = reduce(Circuit.__or__, self.fate.draw.sample(delivered, len(delivered)))
        if self.circuits[key] != otherwise:
            raise self.fate.broken(5, f"{key} depends on the order of its messages")
        if len(delivered) > 6:  # The older ones as one, for speed.
            delivered[:-5] = [reduce(Circuit.__or__, delivered[:-5])]
