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
from circuit_agent.slurm.snapshot import (
    Access,
    Gres,
    Group,
    Hardware,
    Job,
    Needs,
    Nodes,
    Partition,
    Reservation,
    Settings,
    Wish,
    union,
)

NODE_FIELDS = (
    "NodeList", "CPUs", "Memory", "Features", "Gres", "PartitionName", "StateComplete", "User", "TimeStamp", "Reason",
)  # fmt: skip
JOB_FIELDS = (
    "JobArrayID", "State", "Partition", "NumNodes", "RestartCnt",
    "SubmitTime", "EligibleTime", "StartTime", "EndTime",
    "Reason", "admin_comment", "NodeList", "ReqNodes", "BatchFlag", "Requeue",
    "NumCPUs", "MinCpus", "MinMemory", "tres-per-node", "tres-per-task", "tres-per-job", "Feature",
    "ExcNodes", "Reservation", "TimeLimit", "Account", "QOS", "UserName", "GroupName", "Comment",
)  # fmt: skip
_AMOUNT = re.compile(r"(\d{1,20}(?:\.\d{1,9})?)([KMGT]?)", re.IGNORECASE | re.ASCII)
_UNITS = {unit: 1024**power for power, unit in enumerate(["", "K", "M", "G", "T"])}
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
    for hostlist, _, _, _, _, partition, *state in _rows(text, len(NODE_FIELDS), separator):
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
        reason, comment, nodes, requested, batch, requeue = row[9:15]
        head = name.strip(), state, partitions, _size(size), int(restarts)
        comment = "" if comment == "(null)" else comment
        jobs.append(
            Job(
                *head,
                submitted,
                eligible,
                started,
                ended,
                reason,
                comment,
                nodes,
                requested,
                _needs(_wish(row[-1]), *row[15:-1]),
                batch != "0",
                "0" not in (batch, requeue),
            )
        )
    return jobs


_wish = lru_cache(maxsize=4096)(Wish.in_comment)


@lru_cache(maxsize=4096)
def _needs(wish: Wish, *cells: str) -> Needs:
    cpus, node_cpus, memory, per_node, per_task, per_job, *rest = (
        "" if one in _UNSET else one for one in cells
    )
    features, avoided, reservations, time_limit, account, qos, user, group = rest
    # What a job needs in all can be spread over its nodes, as long as each has some.
    gres = (*_gres(per_node), *_gres(per_task), *((name, sort, 1) for name, sort, _ in _gres(per_job)))
    sizes = _size(cpus), _size(node_cpus), _amount(memory, "M") / _UNITS["M"]
    return Needs(
        *sizes, gres, features, avoided, reservations, _duration(time_limit), account, qos, user, group, wish
    )


def _gres(text: str) -> Gres:
    """From `gpu:a100:4(S:0-1)` on a node, or `gres/gpu=1`, `gres:gpu:a100:6` or `cpu=2` on a job."""
    found = []
    for item in re.sub(r"\([^)]*\)", "", text).split(","):
        name, *rest = re.split("[:=]", re.sub("^gres[/:]", "", item))
        count = _amount(rest.pop()) if rest and _AMOUNT.fullmatch(rest[-1]) else 1
        if name not in ("", "cpu"):
            found.append((name, next((one for one in rest if one != "no_consume"), ""), count))
    return tuple(found)


def parse_hardware(text: str, separator: str) -> dict[Hardware, Nodes]:
    found: dict[Hardware, list[Nodes]] = defaultdict(list)
    for hostlist, cpus, memory, features, gres, *_ in _rows(text, len(NODE_FIELDS), separator):
        found[_hardware(cpus, memory, features, gres)].append(_nodes(hostlist.strip()))
    return {hardware: union(lists) for hardware, lists in found.items()}


@lru_cache(maxsize=4096)
def _hardware(cpus: str, memory: str, features: str, gres: str) -> Hardware:
    return Hardware(_size(cpus), _amount(memory), _list(features), _gres("" if gres in _UNSET else gres))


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
            flags=_list(values.get("Flags", "")),
            whole_nodes="CoreIDs" not in values,
            hostlist=values["Nodes"] if _nodes(values.get("Nodes", "")) else "",
        )
    return found


