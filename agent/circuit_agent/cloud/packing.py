"""Making a report fit in one message. Pure.

Every message has every row, since the functions store the rows whole. Circuits merge, so they can take turns.
"""

from collections.abc import Mapping
from dataclasses import replace

from capacity_circuit.decision import Decision
from capacity_circuit.errors import Problem
from capacity_circuit.model import MAX_TEXT, Circuit
from capacity_circuit.report import MAX_REPORT, Report, Row
from capacity_circuit.store import CIRCUIT

# Bytes, which leaves room for some circuits, and in Firestore for the fields that people read.
MAX_ROWS = 750_000


def pack(report: Report, sent: Mapping[str, Circuit]) -> Report:
    """`sent` has the circuits as they were last sent, the longest ago first. Those that have changed go first."""
    for most in (MAX_TEXT, 200, 0):
        packed = report.model_copy(
            update={"rows": [_shorter(row, most) for row in report.rows], "circuits": {}}
        )
        if (size := len(packed.model_dump_json().encode())) <= MAX_ROWS:
            break
    else:
        raise Problem(
            f"the report has {size:,} bytes, and the limit is {MAX_ROWS:,}: list fewer alternatives"
        )
    turn, circuits = {name: place for place, name in enumerate(sent)}, {}
    for name in sorted(
        report.circuits, key=lambda name: turn[name] if sent.get(name) == report.circuits[name] else -1
    ):
        size += len(f'"{name}":,') + len(CIRCUIT.dump_json(report.circuits[name]))
        if size <= MAX_REPORT:
            circuits[name] = report.circuits[name]
    return packed.model_copy(update={"circuits": circuits})


def _shorter(row: Row, most: int) -> Row:
    """An error's whole text is in its circuit."""

    def cut(decision: Decision) -> Decision:
        evidence = decision.evidence
        return replace(decision, evidence=evidence and replace(evidence, text=evidence.text[:most]))

    # A nodeset can have dozens that were derived, and there is nothing to say of most.
    tried = {one.offering for one in row.attempts}
    kept = (
        one
        for one in row.alternatives
        if most == MAX_TEXT
        or not one.alternative.derived
        or one.nodes
        or one.decision.limited
        or one.alternative.name in tried
    )
    alternatives = tuple(replace(one, decision=cut(one.decision)) for one in kept)
    return replace(row, decision=cut(row.decision), alternatives=alternatives)
