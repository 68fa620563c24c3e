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
from circuit_agent.slurm import words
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
    patience_in,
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
    "ExcNodes", "Reservation", "TimeLimit", "Account", "QOS", "UserName", "GroupName", "Comment", "Name",
)  # fmt: skip
_AMOUNT = re.compile(r"(\d{1,20}(?:\.\d{1,9})?)([KMGTP]?)", re.IGNORECASE | re.ASCII)
_UNITS = {unit: 1024**power for power, unit in enumerate(["", "K", "M", "G", "T", "P"])}


class _Limits:
    """Reads limits. One that makes no sense is noted, and taken for no limit: as zero it would end or cheapen things."""

    def __init__(self) -> None:
        self.unknown: tuple[str, ...] = ()

    def read(self, key: str, text: str) -> float:
        """From a number such as `60` or `60 sec`, or a duration, which gives seconds."""
        if number := re.fullmatch(r"(\d{1,20})(?: sec| min)?", text, re.ASCII):
            return int(number[1])
        if (seconds := _duration(text)) is not None:
            return seconds
        if text and text not in words.NO_LIMIT:
            self.unknown += (f"{key}={text[:40]}",)
        return inf

    def resume_timeout(self, text: str, version: tuple[int, int]) -> float:
        seconds = self.read("ResumeTimeout", text)
        return seconds if version >= (25, 5) else min(seconds, words.LONGEST_RESUME_TIMEOUT)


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
        if state == "EXPEDITING":  # It has no delay, and no such time until Slurm next tries to schedule it.
            eligible = eligible or submitted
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
                _needs(*_owners_words(row[-2]), *row[15:-2]),
                batch != "0",
                "0" not in (batch, requeue),
                row[-1],
            )
        )
    return jobs


@lru_cache(maxsize=4096)
def _owners_words(comment: str) -> tuple[Wish, float]:
    return Wish.in_comment(comment), patience_in(comment)


