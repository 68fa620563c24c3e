"""What the agent has to know about a platform."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from capacity_circuit.classify import Diagnosis, classify
from capacity_circuit.events import TIMED_OUT, Event
from capacity_circuit.loglines import Line
from capacity_circuit.model import Cause

_NEVER = re.compile(r"(?!)")


@dataclass(frozen=True)
class Platform:
    # Reasons that it writes over a person's.
    markers: re.Pattern[str]
    # Reasons that it reads back, which must be neither changed nor imitated.
    protected: re.Pattern[str]
    # Part of the path of its ResumeProgram, by which it is recognised, and where it keeps Slurm's commands.
    resume_program: str
    bin_dir: str
    # How a node's reason or a job's AdminComment starts when a launch has failed.
    launch_error: re.Pattern[str] = _NEVER
    may_leave_vm: re.Pattern[str] = _NEVER  # Those of the errors after which the node may have one.
    # A failed launch's reason that hides the cause, and the AdminComment of a job that it delays itself.
    blank_reason: re.Pattern[str] = _NEVER
    delays_job: re.Pattern[str] = _NEVER
    # The reason of a node whose spot VM was taken back.
    preempted: re.Pattern[str] = _NEVER
    # What it means when a node never answers.
    timeout: Cause = Cause.UNKNOWN
    # Whether a launch goes on trying until ResumeTimeout, so that a second probe beside it would show nothing more.
    launch_keeps_trying: bool = False
    # Whether it puts a node back into service itself, once it has seen the node's VM go.
    frees_nodes: bool = False
    # Its own capacity failover's reason. Where it has one, we exclude nothing.
    own_failover: re.Pattern[str] | None = None
    # The longest that it delays a requeued job, and how soon after the requeue it has done so, in seconds.
    longest_delay: int = 0
    delays_within: int = 0
    # Its log of launches, beside slurmctld's; the lines of either that are about one; and what they say.
    launch_log: str = ""
    launch_lines: re.Pattern[str] = _NEVER
    read_line: Callable[[Line], Event | None] = lambda line: None
    # The log in which it says that it has changed the topology, and that line.
    sync_log: str = ""
    topology_line: re.Pattern[str] = _NEVER
    topology_fix: str = ""  # How to stop the restarts that follow.

    def without_restarts(self) -> "Platform":
        """A release of it that changes the topology without restarting slurmctld."""
        return replace(self, topology_line=_NEVER)

    def failure(self, reason: str) -> Diagnosis | None:
        """What a DOWN node's reason says about its launch. Slurm 25.11 appends to an older reason."""
        if reason.endswith(TIMED_OUT):
            return Diagnosis(self.timeout, TIMED_OUT)
        return classify(reason) if self.launch_error.match(reason) else None

    def from_launch(self, reason: str) -> bool:
        """Whether a failed launch wrote this reason, and not a person."""
        return bool(
            self.launch_error.match(reason) or self.blank_reason.match(reason) or reason.startswith(TIMED_OUT)
        )
