"""`doctor`'s checks of the budget."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf

from capacity_circuit.model import Nodeset
from capacity_circuit.offering import Offering
from capacity_circuit.text import dollars
from circuit_agent.base.explain import explain_no_budget
from circuit_agent.base.fault import Fault
from circuit_agent.config import Budget
from circuit_agent.slurm.launches.budget import LONGEST, most_per_day
from circuit_agent.slurm.snapshot import Partition, Snapshot


def examine(
    budget: Budget | None,
    nodesets: Sequence[Nodeset],
    alternatives: Mapping[str, Sequence[Offering]],
    snapshot: Snapshot,
) -> Iterator[Fault]:
    if budget is None:
        if most := most_per_day(nodesets, alternatives):
            yield Fault(
                "budget", explain_no_budget(most), "Add [budget] to the config, with per_month = DOLLARS."
            )
        return
    if (
        budget.accounts
        and "associations" not in snapshot.settings.values.get("AccountingStorageEnforce", "").lower()
    ):
        text = "Accounts have budgets of their own, but Slurm lets a job name any account."
        yield Fault("accounts", text, "Add associations to AccountingStorageEnforce.")
    for account in (name for name, part in budget.accounts.items() if part > budget.per_month):
        yield Fault(
            "budget",
            f"The part of account {account} is larger than the whole budget.",
            "Correct one of them.",
        )
    if not budget.assume_time_limit:
        yield from _untimed(budget, nodesets, alternatives, snapshot)


def _untimed(
    budget: Budget,
    nodesets: Sequence[Nodeset],
    alternatives: Mapping[str, Sequence[Offering]],
    snapshot: Snapshot,
) -> Iterator[Fault]:
    """Partitions that the budget could not fill with such jobs at the start of a month."""
    for name, nodes in sorted(snapshot.partitions.items()):
        rules = snapshot.settings.partitions.get(name, Partition())
        costs = {
            nodeset.name: max(offering.extra or 0 for offering in alternatives[nodeset.name]) * LONGEST / 3600
            for nodeset in nodesets
            if alternatives.get(nodeset.name) and not nodes.isdisjoint(nodeset.names)
        }
        each = max(costs.values(), default=0)
        if min(rules.default_time, rules.max_time) == inf and each * len(nodes) > budget.per_month:
            text = (
                f"Partition {name} gives a job no time limit, so each more expensive VM is counted to the month's end,"
                f" at up to {dollars(each)}. The budget then covers"
                f" {int(budget.per_month // each)} of them, and other jobs wait."
            )
            fix = 'Set DefaultTime in its partition_conf in the blueprint, or put assume_time_limit = "24h" under [budget].'
            yield Fault("time-limit", text, fix)
