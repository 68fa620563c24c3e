"""Noticing that a nodeset's launches do not go through the hook, because it is missing or broken."""

from collections.abc import Iterable
from math import inf

from capacity_circuit.model import Nodeset
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch


class HookWatch:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.listening_since = inf  # A launch that began earlier had no agent to ask.

    def missed(self, nodeset: Nodeset, launches: Iterable[Launch]) -> None:
        """These have had an outcome that the hook did not report. It always leaves a flex-start nodeset alone."""
        known = self.ledger.summary.unhooked
        if nodeset.flex_start or nodeset.name in known:
            return
        if any(launch.began > self.listening_since for launch in launches):
            self.ledger.note(unhooked=(*known, nodeset.name))
