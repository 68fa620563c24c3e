"""Whether a job could run on some hardware, or in some partition. In doubt, it could."""

import re
from collections.abc import Iterator
from functools import lru_cache

from circuit_agent.slurm import words
from circuit_agent.slurm.snapshot import Hardware, Job, Needs, Partition, Settings


def lacks_only_nodes(job: Job) -> bool:
    """Going by the reason that Slurm gives for its wait."""
    return _for_nodes(job.reason, "," in job.partitions)


@lru_cache(maxsize=256)
def _for_nodes(reason: str, several_partitions: bool) -> bool:
    first = reason.partition(",")[0]  # The rest of ReqNodeNotAvail's text is node names.
    if words.NOT_IN_PARTITION.search(first):
        return several_partitions
    return reason == "BeginTime" or not words.NOT_FOR_NODES.search(
        first
    )  # It lingers after the time has come.


def waits_for_nodes(job: Job, now: float) -> bool:
    return job.queued and 0 < job.eligible <= now and lacks_only_nodes(job)


def admits(partition: Partition, size: int, needs: Needs, settings: Settings) -> bool:
    within_limits = (
        partition.min_nodes <= size <= partition.max_nodes and needs.time_limit <= partition.max_time
    )
    in_group = (
        partition.groups is None
        or needs.user == "root"
        or any(
            name == needs.group or name not in settings.members or needs.user in settings.members[name]
            for name in partition.groups
        )
    )
    has_rights = in_group and partition.accounts.admits(needs.account) and partition.qos.admits(needs.qos)
    return partition.schedules and within_limits and has_rights


def suits(hardware: Hardware, needs: Needs) -> bool:
    def has(name: str, sort: str) -> float:
        return sum(
            count
            for its_name, its_sort, count in hardware.gres
            if its_name == name and sort in ("", its_sort)
        )

    large_enough = needs.node_cpus <= hardware.cpus and needs.memory <= hardware.memory
    has_gres = all(count <= has(name, sort) for name, sort, count in needs.gres)
    return large_enough and has_gres and has_features(needs.features, hardware.features)


def has_features(wanted: str, features: frozenset[str], *, in_doubt: bool = True) -> bool:
    """A count, as in `[a*2&b*1]`, binds only some of the job's nodes, so then there is doubt."""
    tokens = re.findall(r"[&|,()\[\]]|[^&|,()\[\]]+", wanted)
    if "*" in wanted or len(tokens) > 100:
        return in_doubt
    return _evaluate(iter(tokens), features)


def _evaluate(tokens: Iterator[str], features: frozenset[str]) -> bool:
    """From left to right, as Slurm does, up to a closing bracket."""
    value, either = True, False
    for token in tokens:
        if token in (")", "]"):
            break
        if token in ("&", ",", "|"):
            either = token == "|"
        else:
            term = _evaluate(tokens, features) if token in ("(", "[") else token in features
            value = value or term if either else value and term
    return value
