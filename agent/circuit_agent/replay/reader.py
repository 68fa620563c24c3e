"""Events from a stream of any length: JSON however it is laid out, and log lines."""

import base64
import json
import re
from collections.abc import Callable, Iterator
from typing import TextIO

from click import unstyle
from pydantic_core import from_json

from capacity_circuit.entries import MAX_ENTRY, read_event
from capacity_circuit.events import Event
from capacity_circuit.loglines import parse_line
from circuit_agent.platforms.toolkit import TOOLKIT

MAX_UNRECOGNISED = 1000  # Bad lines before the first good one.
# What lies between entries: space, commas, and an array's brackets, but not the one that starts a log line.
_BETWEEN = re.compile(r"(?:[\s,\]\ufeff]+|\[(?!\d))*")
_decode = json.JSONDecoder().raw_decode


class Reader:
    def __init__(self, stream: TextIO, complain: Callable[[int, str], None]) -> None:
        self.stream, self.complain = stream, complain
        self.recognised = self.bad = 0
        self._text, self._at, self._ended = "", 0, False
        self._line, self._counted = 1, 0  # The number of the line at that place in the text.

    def __iter__(self) -> Iterator[Event]:
        in_log = False
        while self.recognised or self.bad < MAX_UNRECOGNISED:
            self._fill()
            if self.recognised and not in_log:
                yield from self._whole_lines()
            between = _BETWEEN.match(self._text, self._at)
            start = self._at = between.end() if between else self._at
            if len(self._text) - start <= MAX_ENTRY and not self._ended:
                continue
            if start == len(self._text):
                return
            try:
                if self._text[start] == "{":
                    yield from self._events(self._document(start))
                    continue
                # As it is when copied from a web page, or piped from grep with its colours.
                text = unstyle(self._rest_of_line()).replace("\xa0", " ")
                line = parse_line(text)
                if line:
                    in_log, self.recognised = True, self.recognised + 1
                    yield from filter(None, [TOOLKIT.read_line(line)])
                elif not in_log or TOOLKIT.launch_lines.search(text):  # In a log, a traceback runs on.
                    raise ValueError("not JSON, nor a log line that starts like 2026-07-01 10:00:00")
            except ValueError as error:
                self.bad += 1
                self.complain(self._line_at(start), str(error))
                if self._at == start:
                    self._skip_entry(start)

    def _whole_lines(self) -> Iterator[Event]:
        """The common case, at twice the speed: one good entry on each line. It stops at anything else."""
        text = self._text
        while (
            text.startswith("\n{", self._at)
            and 0 < (end := text.find("\n", self._at + 1)) - self._at <= MAX_ENTRY
        ):
            try:
                event = read_event(from_json(text[self._at : end]))
            except ValueError:
                return
            self._at = end
            yield event

    def _document(self, start: int) -> object:
        try:
            document, end = _decode(self._text, start)
        except json.JSONDecodeError as error:
            if max(error.pos, self._line_end(error.pos)) - start <= MAX_ENTRY or self._ended:
                raise ValueError(f"not valid JSON: {error.msg.removesuffix(' at')}") from None
            end = start + MAX_ENTRY + 1
        except RecursionError:
            raise ValueError("not a log entry: it is nested too deeply") from None
        if end - start > MAX_ENTRY:
            raise ValueError(f"the entry is longer than the limit of {MAX_ENTRY:,} characters")
        self._at = end
        return document

    def _events(self, document: object) -> list[Event]:
        match document:
            case {"protoPayload": _}:  # Nearly always, so try it first.
                pass
            case {"message": {"data": str(data)}} | {"data": {"message": {"data": str(data)}}}:
                try:
                    document = json.loads(base64.b64decode(data, altchars=b"-_"))
                except (ValueError, RecursionError):
                    raise ValueError("the Pub/Sub message does not hold JSON") from None
            case {"entries": list(page)} | {"items": list(page)}:
                return [event for one in page for event in self._events(one)]
        event = read_event(document)
        self.recognised += 1
        return [event]

    def _fill(self) -> None:
        """Keep a whole entry's worth ahead, so that an error is never only the end of the buffer."""
        if len(self._text) - self._at <= MAX_ENTRY and not self._ended:
            more = self.stream.read(4 * MAX_ENTRY)
            self._line_at(self._at)
            self._text, self._at, self._counted, self._ended = self._text[self._at :] + more, 0, 0, not more

    def _line_at(self, place: int) -> int:
        if place > self._counted:
            self._line += self._text.count("\n", self._counted, place)
            self._counted = place
        return self._line

    def _line_end(self, place: int) -> int:
        end = self._text.find("\n", place)
        return len(self._text) if end < 0 else end

    def _rest_of_line(self) -> str:
        start, end = self._at, self._line_end(self._at)
        if end - start > MAX_ENTRY:
            raise ValueError(f"the line is longer than the limit of {MAX_ENTRY:,} characters")
        self._at = end
        return self._text[start:end].rstrip()

    def _skip_entry(self, start: int) -> None:
        """Go on from the next line that starts an entry, and is indented no further than the bad one."""
        indent = min(start - self._text.rfind("\n", 0, start) - 1, 8)
        following = re.compile(rf"\n(?=[ \t]{{0,{indent}}}\{{|\[?\d{{4}}-)")
        while not (found := following.search(self._text, self._at)) and not self._ended:
            self._at = max(self._at, len(self._text) - 16)
            self._fill()
        self._at = found.end() if found else len(self._text)
