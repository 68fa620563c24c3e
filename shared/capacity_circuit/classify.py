"""The one classifier: from the text of a launch error to its cause, whichever source it came from."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from capacity_circuit.model import MAX_TEXT, ZONE, Cause

MAX_ERROR = 8000  # Characters judged. Google's longest errors have a few hundred.


class Rule(NamedTuple):
    cause: Cause
    # A code matches in its own case. A resource's name has no capital or underscore, so it matches none.
    codes: Sequence[str] = ()
    # Prose matches in any case. Only Google writes the first sort. The second counts only in a launch's error.
    wordings: Sequence[str] = ()
    hints: Sequence[str] = ()


# The first row that matches wins. VM_MIN_COUNT_NOT_REACHED only wraps other codes, and so has no row.
# The codes in mixed case that start with a capital are EC2's, which ParallelCluster puts in a reason.
TABLE = (
    Rule(Cause.CONFIGURATION, ["configuration_availability"]),
    Rule(Cause.DISK, ["persistent_disk_availability"], ["resource type: ?(pd|hyperdisk)-"]),
    Rule(
        Cause.STOCKOUT,
        [
            "RESOURCE_POOL_EXHAUSTED",
            "INSUFFICIENT_(RESOURCE_)?CAPACITY",
            "POOL_CAPACITY_INSUFFICIENT",
            "insufficientCapacity",
            "(Insufficient|Limited)(Instance|Host)Capacity",
            "UnfulfillableCapacity",
            "SpotMaxPriceTooLow",
            r"\(Code:Unsupported\)",
        ],
    ),
    Rule(
        Cause.RESERVATION,
        [
            "RESERVATION_[A-Z]+",
            "INVALID_RESERVATION",
            "InsufficientReservedInstanceCapacity",
            "ReservationCapacityExceeded",
        ],
        [
            r"(?<![\w-])reservations?\W? [^.]{0,120}not have (any )?(available|enough|sufficient)",
            "no available resources in [^.]{0,40}reservation",
            "requires reservation to be in ready state",
            "specified reservations? ",
            "aggregate ?reservation",
            "must use ReservationAffinity",
            "reservation is not active",
        ],
        [
            r"(?<![\w-])reservations?\W? [^.]{0,120}(no available resources|not (be )?found|not exist"
            "|not (yet )?(ready|active)|is incorrect|has expired)",
            "(given|the) reservation (with|must|is|has)",
            "target a reservation",
        ],
    ),
    Rule(
        Cause.STOCKOUT,
        wordings=[
            "not currently have sufficient capacity",
            "not have enough resources available",
            "no more capacity in the zone",
            r"is currently unavailable in the \S+ zone",
        ],
        hints=["not have enough resources", "state: ?STOCKOUT"],
    ),
    Rule(
        Cause.TRANSIENT,
        [
            "[rR]ateLimitExceeded",
            "RATE_LIMIT_EXCEEDED",
            "RESOURCE_OPERATION_RATE_EXCEEDED",
            "RESOURCE_NOT_READY",
            "resourceNotReady",
            "backendError",
            "INTERNAL_ERROR",
            "internalError",
            "(SERVICE|LIST)_UNAVAILABLE",
            "RequestLimitExceeded",
        ],
        [
            "quota exceeded for quota metric",
            "operation rate exceeded",
            r"internal error\. please",
            "the resource .{0,40}is not ready",
        ],
        [
            r"(?-i:\bTIMEOUT\b)",
            "rate limit exceeded",
            "service is currently unavailable",
            "backend error",
            "in-flight deleting",
        ],
    ),
    Rule(
        Cause.QUOTA,
        [
            "QUOTA_EXCEEDED",
            "quotaExceeded",
            "(Vcpu|Instance|Volume)LimitExceeded",
            "MaxSpotInstanceCountExceeded",
        ],
        [r"quota \S+ exceeded"],
        ["quota exceeded", r"quota limit \S* ?has been exceeded"],
    ),
    Rule(
        Cause.NETWORK,
        ["IP_SPACE_EXHAUSTED", "InsufficientFreeAddressesInSubnet"],
        ["IP space of .{0,80} is exhausted"],
    ),
    Rule(
        Cause.IGNORED,
        ["ALREADY_EXISTS", "alreadyExists", "CANCELL?ED", "PREEMPTED"],
        ["due to preemption", "VM is managed MIG"],
        ["already exists", "was cancell?ed", "cancell?ed by", "preempted", "host error"],
    ),
    Rule(
        Cause.CONFIGURATION,
        [
            "PERMISSIONS_ERROR",
            "INVALID_(FIELD_VALUE|USAGE)",
            "UNSUPPORTED_OPERATION",
            "ORG_POLICY",
            "SERVICE_ACCOUNT_ACCESS_DENIED",
        ],
        [
            r"constraint \S+ violated",
            r"required \S+ permission",
            "invalid value for field",
            "not compatible for creating instance",
            r"cannot be used (by|with) \S+ machine type",
            "instances do not support",
            "has a required CPU platform",
            "minimum CPU platform must",
        ],
        [
            r"(?-i:PERMISSIONS?_DENIED|INVALID_[A-Z]+|NOT_FOUND|\[(forbidden|invalid\w*|notFound|badRequest)\])",
            "organi[sz]ation policy",
            "permission",
            "not have access",
            "was not found",
            "not exist",
            # The ways in which an HTTP 400 is worded.
            r"\binvalid\b",
            "not (be )?(support|compatible|allowed|valid|enabled|permitted)",
            "unsupported",
            "incompatible",
            "can ?not be (used|attached|specified|set|smaller|larger)",
            r"can only|only (be )?(support|available|compatible)",
            r"\b(must|should) (be|have|use|specify|not)\b",
            r"\brequires?\b|is required",
            "too (small|large|many)",
            r"(?-i:CONDITION_NOT_MET|\[conditionNotMet\]): ?\w",
        ],
    ),
)


def _pattern(codes: Sequence[str], prose: Sequence[str]) -> re.Pattern[str]:
    return re.compile("|".join([*codes, *(f"(?i:{one})" for one in prose)]))


_ROWS = [(row.cause, _pattern(row.codes, [*row.wordings, *row.hints])) for row in TABLE]
_FAILURES = [row for row in TABLE if row.cause is not Cause.IGNORED]
_CODES = _pattern(
    ["VM_MIN_COUNT_NOT_REACHED", "CONDITION_NOT_MET", *(one for row in _FAILURES for one in row.codes)], ()
)
_WORDINGS = _pattern(
    (), [r"requested minimum count of \d+ VMs", *(one for row in _FAILURES for one in row.wordings)]
)

_PATH = re.compile(r"(?:https://|projects/|zones/|regions/)[^\s'\",]*")
_QUOTED_NAME = re.compile(r"""['"][a-z][a-z0-9.-]{0,100}['"]""")
_WHERE = re.compile(rf"zones/({ZONE})|in the ({ZONE}) zone|in the zone \W?({ZONE})|\bzone(?:=|: )({ZONE})")
_ELSEWHERE = re.compile(r"(?:zonesAvailable(?:=|: )|trying your request in the )([a-z0-9, -]{1,500})")
_MACHINE = re.compile(r"vmType(?:=|: )([a-z0-9-]{1,63})|\bAn? ([a-z0-9-]{1,63}) VM instance")
_MACHINE_IS_SHORT = re.compile(r"resource type: ?compute|reason=\w|reason: \w+_availability")
_FULL = re.compile(
    r"(?i)not have (any )?(available|enough|sufficient)|no available resources|CAPACITY_?EXCEEDED|NOT_BEGUN"
)
# The hook's own codes, for a reservation that gives no VM at all.
_CLOSED = re.compile(r"RESERVATION_(NOT_BEGUN|ENDED|DELETED)\b")
_QUOTA = re.compile(
    r"""Quota ['"]?([\w-]{1,100})['"]? exceeded(?:\.\s+Limit: (\d{1,20}(?:\.\d{1,9})?)"""
    r"(?: (in \w{1,9} [\w-]{1,63}|globally))?)?"
)
_FAMILY = re.compile(r"(?:vm|gpu|tpu)_family\W{1,5}([\w-]{1,63})")


