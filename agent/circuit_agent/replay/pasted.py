"""Text that is neither JSON nor a log: gcloud's YAML, and whatever a person has pasted."""

import re
from contextlib import suppress

import yaml

from capacity_circuit import hostlist
from capacity_circuit.classify import MAX_ERROR, names_an_error
from capacity_circuit.events import TIMED_OUT, Event, failure_event, parse_time
from capacity_circuit.toolkit_log import LAUNCH_ERROR

SOURCE = "pasted text"
_DEEPEST = 50
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NODES = re.compile(
    r"(?m)NodeName=(\S+)|/instances/([a-z0-9-]+)|[Ii]nstance '([a-z0-9-]+)'|:\d\d +([\w.-]+(?:\[[\d,-]+\])?) *$"
)
_TIME = re.compile(r"(?:@|(?<![\w=]))(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?)")
_FIRST_WORD = re.compile(r"[^\s=:]*")


class Passage:
    """Lines that belong together: a YAML document, a paragraph, or one record of a listing."""

    def __init__(self, number: int, first: str) -> None:
        self.number, self.lines, self.size = number, [first], len(first)
        self.is_yaml = first == "---"
        self._has_error = bool(LAUNCH_ERROR.search(first))

    def takes(self, line: str, *, after_gap: bool) -> bool:
        if line == "---":
            return False
        if self.is_yaml or line[:1].isspace():
            return True
        another_record = _FIRST_WORD.findall(line)[0] == _FIRST_WORD.findall(self.lines[0])[0]
        return not after_gap and not another_record and not (self._has_error and LAUNCH_ERROR.search(line))

    def add(self, line: str) -> None:
        self.lines.append(line)
        self.size += len(line) + 1
        self._has_error |= bool(LAUNCH_ERROR.search(line))

    def document(self) -> object:
        """None unless it is YAML. Aliases and depth are refused, since a few bytes of either can exhaust memory."""
        text, depth = "\n".join(self.lines), 0
        if self.is_yaml or re.match(r"(- )?[a-z]\w*:( |$)", self.lines[0]):
            with suppress(yaml.YAMLError, ValueError):
                for part in yaml.parse(text, _LOADER):
                    depth += isinstance(part, yaml.CollectionStartEvent) - isinstance(
                        part, yaml.CollectionEndEvent
                    )
                    if depth > _DEEPEST or isinstance(part, yaml.AliasEvent):
                        return None
                return yaml.load(text, _LOADER)
        return None

    def event(self) -> Event | None:
        """The one rule for any other text: if it carries a launch's error, it is that failure."""
        raw = "\n".join(self.lines)[: 4 * MAX_ERROR]
        text = " ".join(raw.split())
        marked = LAUNCH_ERROR.search(text)
        error = text[marked.start() :] if marked else text.rpartition("Reason=")[2]
        timed_out = error.startswith(TIMED_OUT)
        if not (marked or timed_out or names_an_error(error)):
            return None
        time, nodes = None, frozenset[str]()
        with suppress(ValueError):
            time = parse_time(stamp[1], local=True) if (stamp := _TIME.search(text)) else None
            nodes = hostlist.expand(named[named.lastindex or 0]) if (named := _NODES.search(raw)) else nodes
        return failure_event(time, error, SOURCE, nodes)._replace(registration=timed_out)
