"""`why`: what the agent's own state adds, where it can be read, to what the scheduler shows anyone."""

from contextlib import suppress

from capacity_circuit.errors import Problem
from capacity_circuit.report import Row
from capacity_circuit.sqlite_store import SqliteStore
from circuit_agent.assembly import guessed_config, scheduler_for
from circuit_agent.config import Config
from circuit_agent.state import State, read_state
from circuit_agent.status import local_report


def answer(config: Config | None, subject: str, now: float) -> list[str]:
    """Paragraphs. One that starts with a space is an item of a list."""
    state, rows = State(SqliteStore()), list[Row]()
    with suppress(Problem):
        # A login node may have the config, but it has no state, and must not take that for "closed".
        if config and (found := read_state(config.state_dir)).last_report(config.cluster):
            state, rows = found, local_report(config, found, now).rows
    return scheduler_for(config or guessed_config(), state).why(subject, rows, now)