class Diagnosis(NamedTuple):
    """What an error says, and what a person needs from it."""

    cause: Cause
    text: str = ""
    zone: str = ""
    machine: bool = False  # Whether the error says that it is the machine that ran out.
    machine_type: str = ""
    zones_available: tuple[str, ...] = ()
    quota: str = ""


SHORTAGES = (Cause.STOCKOUT, Cause.DISK, Cause.QUOTA)
SUCCESS, IGNORED = Diagnosis(Cause.SUCCESS), Diagnosis(Cause.IGNORED)


def classify(text: str) -> Diagnosis:
    return _classify(text[:MAX_ERROR])


@lru_cache(maxsize=256)  # A storm is one error many times.
def _classify(text: str) -> Diagnosis:
    nameless = _PATH.sub(_collection, _QUOTED_NAME.sub("X", text))
    cause = next((cause for cause, row in _ROWS if row.search(nameless)), Cause.UNKNOWN)
    machine_type = _first(_MACHINE, text)
    elsewhere = re.findall(ZONE, " ".join(_ELSEWHERE.findall(text)))
    return Diagnosis(
        cause,
        text[:MAX_TEXT].encode(errors="replace").decode(),  # JSON can carry half a surrogate pair.
        zone=_first(_WHERE, text),
        machine=cause is Cause.STOCKOUT and bool(machine_type or _MACHINE_IS_SHORT.search(text)),
        machine_type=machine_type,
        zones_available=tuple(sorted(set(elsewhere))[:20]),
        quota=_quota(text) if cause is Cause.QUOTA else "",
    )


