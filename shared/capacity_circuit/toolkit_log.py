"""How Cluster Toolkit words a launch. The agent, the functions and `replay` all read it here."""

import re

from capacity_circuit import hostlist
from capacity_circuit.classify import SUCCESS
from capacity_circuit.events import Event, failure_event
from capacity_circuit.model import ZONE

RESUME_LOG = "resume.log"
# How a node's reason or a job's AdminComment starts when a launch has failed.
LAUNCH_ERROR = re.compile(
    r"GCP (?:(?:MIG|TPU) )?(?:Error|Capacity Exhausted|Quota Exceeded)\b|MIG Error \("
    r"|Reservation is not active, nodes cannot|VM is managed MIG"
)
MAY_LEAVE_VM = re.compile(r"(GCP )?(MIG|TPU) Error|VM is managed MIG")
BLANK_REASON = re.compile(r"Force clear booting state$")  # The later generation's, for capacity or quota.
PREEMPTED = re.compile(r"Preempted instance|Spot instance preempted")

_FAILED = re.compile(
    r"(?:Marking nodes (\S+) as DOWN|Resetting nodes (\S+) to power_down)[.,] [Rr]eason: (.*)", re.DOTALL
)
_CREATED = re.compile(r"created \d+ instances: nodes=(\S+)")
# The hook's lines start with the offering's label. The agent has heard of these launches already.
HOOK_LINE = "resume.log, hook: "  # Their source, with the label after it.
OWN_CHOICE = f"{HOOK_LINE}own choice"
_HOOK = re.compile(r"\[([^]]{1,200})\] (?:No VM for (\S+): (.*)|Made (\S+))", re.DOTALL)
_RESUMING = re.compile(r"resume (\S+)$")
_NO_GROUP = re.compile(r"placement group failed to create: '([\w-]+)' \(\S*\): (.*)", re.DOTALL)
_CRASH = re.compile(
    r"""Fatal exception\n.*<HttpError \d+ when requesting \S+ returned "(.*?)"(?:\. Details|>)""", re.DOTALL
)
# slurm-gcp v4's. The first prints a Python dict, from each error to its nodes.
_NODES_BY_ERROR = re.compile(r"""(?:\{|, )(['"])(.{1,2000}?)\1: \[([^]]*)\]""", re.DOTALL)
_NOT_ADDED = re.compile(r"failed to add ([\w.-]+)\*\d+ to slurm, (.*)", re.DOTALL)
# Releases before 1.42 have only these. Later ones write them too.
_CODES = re.compile(r"\d+ instances failed to start: ([A-Z_+]+) \((\S+)\)")
_FIRST_NODES_ERROR = re.compile(r"errors from insert for node '([\w.-]+)' \(\S*\): (.*)", re.DOTALL)
_REFUSED = re.compile(
    r"""\(['"]([\w-]+)[^'"]*['"], <HttpError \d+ when requesting \S+ returned "(.*?)"(?:\. Details|>)""",
    re.DOTALL,
)


def resume_event(time: float | None, message: str) -> Event | None:
    """What a message in resume.log says about a launch, if anything."""
    if failed := _FAILED.match(message):
        return failure_event(time, failed[3], RESUME_LOG, hostlist.expand(failed[1] or failed[2]))
    if created := _CREATED.match(message):
        return Event(time, SUCCESS, RESUME_LOG, tuple(hostlist.ordered(hostlist.expand(created[1]))))
    return None


def hook_event(time: float | None, message: str) -> Event | None:
    if not (found := _HOOK.match(message)):
        return None
    label, failed, error, made = found.groups()
    if failed:
        return failure_event(time, error, HOOK_LINE + label, hostlist.expand(failed))
    if made.endswith("..."):  # A long list is cut short, often inside its brackets.
        made = made.rpartition(",")[0]
        made += "]" * (made.count("[") - made.count("]"))
    zone = re.match(ZONE, label)
    nodes = tuple(hostlist.ordered(hostlist.expand(made)))
    return Event(time, SUCCESS, HOOK_LINE + label, nodes, zone[0] if zone else "")


def resumed_nodes(message: str) -> str:
    """The hostlist with which a run of the script begins."""
    found = _RESUMING.match(message)
    return found[1] if found else ""


def failed_group(message: str) -> tuple[str, str] | None:
    """Its name and its error. The script goes on, and its launch then fails only for want of that group."""
    found = _NO_GROUP.match(message)
    return (found[1], found[2]) if found else None


def crash(message: str) -> str:
    """Google's error, if one ended the script. Its line does not name the nodes."""
    found = _CRASH.match(message)
    return found[1] if found else ""


def is_alternatives(event: Event) -> bool:
    """Whether it is an alternative's launch, which says nothing of the nodeset's own choice."""
    return event.source.startswith(HOOK_LINE) and event.source != OWN_CHOICE


def partial_events(time: float | None, message: str) -> list[Event]:
    """From an older release's line. Most have only a failure's codes, only its first node, or only its nodeset."""
    if message.startswith("insert requests failed: "):
        return [
            failure_event(time, error, RESUME_LOG, frozenset(re.findall(r"[\w.-]+", nodes)))
            for _, error, nodes in _NODES_BY_ERROR.findall(message[:100_000])
        ]
    if codes := _CODES.match(message):
        return [failure_event(time, codes[1], RESUME_LOG, hostlist.expand(codes[2]))]
    if first := _FIRST_NODES_ERROR.match(message) or _NOT_ADDED.match(message):
        return [failure_event(time, first[2], RESUME_LOG, frozenset([first[1]]))]
    refused = _REFUSED.findall(message[:100_000]) if message.startswith("bulkInsert API failures") else []
    return [
        failure_event(time, text, RESUME_LOG, frozenset())._replace(nodeset=group) for group, text in refused
    ]
