"""Draws a launch's states from the machine's table, in docs/architecture.md: python -m lab.diagram"""

import re
from collections import defaultdict
from pathlib import Path

from circuit_agent.slurm.ledger.launch import State
from circuit_agent.slurm.ledger.machine import TABLE

PAGE = Path(__file__).parents[1] / "docs/architecture.md"
_DRAWN = re.compile(r"(?s)```mermaid\nstateDiagram-v2\n.*?```\n\n(\|[^\n]*\n)*")


def drawing() -> str:
    arrows = defaultdict(list)
    for row in TABLE:
        if row.usual:
            for before in row.before:
                for after in row.after - {before}:
                    arrows[before, after].append(row.event.__name__)
    lines = [
        f"    {before.name} --> {after.name}: {', '.join(arrows[before, after])}"
        for before in State
        for after in State
        if arrows[before, after]
    ]
    meanings = [f"| {state.name} | {state.value[0].upper()}{state.value[1:]} |" for state in State]
    diagram = ["```mermaid", "stateDiagram-v2", "    [*] --> GONE", *lines, "```"]
    return "\n".join([*diagram, "", "| State | Meaning |", "|---|---|", *meanings, ""])


def redrawn(page: str) -> str:
    new, found = _DRAWN.subn(lambda _: drawing(), page)
    if not found:
        raise SystemExit(f"{PAGE} has no diagram to redraw")
    return new


if __name__ == "__main__":
    PAGE.write_text(redrawn(PAGE.read_text()))
