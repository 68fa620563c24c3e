"""The states and flags in a checkout of Slurm that the product does not know: python -m lab.slurm_words CHECKOUT

It exits with 1 if there are any.
"""

import re
import sys
from pathlib import Path

from circuit_agent.slurm import words


def printed(source: str, definition: str) -> set[str]:
    """The upper-case strings in the function or the table that starts so."""
    found = re.search(rf"(?ms)^[a-z][^\n;]*{re.escape(definition)}.*?^}}", source)
    if not found:
        sys.exit(f"This release has no {definition}")
    return set(re.findall(r'"([A-Z_]+)[="]', found[0]))


def main(checkout: str) -> None:
    source = Path(checkout, "src/common/slurm_protocol_defs.c").read_text()
    jobs = printed(source, "job_state_string(")
    nodes = {
        word.lower() for table in ("node_states[]", "node_state_flags[]") for word in printed(source, table)
    }
    # NO_FLEX and its like only appear in a request to take a flag away.
    flags = {flag for flag in printed(source, "reservation_flags_string(") if not flag.startswith("NO_")}
    missing = (
        (jobs - words.JOB_STATES.keys()) | (nodes - words.NODE_WORDS) | (flags - words.RESERVATION_FLAGS)
    )
    print(f"{len(jobs)} states of jobs, {len(nodes)} of nodes and {len(flags)} flags of reservations.")
    print(f"Not known: {', '.join(sorted(missing)) or 'none'}.")
    sys.exit(bool(missing))


if __name__ == "__main__":
    main(*sys.argv[1:])
