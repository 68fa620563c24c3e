"""Launch errors in text of no known format: a paste, or a log's line in words that we have not met."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from capacity_circuit import hostlist
from capacity_circuit.classify import (
    MAX_ERROR,
    Diagnosis,
    classify,
    error_phrases,
    in_googles_words,
    names_an_error,
)
from capacity_circuit.events import TIMED_OUT, Event, failure_event, parse_time
from capacity_circuit.loglines import Line
from capacity_circuit.model import Cause
from capacity_circuit.toolkit_log import LAUNCH_ERROR

PASTED, OTHER_LINE = "pasted text", "log line"
MAYBE_A_LAUNCH = "error line"  # It is shown, so that the log is not called clean, and excludes no nodeset.

# What gcloud, Terraform and Google's Python client put before the error of a launch, whatever that is.
TOOL_ERROR = re.compile(
    r"(?:ERROR: )?\(gcloud\.(?:\w+\.)?compute\.instances\.(?:create[\w-]*|bulk\.create|start|resume)\)"
    r"(?: Could not fetch resource:)?|Error (?:creating instance|waiting for instance to create):"
    r"|<HttpError \d+ when requesting \S{1,300}/bulkInsert"
)
HEADING = re.compile(f"{LAUNCH_ERROR.pattern}|{TOOL_ERROR.pattern}|(?:^|(?<=Reason=)){TIMED_OUT}")
ERROR_LEVEL = re.compile(r"\b(?:ERROR|CRITICAL): ")
_NO_PROGRAM = re.compile(r"[\d\s:,.TZ+-]*(?:ERROR|CRITICAL): ")  # As Cluster Toolkit's scripts write.
_ECHO = "set it here!"  # slurmctld logs a reservation's new comment, and an exclusion's quotes an old error.
_NODES = re.compile(
    r"(?m)NodeName=(\S+)|/instances/(?!bulkInsert)([a-z0-9-]+)|[Ii]nstance '([a-z0-9-]+)'"
    r"|:\d\d ((?!UTC)[A-Za-z][\w.-]*(?:\[[\d,-]+\])?)$"
)
_TIME = re.compile(
    r"(?<![\w=])(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?)(Z| UTC| ?[+-]\d\d:?\d\d)?"
)
_LIST_ITEM = re.compile(r"\n(?=(?:[-*]|\d+[.)]) )|\},\s?(?=\{)")


@dataclass
class _Mention:
    """From an error's first phrase to its last. It has at most one heading, one code and one wording."""

    start: int
    end: int
    sorts: set[str]
    headed: bool  # A heading on a new line starts it, so it is never the rest of the error before.


def of_line(prefix: str, line: Line) -> list[Event]:
    """From a log's line in no known form. Its prefix has its time, and may name its program and its level."""
    text, is_error = line.message, bool(ERROR_LEVEL.search(prefix))
    if "JobId=" in text and not is_error:  # Most of slurmctld.log, and searching is slow.
        return []
    if text.startswith(_ECHO):
        return []
    if in_googles_words(text) or TOOL_ERROR.search(text) or (is_error and names_an_error(text)):
        return [one._replace(time=one.time or line.time, source=OTHER_LINE) for one in errors_in(text)]
    if is_error and "resume" in prefix:
        return [failure_event(line.time, text, OTHER_LINE, frozenset())]
    if _NO_PROGRAM.match(prefix) and not text.startswith("[capacity-circuit]"):
        return [Event(line.time, Diagnosis(Cause.UNKNOWN, classify(text).text), MAYBE_A_LAUNCH)]
    return []


