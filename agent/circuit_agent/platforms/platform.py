"""The platforms that run Slurm in a cloud, as data."""

import re
from dataclasses import dataclass

from capacity_circuit.classify import Diagnosis, classify
from capacity_circuit.events import LAUNCH_ERROR
from capacity_circuit.model import Cause

TIMED_OUT = "ResumeTimeout reached"
_NEVER = re.compile(r"(?!)")


@dataclass(frozen=True)
class Platform:
    # Reasons that it writes over a person's.
    markers: re.Pattern[str]
    # Reasons that it reads back, which must be neither changed nor imitated.
    protected: re.Pattern[str]
    # How a node's reason or a job's AdminComment starts when a launch has failed.
    launch_error: re.Pattern[str] = _NEVER
    # A failed launch's reason that hides the cause, and the AdminComment of a job that it delays itself.
    blank_reason: re.Pattern[str] = _NEVER
    delays_job: re.Pattern[str] = _NEVER
    # What it means when a node never answers.
    timeout: Cause = Cause.UNKNOWN
    # Its own capacity failover's reason. Where it has one, we exclude nothing.
    own_failover: re.Pattern[str] | None = None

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


PLATFORMS = {
    "cluster-toolkit": Platform(
        markers=re.compile(
            rf"GCP Error\b.*|Force clear booting state|{TIMED_OUT}"
            r"|Preempted instance|Unbacked instance|Instance terminated",
            re.DOTALL,
        ),
        protected=re.compile(r" State=|^Not responding"),
        launch_error=LAUNCH_ERROR,
        blank_reason=re.compile(r"Force clear booting state$"),
        delays_job=re.compile(r"GCP (Capacity Exhausted:|Quota Exceeded:|Error \[)"),
    ),
    "parallelcluster": Platform(
        markers=re.compile(
            r"Static node maintenance: unhealthy node is being replaced|Scheduler health check failed"
            rf"|Node failing [^\n]*|{TIMED_OUT}"
        ),
        protected=re.compile(r"^\(Code:|^Not responding"),
        timeout=Cause.IGNORED,
        own_failover=re.compile(r"\(Code:(\w+)\)"),
    ),
    "soperator": Platform(
        markers=re.compile(TIMED_OUT),
        protected=re.compile(
            r"\[(node_problem|user_problem|hardware_problem|compute_maintenance)\]|Kill task failed|^Not responding"
        ),
        timeout=Cause.STOCKOUT,
    ),
}