def parse_leaves(text: str) -> dict[str, Nodes]:
    """The nodes of each leaf switch or block, from `scontrol show topology`."""
    rows = re.findall(r"(?m)^(?:SwitchName=(\S+) Level=0|BlockName=(\S+)) .*?Nodes=(\S+)", text)
    return {switch or block: _nodes(nodes) for switch, block, nodes in rows}


def parse_settings(config: str, partitions: str = "") -> Settings:
    """From `scontrol show config` and `scontrol -o show partitions`."""
    pairs = re.findall(r"(?m)^(\w+) *= ?(.*)$", config)
    values = {key: "" if value == "(null)" else value for key, value in pairs}
    version = re.match(r"(\d+)\.(\d+)", values.get("SLURM_VERSION", ""))
    if version is None:
        raise ValueError("`scontrol show config` gave no SLURM_VERSION")
    # `nodes:4` keeps any four of them up. Treating them all as static errs on the safe side.
    static, suspend_times = [re.sub(r":\d+", "", values.get("SuspendExcNodes", ""))], {}
    rules = {}
    for terms in map(_terms, partitions.splitlines()):
        if name := terms.get("PartitionName"):
            rules[name] = _partition(terms)
            if name in values.get("SuspendExcParts", "").split(","):
                static.append(terms.get("Nodes", ""))
            if terms.get("SuspendTime", "GLOBAL") != "GLOBAL":
                suspend_times[name] = _seconds(terms["SuspendTime"])
    expire = re.search(r"cred_expire=(\d+)", values.get("AuthInfo", ""))
    own_delay = re.search(r"(?i)\brequeue_delay=(\d+)", values.get("SchedulerParameters", ""))
    delay = own_delay if own_delay and (int(version[1]), int(version[2])) >= (25, 11) else expire
    return Settings(
        version=(int(version[1]), int(version[2])),
        requeue_delay=int(delay[1] if delay else 120) + 1,
        static=union(map(_nodes, static)),
        suspend_time=_seconds(values.get("SuspendTime", "")),
        suspend_times=suspend_times,
        resume_timeout=_amount(values.get("ResumeTimeout", "60")),
        over_time=60 * _seconds(values.get("OverTimeLimit", "0")),
        values=values,
        partitions=rules,
    )


def _partition(terms: dict[str, str]) -> Partition:
    def allowed(key: str) -> frozenset[str] | None:
        return None if terms.get(key, "ALL") == "ALL" else _list(terms[key])

    return Partition(
        schedules=terms.get("State") not in ("DOWN", "INACTIVE"),
        exclusive=terms.get("OverSubscribe") == "EXCLUSIVE" or terms.get("PowerDownOnIdle") == "YES",
        min_nodes=_amount(terms.get("MinNodes", "")),
        max_nodes=_amount(terms.get("MaxNodes", "")) or inf,
        max_time=_duration(terms.get("MaxTime", "")) or inf,
        accounts=Access(allowed("AllowAccounts"), _list(terms.get("DenyAccounts", ""))),
        qos=Access(allowed("AllowQos"), _list(terms.get("DenyQos", ""))),
        groups=allowed("AllowGroups"),
        resume_timeout=_amount(terms.get("ResumeTimeout", "")),
    )


def _list(text: str) -> frozenset[str]:
    return frozenset(() if text in _UNSET else text.split(","))


def _amount(text: str, unit: str = "") -> float:
    """A number such as 4 or 1.5G, or 0. `unit` is that of a number that has none."""
    match = _AMOUNT.match(text)
    return float(match[1]) * _UNITS[match[2].upper() or unit] if match else 0


def _duration(text: str) -> float:
    """Seconds, from [[days-]hours:]minutes:seconds. 0 if it is not known."""
    match = re.fullmatch(r"(?:(?:(\d{1,9})-)?(\d{1,9}):)?(\d{1,9}):(\d{1,9})", text)
    days, hours, minutes, seconds = map(int, match.groups("0")) if match else (0, 0, 0, 0)
    return inf if text == "UNLIMITED" else ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _nodes(hostlist: str) -> Nodes:
    return expand("" if hostlist in _UNSET else hostlist)


def _purge(flags: str) -> float:
    return _duration(flags.partition("PURGE_COMP=")[2].partition(",")[0])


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
    return max(1, round(_amount(text)))
