"""AWS ParallelCluster, which has a capacity failover of its own."""

import re

from capacity_circuit.events import TIMED_OUT
from capacity_circuit.model import Cause
from circuit_agent.platforms.platform import Platform

PARALLELCLUSTER = Platform(
    markers=re.compile(
        r"Static node maintenance: unhealthy node is being replaced|Scheduler health check failed"
        rf"|Node failing [^\n]*|{TIMED_OUT}"
    ),
    protected=re.compile(r"^\(Code:|^Not responding"),
    resume_program="/parallelcluster/",
    bin_dir="/opt/slurm/bin",
    timeout=Cause.IGNORED,
    own_failover=re.compile(r"\(Code:(\w+)\)"),
)
