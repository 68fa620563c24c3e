"""What the person who asks can know of each circuit: from the reservations, and from the agent's last report."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from capacity_circuit.report import Row
from circuit_agent.base.explain import cause_of, explain, explain_alternatives
from circuit_agent.slurm import exclusions, reservation_text
from circuit_agent.slurm.snapshot import NO_NODES, Nodes, Snapshot


class Known(NamedTuple):
    name: str
    nodes: Nodes  # With no report, only those that are excluded.
    excluded: Nodes
    text: str
    limited: bool = True
    cause: str = ""
    quota: str = ""

    @property
    def because(self) -> str:
        return f" because of {self.cause}" if self.cause else ""


@dataclass(frozen=True)
class Knowledge:
    snapshot: Snapshot
    rows: Sequence[Row]  # Away from the controller there are none.
    observe_only: bool = False
    privileged: bool = False  # Whether PrivateData hides nothing from this user.
    acting: bool = True  # Whether the agent runs, and does more than observe.

    @cached_property
    def _hidden(self) -> bool:
        private = self.snapshot.settings.values.get("PrivateData", "").lower()
        return "reservation" in private and not self.privileged and not exclusions.in_place(self.snapshot)

    @property
    def unknowable(self) -> str:
        if self._hidden and not self.rows:
            return "Whether a shortage holds it back cannot be known here, since PrivateData hides reservations from you."
        return ""

    @cached_property
    def by_name(self) -> dict[str, Known]:
        found: dict[str, Known] = {}
        for reservation_name, reservation in exclusions.in_place(self.snapshot).items():
            name, said = exclusions.nodeset_of(reservation_name), reservation_text.read(reservation.comment)
            nodes = reservation.nodes | (found[name].nodes if name in found else NO_NODES)
            found[name] = Known(
                name,
                nodes,
                nodes,
                said.text or f"Nodeset {name} is excluded. Ask on the controller why.",
                True,
                said.because,
                said.quota,
            )
        for row in self.rows:
            name, limited = row.nodeset.name, row.decision.limited
            excluded = found[name].excluded if name in found else NO_NODES
            if self._hidden and row.excluded and not self.observe_only:
                excluded = row.nodeset.names - self.snapshot.warm - self.snapshot.booting
            sentences = [
                explain(
                    row.nodeset, row.decision, probes=self.acting, has_alternatives=bool(row.alternatives)
                )
            ]
            if limited and not excluded:
                sentences.append(
                    "The agent only observes."
                    if self.observe_only
                    else "None of its nodes is excluded just now."
                )
            sentences += [f"Note: {row.note}."] if row.note else []
            text = " ".join([*sentences, *explain_alternatives(row)])
            found[name] = Known(
                name,
                row.nodeset.names,
                excluded,
                text,
                limited,
                cause_of(row.decision),
                evidence.quota if (evidence := row.decision.evidence) else "",
            )
        return found

    def concerning(self, nodes: Nodes) -> list[Known]:
        return [one for one in self.by_name.values() if not one.nodes.isdisjoint(nodes)]