def in_googles_words(text: str) -> bool:
    """Whether text from anywhere is a launch's error, and not someone's remark that mentions a code."""
    first_word = re.match(r"\(Code:\w+\)|\w*", text)
    return bool((first_word and _CODES.search(first_word[0])) or _WORDINGS.search(text[:MAX_ERROR]))


def names_an_error(text: str) -> bool:
    return bool(_CODES.search(text[:MAX_ERROR]) or _WORDINGS.search(text[:MAX_ERROR]))


def error_phrases(text: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Each code, and each of Google's wordings, in a text of any length."""
    yield from (("code", found) for found in _CODES.finditer(text))
    yield from (("wording", found) for found in _WORDINGS.finditer(text))


def _quota(text: str) -> str:
    """The metric, and as much as the text has of its family, limit and place."""
    named = max(_QUOTA.finditer(text), key=lambda one: one.lastindex or 0, default=None)
    if named is None:
        return ""
    family = _first(_FAMILY, text)
    limit = " ".join(filter(None, [named[2] and f"limit {named[2].removesuffix('.0')}", named[3]]))
    return named[1] + (f" for {family}" if family else "") + (f" ({limit})" if limit else "")


def is_shortage(error: str) -> bool:
    """Whether the launch was sound, and something had run out. A reservation may be full, yet to begin, or a mistake."""
    cause = classify(error).cause
    return bool(_FULL.search(error)) if cause is Cause.RESERVATION else cause in SHORTAGES


def closed_reservation(error: str) -> str:
    """Which of "not begun", "ended" and "deleted" it is, if any."""
    return _first(_CLOSED, error).lower().replace("_", " ")


def would_fail_at_any_size(error: str) -> bool:
    return bool(_CLOSED.search(error)) or "Reservation is not active" in error


def _collection(path: re.Match[str]) -> str:
    """Of a resource's path only its sort matters: a missing reservation is not a missing image."""
    return "reservation" if path[0].split("/")[-2] == "reservations" else "X"


def _first(pattern: re.Pattern[str], text: str) -> str:
    match = pattern.search(text)
    return match[match.lastindex or 0] if match else ""
