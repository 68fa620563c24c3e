"""Nebius Soperator, where the only sign of a pod that cannot be scheduled is that its node never answers."""

import re

from capacity_circuit.events import TIMED_OUT
from capacity_circuit.model import Cause
from circuit_agent.platforms.platform import Platform

SOPERATOR = Platform(
    markers=re.compile(TIMED_OUT),
    protected=re.compile(
        r"\[(node_problem|user_problem|hardware_problem|compute_maintenance)\]|Kill task failed|^Not responding"
    ),
    resume_program="/soperator/",
    bin_dir="/usr/bin",
    timeout=Cause.STOCKOUT,
    launch_keeps_trying=True,
)
