"""Every state, flag and special value that Slurm prints in what we read, and what each means to us.

They are from Slurm's source, up to 26.05. `python -m lab.slurm_words CHECKOUT` lists those of a later release that
are missing here. A word that is not here is reported, and meanwhile gets the meaning that can do least harm.
"""

import re
from enum import Enum, auto
from math import inf

# Jobs


class JobPhase(Enum):
    QUEUED = auto()
    HELD = auto()  # In the queue, until a person releases it.
    BOOTING = auto()  # It has its nodes, and waits for their VMs.
    RUNNING = auto()
    LEAVING = auto()  # Its run has ended. Once its nodes are clean, it may go back to the queue.
    ENDED = auto()
    UNKNOWN = auto()  # It is not taken to have ended, so it keeps its VMs and its share of the budget.


JOB_STATES = {
    "PENDING": JobPhase.QUEUED,
    "EXPEDITING": JobPhase.QUEUED,  # A --requeue=expedite job, from a requeue until its next allocation.
    "REQUEUED": JobPhase.QUEUED,
    "REQUEUE_FED": JobPhase.QUEUED,
    "REQUEUE_HOLD": JobPhase.HELD,
    "RESV_DEL_HOLD": JobPhase.HELD,
    "SPECIAL_EXIT": JobPhase.HELD,
    "CONFIGURING": JobPhase.BOOTING,
    "RUNNING": JobPhase.RUNNING,
    "RESIZING": JobPhase.RUNNING,
    "SIGNALING": JobPhase.RUNNING,
    "STOPPED": JobPhase.RUNNING,
    "SUSPENDED": JobPhase.RUNNING,
    "COMPLETING": JobPhase.LEAVING,
    "STAGE_OUT": JobPhase.LEAVING,
    "BOOT_FAIL": JobPhase.ENDED,
    "CANCELLED": JobPhase.ENDED,
    "COMPLETED": JobPhase.ENDED,
    "DEADLINE": JobPhase.ENDED,
    "FAILED": JobPhase.ENDED,
    "NODE_FAIL": JobPhase.ENDED,
    "OUT_OF_MEMORY": JobPhase.ENDED,
    "PREEMPTED": JobPhase.ENDED,
    "REVOKED": JobPhase.ENDED,  # Another cluster of the federation runs it.
    "TIMEOUT": JobPhase.ENDED,
}

# Slurm's reasons for a wait that no new node would cure. A reason can be free text, so any other is taken to want nodes.
NOT_FOR_NODES = re.compile(
    r"Held|held|JobHold|Depend|Limit|Assoc|QOS|Licenses|Invalid|BeginTime"
    r"|^(Max\w+Per(Account|User)|MaxPoweredUpNodes|AccountingPolicy|BurstBuffer|FedJobLock|ReservationDeleted)"
)
HELD = re.compile(r"^JobHeld|[ _]held\b")
# Its reasons for a node that has registered with less than slurm.conf gives it.
REFUSAL = re.compile(
    r"Low (socket|CPUs|RealMemory|TmpDisk)|gres/|Could not unpack gres|RestrictedCoresPerGPU|Reported active features"
)
# These concern one partition, which for a job that names several may be any of them.
NOT_IN_PARTITION = re.compile(r"^Partition[A-Z]|NotAllowed$|^BadConstraints")

# Nodes. A node has one base state and any number of flags, such as idle+cloud+powered_down.

NO_VM = ("powered_down", "powering_up", "powering_down")
NO_WORKING_VM = (*NO_VM, "not_responding", "down", "unknown", "future")
BUSY = ("allocated", "mixed", "completing")
CHANGING_POWER = ("power_up", "powering_up", "power_down", "powering_down")
WITHDRAWN = ("drain", "fail", "error", "maintenance", "reboot_requested", "reboot_issued")  # By someone.
BLOCKED = ("blocked",)  # Idle, but a job has its whole switch or block.
SPOKEN_FOR = ("power_down", "planned", "reserved")
DYNAMIC = ("dynamic_norm", "dynamic_future")  # It adds itself to the cluster.
BASE_STATES = frozenset({"idle", "allocated", "mixed", "down", "error", "future", "unknown"})
NODE_WORDS = BASE_STATES.union(
    NO_WORKING_VM, BUSY, CHANGING_POWER, WITHDRAWN, BLOCKED, SPOKEN_FOR, DYNAMIC,
    ("cloud", "invalid_reg"),  # These are asked for by name.
    ("external", "resume"),  # These change nothing that we do.
)  # fmt: skip

# Reservations

IGNORES_OTHERS = frozenset(
    {"OVERLAP", "MAINT"}
)  # Its jobs get its nodes, though another reservation has them.
NOT_CONFINING = frozenset({"FLEX", "ANY_NODES"})  # Its jobs may use other nodes too.
ATTRACTS_JOBS = "MAGNETIC"  # Jobs that do not name it may use it.
RESERVATION_FLAGS = IGNORES_OTHERS | NOT_CONFINING | {ATTRACTS_JOBS} | {
    # These decide its nodes and its times, which are listed as they are now.
    "ALL_NODES", "DAILY", "FIRST_CORES", "FORCE_START", "HOURLY", "IGNORE_JOBS", "NO_HOLD_JOBS_AFTER_END", "PART_NODES",
    "PURGE_COMP", "REPLACE", "REPLACE_DOWN", "SPEC_NODES", "STATIC", "TIME_FLOAT", "USER_DELETE", "WEEKDAY", "WEEKEND",
    "WEEKLY",
}  # fmt: skip

# Partitions

SCHEDULES = {"UP": True, "DRAIN": True, "DOWN": False, "INACTIVE": False}  # Whether queued jobs start in it.

# In place of a value

NO_VALUE = ("", "(null)", "N/A", "None", "NONE", "none", "Unknown")
# In place of a limit. INVALID is a time of over a year, and NOT_SET one that the job's partition has yet to give it.
NO_LIMIT = ("UNLIMITED", "INFINITE", "NONE", "INVALID", "NOT_SET")
# In place of a moment. NONE is the end of a job that has no time limit.
NO_MOMENT = {"": 0, "N/A": 0, "None": 0, "Unknown": 0, "NONE": inf, "Unlimited": inf}
# A partition prints these where the cluster's own setting holds.
INHERITED = {"ResumeTimeout": "GLOBAL", "SuspendTime": "GLOBAL", "OverTimeLimit": "NONE"}
# ResumeTimeout=65535 prints as INFINITE. It is just that many seconds until 25.05, and for ever from then on.
LONGEST_RESUME_TIMEOUT = 65535


def unknown_words(values: list[str]) -> str:
    """The report of them. Nothing, if there are none."""
    if not values:
        return ""
    return (
        f"Slurm printed {', '.join(values[:5])}, which this release does not know; upgrade capacity-circuit"
    )
