"""Slurm hostlists, such as `hpc-a-[0-3,7]`.

ClusterShell's `RangeSet` does the numbers. Its `NodeSet` is not used: it takes a name such as
`hpc-a100-7` to have two dimensions, which is slow to fold, and `@name` makes it run a command.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import product
from math import prod

from ClusterShell.RangeSet import RangeSet, RangeSetParseError

MAX_NODES = 200_000
MAX_LENGTH = 1_000_000

_ITEM = r"(?:[\w.-]++|\[\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*+\])++"
_HOSTLIST = re.compile(rf"{_ITEM}(?:,{_ITEM})*+", re.ASCII)


def expand(hostlist: str) -> frozenset[str]:
    """The names in a hostlist. Raises ValueError if it is malformed or too large."""
    if not hostlist:
        return frozenset()
    if len(hostlist) > MAX_LENGTH or not _HOSTLIST.fullmatch(hostlist):
        raise ValueError(f"{hostlist[:60]!r} is not a hostlist; write one like hpc-a-[0-63]")
    return _expand(hostlist) if "[" in hostlist else frozenset(hostlist.split(","))


@lru_cache(maxsize=32)  # A settled cluster prints the same few lists on every pass.
def _expand(hostlist: str) -> frozenset[str]:
    if size(hostlist) > MAX_NODES:
        raise ValueError(f"{hostlist[:60]!r} has more than {MAX_NODES:,} nodes, which is the limit")
    try:
        first, *others = (_names(*parts) if parts[1:] else frozenset(parts) for parts in _items(hostlist))
    except RangeSetParseError as error:
        raise ValueError(f"{hostlist[:60]!r} is not a hostlist: {error}") from None
    return first.union(*others) if others else first


@lru_cache(maxsize=32)  # A nodeset's range is also part of each of its partitions' lists.
def _names(*parts: str) -> frozenset[str]:
    # As a plain set it is not sorted, which would take most of the time.
    choices = [frozenset(RangeSet(part)) if n % 2 else [part] for n, part in enumerate(parts)]
    return frozenset(map(sys.intern, map("".join, product(*choices))))


def _items(hostlist: str) -> list[list[str]]:
    """Each is text and ranges, by turns."""
    return [re.split(r"[][]", item) for item in re.findall(_ITEM, hostlist)]


def size(hostlist: str) -> int:
    """How many names it has at most, without making them."""
    return sum(prod(map(_size, parts[1::2])) for parts in _items(hostlist))


def _size(ranges: str) -> int:
    bounds = [part.split("-") for part in ranges.split(",")]
    return sum(abs(int(ends[-1]) - int(ends[0])) + 1 for ends in bounds)


def fold(names: Iterable[str]) -> str:
    """The hostlist of some names. The same names always give the same text."""
    numbers: dict[str, list[str]] = defaultdict(list)
    items = []
    for name in set(names):
        stem = name.rstrip("0123456789")
        if 0 < len(name) - len(stem) <= 9:
            numbers[stem].append(name[len(stem) :])
        else:
            items.append(name)
    for stem, found in numbers.items():
        ranges = RangeSet()
        ranges.update(found)
        items.append(f"{stem}[{ranges}]" if len(found) > 1 else stem + found[0])
    return ",".join(sorted(items))


def ordered(names: Iterable[str]) -> list[str]:
    """Names with node 9 before node 10."""
    return sorted(sorted(names), key=len)
