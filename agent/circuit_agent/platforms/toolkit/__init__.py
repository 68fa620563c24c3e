"""Google's Cluster Toolkit."""

import re

from capacity_circuit import toolkit_log
from capacity_circuit.events import TIMED_OUT
from circuit_agent.platforms.platform import Platform

TOOLKIT = Platform(
    markers=re.compile(
        rf"(?:{toolkit_log.LAUNCH_ERROR.pattern}).*|Force clear booting state|{TIMED_OUT}"
        r"|Preempted instance|Spot instance preempted|Unbacked instance|Instance terminated|MIG Auto-Healing.*"
        r"|Waiting for reservation:\S+ to start at .*|Reservation:\S+ is after its end-time",
        re.DOTALL,
    ),
    protected=re.compile(r" State=|^Not responding|MIG Auto-Healing"),
    resume_program="/slurm/scripts/",
    bin_dir="/usr/local/bin",
    launch_error=toolkit_log.LAUNCH_ERROR,
    may_leave_vm=toolkit_log.MAY_LEAVE_VM,
    blank_reason=toolkit_log.BLANK_REASON,
    delays_job=re.compile(r"GCP (Capacity Exhausted:|Quota Exceeded:|Error \[)"),
    preempted=toolkit_log.PREEMPTED,
    frees_nodes=True,
    longest_delay=330,
    delays_within=30,
    launch_log=toolkit_log.RESUME_LOG,
    launch_lines=re.compile(r"(Marking|Resetting) nodes|created \d+ instances"),
    read_line=lambda line: toolkit_log.resume_event(*line),
    sync_log="slurmsync.log",
    topology_line=re.compile(r"Topology configuration updated"),
    topology_fix="Put capacity-circuit-sync in front of the Toolkit's sync: run install.sh again",
)
