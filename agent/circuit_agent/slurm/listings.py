"""Parsing what Slurm's tools print.

Reasons and comments can hold anything, newlines included. So each listing is asked for with a
separator that is new every time, and that no stored text can contain.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import inf

from capacity_circuit.events import parse_time
from capacity_circuit.hostlist import expand
from circuit_agent.slurm.snapshot import Group, Job, Nodes, Reservation, Settings, union

NODE_FIELDS = ("NodeList", "PartitionName", "StateComplete", "User", "TimeStamp", "Reason")
JOB_FIELDS = (
    "JobArrayID", "State", "Partition", "NumNodes", "RestartCnt",
    "SubmitTime", "EligibleTime", "StartTime", "EndTime",
    "Reason", "admin_comment", "NodeList", "ReqNodes",
)  # fmt: skip
_UNSET = ("", "(null)", "N/A", "None", "NONE", "none", "Unknown", "Unlimited")


def columns(fields: Sequence[str], separator: str) -> str:
    return ",".join(f"{field}:{separator}" for field in fields)


def _rows(text: str, width: int, separator: str) -> Iterator[list[str]]:
    cells = text.split(separator)
    if len(cells) % width != 1 or cells[-1].strip():
        raise ValueError(f"the listing is cut short or has an unknown shape: {text[-80:]!r}")
    for start in range(0, len(cells) - 1, width):
        yield cells[start : start + width]


def node_flags(state: str) -> frozenset[str]:
    """Of a state such as `idle+cloud`."""
    return frozenset(flag.lower().rstrip("*") for flag in state.split("+"))


def parse_nodes(text: str, separator: str) -> tuple[list[Group], dict[str, Nodes]]:
    """The groups, and each partition's nodes. sinfo repeats a node for each partition that it is in."""
    groups: dict[tuple[str, ...], dict[str, Nodes]] = defaultdict(dict)
    partitions: dict[str, list[Nodes]] = defaultdict(list)
    for hostlist, partition, *state in _rows(text, len(NODE_FIELDS), separator):
        if hostlist := hostlist.strip():
            nodes = groups[tuple(state)][hostlist] = expand(hostlist)
            partitions[partition].append(nodes)
    found = []
    for (flags, user, time, reason), lists in groups.items():
        reason, user = "" if reason == "none" else reason, user.partition("(")[0]
        nodes = union(lists.values())
        found.append(Group(nodes, node_flags(flags), reason, _time(time), user, ",".join(lists)))
    return found, {name: union(lists) for name, lists in partitions.items()}


def parse_jobs(text: str, separator: str) -> list[Job]:
    jobs = []
    for row in _rows(text, len(JOB_FIELDS), separator):
        name, state, partitions, size, restarts = row[:5]
        submitted, eligible, started, ended = map(_time, row[5:9])
        reason, comment, nodes, requested = row[9:]
        head = name.strip(), state, partitions, _size(size), int(restarts)
        comment = "" if comment == "(null)" else comment
        jobs.append(Job(*head, submitted, eligible, started, ended, reason, comment, nodes, requested))
    return jobs


def parse_reservations(text: str) -> dict[str, Reservation]:
    found = {}
    for record in re.split(r"^(?=ReservationName=\S+ StartTime=)", text, flags=re.MULTILINE)[1:]:
        fixed, _, comment = record.partition(" Comment=")
        values = _terms(fixed)
        found[values["ReservationName"]] = Reservation(
            nodes=_nodes(values.get("Nodes", "")),
            start=_time(values["StartTime"]),
            purge=_purge(values.get("Flags", "")),
            end=_time(values.get("EndTime", "")),
            users=values.get("Users", ""),
            comment=comment.rstrip("\n"),
        )
    return found


def parse_settings(config: str, partitions: str = "") -> Settings:
    """From `scontrol show config` and `scontrol -o show partitions`."""
    pairs = re.findall(r"(?m)^(\w+) *= ?(.*)$", config)
    values = {key: "" if value == "(null)" else value for key, value in pairs}
    version = re.match(r"(\d+)\.(\d+)", values.get("SLURM_VERSION", ""))
    if version is None:
        raise ValueError("`scontrol show config` gave no SLURM_VERSION")
    # `nodes:4` keeps any four of them up. Treating them all as static errs on the safe side.
    static, suspend_times = [re.sub(r":\d+", "", values.get("SuspendExcNodes", ""))], {}
    for terms in map(_terms, partitions.splitlines()):
        if name := terms.get("PartitionName"):
            if name in values.get("SuspendExcParts", "").split(","):
                static.append(terms.get("Nodes", ""))
            if terms.get("SuspendTime", "GLOBAL") != "GLOBAL":
                suspend_times[name] = _seconds(terms["SuspendTime"])
    expire = re.search(r"cred_expire=(\d+)", values.get("AuthInfo", ""))
    return Settings(
        version=(int(version[1]), int(version[2])),
        requeue_delay=int(expire[1] if expire else 120) + 1,
        static=union(map(_nodes, static)),
        suspend_time=_seconds(values.get("SuspendTime", "")),
        suspend_times=suspend_times,
        values=values,
    )


def _nodes(hostlist: str) -> Nodes:
    return expand("" if hostlist in _UNSET else hostlist)


def _purge(flags: str) -> int:
    match = re.search(r"PURGE_COMP=(?:(\d+)-)?(\d+):(\d+):(\d+)", flags)
    days, hours, minutes, seconds = map(int, match.groups("0")) if match else (0, 0, 0, 0)
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _terms(text: str) -> dict[str, str]:
    return dict(re.findall(r"(?<!\S)(\w+)=(\S*)", text))


def _seconds(text: str) -> float:
    number = text.partition(" ")[0]
    return int(number) if number.isdecimal() else inf


@lru_cache(maxsize=1024)
def _time(text: str) -> float:
    if text.isdecimal():
        return float(text)
    return 0 if text in _UNSET else parse_time(text, local=True)


@lru_cache(maxsize=256)
def _size(text: str) -> int:
    """squeue writes 2-4 for a range, and 1K for 1,024."""
    match = re.match(r"(\d+(?:\.\d+)?)(K?)", text)
    return max(1, round(float(match[1]) * (1024 if match[2] else 1))) if match else 1
