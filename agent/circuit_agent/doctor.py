"""`doctor`: the checks that do not depend on the scheduler."""

import time
from collections.abc import Iterator

from capacity_circuit.errors import Problem
from capacity_circuit.report import SILENCE
from circuit_agent.assembly import scheduler_for
from circuit_agent.config import Config
from circuit_agent.discovery import discover
from circuit_agent.fault import Fault
from circuit_agent.state import read_state
from circuit_agent.status import health, local_report


def examine(config: Config, patience: float) -> Iterator[Fault]:
    try:
        yield from _agent_and_scheduler(config, time.time())
    except Problem as problem:
        yield Fault("read", f"{problem}.", "Put that right, and run doctor again.", fatal=True)
    if config.cloud:
        from circuit_agent.cloud import round_trip

        try:
            round_trip(config.cloud, config.cluster, patience)
        except Problem as problem:
            text = f"The round trip from the topic to Firestore failed: {problem}."
            fix = "Compare [cloud] with Terraform's agent_config output, and read the reports function's log."
            yield Fault("cloud", text, fix, fatal=True)


def _agent_and_scheduler(config: Config, now: float) -> Iterator[Fault]:
    state = read_state(config.state_dir)
    report = local_report(config, state, now)
    if report.problem or now - report.time > SILENCE:
        fix = "Start it, or read its log: systemctl status capacity-circuit"
        yield Fault("agent", f"The agent {health(report, now)}.", fix, fatal=bool(report.time))
    nodesets = discover(config, state)
    if not nodesets:
        fix = "Add some; see: capacity-circuit init --print"
        yield Fault("config", "The config has no nodeset.", fix, fatal=True)
    yield from scheduler_for(config, state).examine(nodesets, now)
