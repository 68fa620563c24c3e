"""The one classifier: from the text of a launch error to its cause, whichever source it came from."""

import re
from functools import lru_cache
from typing import NamedTuple

from capacity_circuit.model import MAX_TEXT, ZONE, Cause

MAX_ERROR = 8000  # Characters judged. Google's longest errors have a few hundred.

# The first row that matches wins. Codes match in their own case and prose in any. A resource's name
# has no capital, underscore or space, so it matches neither. VM_MIN_COUNT_NOT_REACHED only wraps
# other codes, and so has no row.
TABLE = (
    (Cause.CONFIGURATION, r"configuration_availability", r""),
    (Cause.DISK, r"persistent_disk_availability", r"resource type: ?(pd|hyperdisk)-"),
    (
        Cause.STOCKOUT,
        r"RESOURCE_POOL_EXHAUSTED|INSUFFICIENT_CAPACITY|POOL_CAPACITY_INSUFFICIENT|insufficientCapacity",
        r"",
    ),
    (
        Cause.RESERVATION,
        r"",
        r"(?<![\w-])reservations?\W? [^.]{0,120}(not have (any )?(available|enough)|no available resources"
        r"|not (be )?found|not exist|not (yet )?(ready|active))|no available resources in [^.]{0,40}reservation",
    ),
    (
        Cause.STOCKOUT,
        r"",
        r"not currently have sufficient capacity|not have enough resources|no more capacity in the zone"
        r"|is currently unavailable in the \S+ zone",
    ),
    (
        Cause.TRANSIENT,
        r"[rR]ateLimitExceeded|RATE_LIMIT_EXCEEDED|RESOURCE_OPERATION_RATE_EXCEEDED|RESOURCE_NOT_READY"
        r"|\bTIMEOUT\b|backendError|INTERNAL_ERROR|internalError|SERVICE_UNAVAILABLE",
        r"quota exceeded for quota metric|rate limit exceeded|operation rate exceeded|internal error\. please",
    ),
    (Cause.QUOTA, r"QUOTA_EXCEEDED|quotaExceeded", r"quota \S* ?exceeded"),
    (Cause.NETWORK, r"IP_SPACE_EXHAUSTED", r"IP space of .{0,80} is exhausted"),
    (
        Cause.IGNORED,
        r"ALREADY_EXISTS|alreadyExists|CANCELL?ED|PREEMPTED",
        r"already exists|was cancell?ed|cancell?ed by|was preempted|host error",
    ),
    (Cause.CONFIGURATION, r"", r"constraint \S+ violated|organi[sz]ation policy"),
    (Cause.RESERVATION, r"CONDITION_NOT_MET", r""),
    (
        Cause.CONFIGURATION,
        r"PERMISSIONS?_(DENIED|ERROR)|INVALID_[A-Z]+|NOT_FOUND|UNSUPPORTED_OPERATION|ORG_POLICY"
        r"|SERVICE_ACCOUNT_ACCESS_DENIED|\[(forbidden|invalid\w*|notFound|badRequest|conditionNotMet)\]",
        r"required \S* ?permission|permission denied|invalid (value|argument)|was not found|not have access",
    ),
)
_ROWS = [
    (cause, re.compile("|".join(filter(None, (codes, prose and f"(?i:{prose})")))))
    for cause, codes, prose in TABLE
]

_PATH = re.compile(r"(?:https://|projects/|zones/|regions/)[^\s'\",]*")
_QUOTED_NAME = re.compile(r"""['"][a-z][a-z0-9.-]{0,100}['"]""")
_WHERE = re.compile(rf"zones/({ZONE})|in the ({ZONE}) zone|in the zone \W?({ZONE})|\bzone=({ZONE})")
_ELSEWHERE = re.compile(r"(?:zonesAvailable=|trying your request in the )([a-z0-9, -]{1,500})")
_MACHINE = re.compile(r"vmType=([a-z0-9-]{1,63})|\bAn? ([a-z0-9-]{1,63}) VM instance")
_MACHINE_IS_SHORT = re.compile(r"resource type: ?compute|reason=\w")
_FULL = re.compile(r"(?i)not have (any )?(available|enough)|no available resources|insufficient")
_QUOTA = re.compile(
    r"Quota '?([\w-]{1,100})'? exceeded\.\s+Limit: ([\d.]{1,20}?)(?:\.0)? (in \w+ [\w-]{1,63}|globally)"
)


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
    quota = _QUOTA.search(text) if cause is Cause.QUOTA else None
    elsewhere = re.findall(ZONE, " ".join(_ELSEWHERE.findall(text)))
    return Diagnosis(
        cause,
        text[:MAX_TEXT].encode(errors="replace").decode(),  # JSON can carry half a surrogate pair.
        zone=_first(_WHERE, text),
        machine=cause is Cause.STOCKOUT and bool(machine_type or _MACHINE_IS_SHORT.search(text)),
        machine_type=machine_type,
        zones_available=tuple(sorted(set(elsewhere))[:20]),
        quota=f"{quota[1]} (limit {quota[2]} {quota[3]})" if quota else "",
    )


def is_shortage(error: str) -> bool:
    """Whether the launch was sound, and something had run out. A reservation may be full, or a mistake."""
    cause = classify(error).cause
    return bool(_FULL.search(error)) if cause is Cause.RESERVATION else cause in SHORTAGES


def _collection(path: re.Match[str]) -> str:
    """Of a resource's path only its sort matters: a missing reservation is not a missing image."""
    return "reservation" if path[0].split("/")[-2] == "reservations" else "X"


def _first(pattern: re.Pattern[str], text: str) -> str:
    match = pattern.search(text)
    return match[match.lastindex or 0] if match else ""
