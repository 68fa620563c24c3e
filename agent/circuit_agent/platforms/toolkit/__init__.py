"""Google's Cluster Toolkit."""

import re

from capacity_circuit import toolkit_log
from circuit_agent.platforms.platform import TIMED_OUT, Platform

TOOLKIT = Platform(
    markers=re.compile(
        rf"GCP Error\b.*|Force clear booting state|{TIMED_OUT}"
        r"|Preempted instance|Unbacked instance|Instance terminated",
        re.DOTALL,
    ),
    protected=re.compile(r" State=|^Not responding"),
    launch_error=toolkit_log.LAUNCH_ERROR,
    blank_reason=re.compile(r"Force clear booting state$"),
    delays_job=re.compile(r"GCP (Capacity Exhausted:|Quota Exceeded:|Error \[)"),
    frees_nodes=True,
    longest_delay=330,
    delays_within=30,
    launch_log=toolkit_log.RESUME_LOG,
    launch_lines=re.compile(r"(Marking|Resetting) nodes|reason set to: GCP|created \d+ instances"),
    read_line=toolkit_log.line_event,
    sync_log="slurmsync.log",
    topology_line=re.compile(r"Topology configuration updated"),
)
