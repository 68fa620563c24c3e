"""Text that is neither JSON nor a log: gcloud's YAML, and whatever a person has pasted."""

import re
from contextlib import suppress

import yaml

from circuit_agent.replay.prose import TOOL_ERROR

_DEEPEST = 50
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_FIRST_WORD = re.compile(r"[^\s=:]*")


class Passage:
    """Lines that belong together: a YAML document, a paragraph, or one record of a listing."""

    def __init__(self, number: int, first: str) -> None:
        self.number, self.lines, self.size = number, [first], len(first)
        self.is_yaml = first == "---"

    def takes(self, line: str, *, after_gap: bool) -> bool:
        if line == "---" or (self.is_yaml and TOOL_ERROR.match(line)):
            return False
        if self.is_yaml or line[:1].isspace():
            return True
        another_record = _FIRST_WORD.findall(line)[0] == _FIRST_WORD.findall(self.lines[0])[0]
        return not after_gap and not another_record

    def add(self, line: str) -> None:
        self.lines.append(line)
        self.size += len(line) + 1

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