@lru_cache(maxsize=4096)
def _needs(wish: Wish, patience: float, *cells: str) -> Needs:
    cpus, node_cpus, memory, per_node, per_task, per_job, *rest = (
        "" if one in words.NO_VALUE else one for one in cells
    )
    features, avoided, reservations, time_limit, account, qos, user, group = rest
    # What a job needs in all can be spread over its nodes, as long as each has some.
    gres = (*_gres(per_node), *_gres(per_task), *((name, sort, 1) for name, sort, _ in _gres(per_job)))
    sizes = _size(cpus), _size(node_cpus), _amount(memory, "M") / _UNITS["M"]
    limits = _Limits()
    seconds = limits.read("TimeLimit", time_limit)
    return Needs(
        *sizes,
        gres,
        features,
        avoided,
        reservations,
        seconds,
        account.lower(),
        qos,
        user,
        group,
        wish,
        limits.unknown,
        patience,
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
    return Hardware(
        _size(cpus), _amount(memory), _list(features), _gres("" if gres in words.NO_VALUE else gres)
    )


def parse_reservations(text: str) -> dict[str, Reservation]:
    found = {}
    for record in re.split(r"^(?=ReservationName=\S+ StartTime=)", text, flags=re.MULTILINE)[1:]:
        fixed, _, comment = record.partition(" Comment=")
        values = _terms(fixed)
        flags = dict(flag.partition("=")[::2] for flag in _list(values.get("Flags", "")))
        found[values["ReservationName"]] = Reservation(
            nodes=_nodes(values.get("Nodes", "")),
            start=_time(values["StartTime"]),
            purge=_duration(flags.get("PURGE_COMP", "")) or 0,
            end=_time(values.get("EndTime", "")),
            users=values.get("Users", ""),
            comment=comment.rstrip("\n"),
            flags=frozenset(flags),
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
    release = re.match(r"(\d+)\.(\d+)", values.get("SLURM_VERSION", ""))
    if release is None:
        raise ValueError("`scontrol show config` gave no SLURM_VERSION")
    version, limits = (int(release[1]), int(release[2])), _Limits()
    by_name = {
        terms["PartitionName"]: terms
        for terms in map(_own_terms, partitions.splitlines())
        if "PartitionName" in terms
    }
    return Settings(
        version=version,
        requeue_delay=_requeue_delay(values, version),
        static=_static(values, by_name),
        suspend_time=limits.read("SuspendTime", values.get("SuspendTime", "")),
        suspend_times={
            name: limits.read("SuspendTime", terms["SuspendTime"])
            for name, terms in by_name.items()
            if "SuspendTime" in terms
        },
        resume_timeout=limits.resume_timeout(values.get("ResumeTimeout", "60"), version),
        over_time=60 * limits.read("OverTimeLimit", values.get("OverTimeLimit", "0")),
        values=values,
        partitions={name: _partition(terms, version, limits) for name, terms in by_name.items()},
        unknown=limits.unknown,
    )


def _own_terms(partition: str) -> dict[str, str]:
    """Without those that it takes from the cluster."""
    return {key: value for key, value in _terms(partition).items() if words.INHERITED.get(key) != value}


def _requeue_delay(values: dict[str, str], version: tuple[int, int]) -> int:
    expire = re.search(r"cred_expire=(\d+)", values.get("AuthInfo", ""))
    own_delay = re.search(r"(?i)\brequeue_delay=(\d+)", values.get("SchedulerParameters", ""))
    delay = own_delay if own_delay and version >= (25, 11) else expire
    return int(delay[1] if delay else 120) + 1


def _static(values: dict[str, str], partitions: dict[str, dict[str, str]]) -> Nodes:
    # `nodes:4` keeps any four of them up. Treating them all as static errs on the safe side.
    named = re.sub(r":\d+", "", values.get("SuspendExcNodes", ""))
    spared = partitions.keys() & values.get("SuspendExcParts", "").split(",")
    return union(map(_nodes, [named, *(partitions[name].get("Nodes", "") for name in spared)]))


def _partition(terms: dict[str, str], version: tuple[int, int], limits: _Limits) -> Partition:
    def allowed(key: str) -> frozenset[str] | None:
        return None if terms.get(key, "ALL") == "ALL" else _list(terms[key])

    state, over_time = terms.get("State", "UP"), terms.get("OverTimeLimit")
    if state not in words.SCHEDULES:
        limits.unknown += (f"the partition state {state}",)
    return Partition(
        schedules=words.SCHEDULES.get(state, True),
        exclusive=terms.get("PowerDownOnIdle") == "YES",
        min_nodes=_amount(terms.get("MinNodes", "")),
        max_nodes=limits.read("MaxNodes", terms.get("MaxNodes", "")),
        max_time=limits.read("MaxTime", terms.get("MaxTime", "")),
        default_time=_duration(terms.get("DefaultTime", "")) or inf,
        accounts=Access(allowed("AllowAccounts"), _list(terms.get("DenyAccounts", ""))),
        qos=Access(allowed("AllowQos"), _list(terms.get("DenyQos", ""))),
        groups=allowed("AllowGroups"),
        resume_timeout=limits.resume_timeout(terms.get("ResumeTimeout", "0"), version),
        over_time=None if over_time is None else 60 * limits.read("OverTimeLimit", over_time),
    )


def _list(text: str) -> frozenset[str]:
    return frozenset(() if text in words.NO_VALUE else text.split(","))


def _amount(text: str, unit: str = "") -> float:
    """A number such as 4 or 1.5G, or 0. `unit` is that of a number that has none."""
    match = _AMOUNT.match(text)
    return float(match[1]) * _UNITS[match[2].upper() or unit] if match else 0


def _duration(text: str) -> float | None:
    """Seconds, from [[days-]hours:]minutes:seconds."""
    match = re.fullmatch(r"(?:(?:(\d{1,9})-)?(\d{1,9}):)?(\d{1,9}):(\d{1,9})", text)
    if match is None:
        return None
    days, hours, minutes, seconds = map(int, match.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _nodes(hostlist: str) -> Nodes:
    return expand("" if hostlist in words.NO_VALUE else hostlist)


def _terms(text: str) -> dict[str, str]:
    return dict(re.findall(r"(?<!\S)(\w+)=(\S*)", text))


@lru_cache(maxsize=1024)
def _time(text: str) -> float:
    if text.isdecimal():
        return float(text)
    return words.NO_MOMENT[text] if text in words.NO_MOMENT else parse_time(text, local=True)


@lru_cache(maxsize=256)
def _size(text: str) -> int:
    """squeue writes 2-4 for a range, and 1K for 1,024."""
    return max(1, round(_amount(text)))