def errors_in(raw: str) -> list[Event]:
    """The text is cut between its errors, so that each has the zone, the time and the nodes beside it."""
    text = "\n".join(" ".join(line.split()) for line in raw.splitlines() if line.strip())
    if not (mentions := list(_mentions(text))):
        return []
    before, after = text[: mentions[0].start], text[mentions[-1].end :]
    time_first = bool(
        _TIME.search(before.rpartition("\n")[2]) or (_TIME.search(before) and not _TIME.search(after))
    )
    cuts = [a.end + _cut(text[a.end : b.start], time_first=time_first) for a, b in pairwise(mentions)]
    found: list[tuple[int, int, Event]] = []
    for mention, (start, end) in zip(mentions, pairwise([0, *cuts, len(text)]), strict=True):
        at = mention.start
        if not (event := _event(text[start:at], text[at:end], time_first=time_first)):
            continue
        # Google often says one thing twice, in two wordings.
        if found and not mention.headed and not _differ(found[-1][2], event):
            if end - found[-1][0] > MAX_ERROR:  # It is one error, pasted many times.
                continue
            start, at, _ = found.pop()
            event = _event(text[start:at], text[at:end], time_first=time_first) or event
        found.append((start, at, event))
    return [event for _, _, event in found]


def _mentions(text: str) -> Iterator[_Mention]:
    flat = text.replace("\n", " ")  # A wording may be wrapped.
    phrases = [*(("heading", found) for found in HEADING.finditer(flat)), *error_phrases(flat)]
    mention = None
    for sort, found in sorted(phrases, key=lambda one: one[1].start()):
        if mention and (found.start() < mention.end or found[0].endswith("_availability")):
            continue  # A detail of this error, such as which resource ran out.
        headed = sort == "heading" and mention is not None and "\n" in text[mention.end : found.start()]
        if mention and not headed and sort not in mention.sorts:
            mention.end = found.end()
            mention.sorts.add(sort)
        else:
            yield from filter(None, [mention])
            mention = _Mention(found.start(), found.end(), {sort}, headed)
    yield from filter(None, [mention])


def _cut(gap: str, *, time_first: bool) -> int:
    """Where the next error starts, in the text between two."""
    if items := [found.end() for found in _LIST_ITEM.finditer(gap)]:
        return items[-1]
    if times := list(_TIME.finditer(gap)):
        time = times[-1] if time_first else times[0]
        line_start, line_end = gap.rfind("\n", 0, time.start()) + 1, gap.find("\n", time.end()) + 1
        return (line_start or time.start()) if time_first else (line_end or line_start or time.end())
    for boundary in (r"""\.['"]*\n""", r"\n", r"[.;] "):  # The end of a sentence, if lines are wrapped.
        if ends := [found.end() for found in re.finditer(boundary, gap)]:
            return ends[-1]
    return 0


def _event(before: str, rest: str, *, time_first: bool) -> Event | None:
    """`rest` starts at the error's first phrase."""
    whole = before + rest
    heading = HEADING.search(whole.replace("\n", " "))
    error = (
        (whole[heading.start() :] if heading else whole.rpartition("Reason=")[2]).replace("\n", " ").strip()
    )
    if TOOL_ERROR.fullmatch(error) or not (heading or names_an_error(error)):
        return None  # After a bare heading, gcloud prints the error as a YAML document.
    earlier, later = _TIME.findall(before)[-1:], _TIME.findall(rest)[:1]
    time, nodes = None, frozenset[str]()
    with suppress(ValueError):
        for clock, offset in (earlier + later if time_first else later + earlier)[:1]:
            time = parse_time(clock + offset.replace("UTC", "Z").strip(), local=True)
    with suppress(ValueError):
        nodes = hostlist.expand(named[named.lastindex or 0]) if (named := _NODES.search(whole)) else nodes
    event = failure_event(time, error, PASTED, nodes)
    return event._replace(zone=event.zone or classify(before).zone, registration=error.startswith(TIMED_OUT))


def _differ(one: Event, other: Event) -> bool:
    def facts(event: Event) -> tuple[object, ...]:
        cause = event.diagnosis.cause
        return event.time, event.zone, event.nodes, cause is not Cause.UNKNOWN and cause.kind

    return any(a and b and a != b for a, b in zip(facts(one), facts(other), strict=True))
