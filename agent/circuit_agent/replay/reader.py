"""Events from a stream of any length: JSON however it is laid out, log lines, YAML and pasted text."""

import base64
import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from click import unstyle
from pydantic_core import from_json

from capacity_circuit.classify import IGNORED, MAX_ERROR, names_an_error
from capacity_circuit.entries import MAX_ENTRY, UnknownShapeError, entry_text, read_event
from capacity_circuit.events import Event
from capacity_circuit.history import Tally
from capacity_circuit.launch_log import LaunchLog, is_read, is_telling
from capacity_circuit.loglines import Line, parse_line, unwrapped
from capacity_circuit.model import Cause
from circuit_agent.replay import prose
from circuit_agent.replay.pasted import Passage

MAX_UNRECOGNISED, MAX_UNRECOGNISED_LINES = 5_000_000, 100_000  # Before the first thing that is.
MAX_BAD = 1000  # Bad entries, likewise.
Found = Event | Tally
# What lies between entries: space, commas, and an array's brackets, but not the one that starts a log line.
_BETWEEN = re.compile(r"(?:[\s,\]\ufeff]+|\[(?![\dA-Z]))*")
_JSON = re.compile(r"\{(?!\s*')")  # Python prints a dict with other quotes.
_A_LOGS_LINE = re.compile(r"(Marking|Resetting) nodes|reason set to: GCP|created \d+ instances")
_NOT_UNDERSTOOD = "not JSON, nor a log line that starts like 2026-07-01 10:00:00"
_decode = json.JSONDecoder().raw_decode


class Reader:
    def __init__(self, stream: TextIO, complain: Callable[[int, str], None]) -> None:
        self.stream, self._complain = stream, complain
        self.recognised = self.bad = 0
        self.saw_failure = False
        self.first_error = 0  # The number of the first line that names an error of Google's.
        self._text, self._at, self._ended, self._read = "", 0, False, 0
        self._line, self._counted = 1, 0  # The number of the line at that place in the text.
        self._now, self._log, self._in_log, self._pasted = time.time(), LaunchLog(), False, False
        self._open_line: tuple[int, str, Line] | None = None  # With its number and prefix. It may run on.
        self._passage: Passage | None = None
        self._strays: list[int] = []  # Passages that said nothing, which are no fault among pasted text.

    def __iter__(self) -> Iterator[Found]:
        for found in self._all():
            if not self.saw_failure and isinstance(found, Event):
                cause = found.diagnosis.cause
                self.saw_failure = cause is not Cause.SUCCESS and found.diagnosis is not IGNORED
            yield found

    @property
    def _hopeless(self) -> bool:
        characters = self._read - len(self._text) + self._at
        too_far = characters >= MAX_UNRECOGNISED or self._line >= MAX_UNRECOGNISED_LINES
        return not self.recognised and (self.bad >= MAX_BAD or too_far)

    def _all(self) -> Iterator[Found]:
        while not self._hopeless:
            self._fill()
            if self.recognised and not self._open_line and not self._passage:
                yield from self._whole_lines()
            before, between = self._at, _BETWEEN.match(self._text, self._at)
            start = between.end() if between else self._at
            if len(self._text) - start <= MAX_ENTRY and not self._ended:
                self._at = start
            elif start == len(self._text):
                break
            else:
                yield from self._next(before, start)
        yield from self._close()
        yield from self._log.finish()
        for number in () if self._pasted else self._strays:
            self.complain(number, _NOT_UNDERSTOOD)

    def complain(self, number: int, what: str) -> None:
        self.bad += 1
        self._complain(number, what)

    @contextmanager
    def _blaming(self, number: int) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            self.complain(number, str(error))

    def _next(self, before: int, start: int) -> Iterator[Found]:
        number, self._at = self._line_at(start), start
        line_start = max(before, self._text.rfind("\n", before, start) + 1)
        runs_on = self._passage and line_start < start and self._text[before:start].isspace()
        with self._blaming(number):
            if _JSON.match(self._text, start) and not runs_on:
                yield from self._close()
                yield from self._of_json(start, number)
            else:
                # As it is when copied from a web page, or piped from grep with its colours.
                text = (
                    unstyle(self._text[line_start:start] + self._rest_of_line())
                    .replace("\xa0", " ")
                    .lstrip("\ufeff")
                )
                yield from self._of_text(text, number, after_gap=self._text.count("\n", before, start) > 1)
        if self._at == start:
            self._skip_entry(start)

    def _of_text(self, text: str, number: int, *, after_gap: bool) -> Iterator[Found]:
        self._note_error(text, number)
        in_yaml = self._passage and self._passage.is_yaml and text[:1].isspace()
        if self._in_log and (prose.TOOL_ERROR.match(text) or (after_gap and names_an_error(text))):
            self._in_log = False  # Someone has pasted an error below a log's lines.
        if line := None if in_yaml else parse_line(text.lstrip(), self._now):
            yield from self._close()
            self._in_log, self._open_line = True, (number, text.removesuffix(line.message), line)
            self.recognised += 1
        elif self._in_log:  # A traceback, or the rest of a long reason.
            if _A_LOGS_LINE.search(text):
                raise ValueError(_NOT_UNDERSTOOD)
            if self._open_line and len((open_line := self._open_line[2]).message) < MAX_ERROR:
                self._open_line = (
                    *self._open_line[:2],
                    open_line._replace(message=f"{open_line.message}\n{text}"),
                )
        elif (
            self._passage
            and self._passage.size < MAX_ENTRY
            and self._passage.takes(text, after_gap=after_gap)
        ):
            self._passage.add(text)
        else:
            yield from self._close()
            self._passage = Passage(number, text)

    def _note_error(self, text: str, number: int) -> None:
        if not self.first_error and not self.saw_failure and names_an_error(text):
            self.first_error = number

    def _close(self) -> Iterator[Found]:
        """Read what could have run on, now that it has not."""
        open_line, passage, self._open_line, self._passage = self._open_line, self._passage, None, None
        if open_line:
            with self._blaming(open_line[0]):
                yield from _of_line(*open_line[1:], self._log)
        if passage:
            with self._blaming(passage.number):
                yield from self._of_passage(passage)

    def _of_passage(self, passage: Passage) -> list[Found]:
        try:
            document = passage.document()
            documents = document if isinstance(document, list) else [document]
            found = [each for one in documents for each in self._of_document(one, passage.number)]
        except ValueError:
            if not (events := prose.errors_in("\n".join(passage.lines))):
                if len(self._strays) < MAX_BAD:
                    self._strays.append(passage.number)
                return []
            if _A_LOGS_LINE.search(passage.lines[0]):
                # Its time is spelled in a way that we do not read.
                raise ValueError(_NOT_UNDERSTOOD) from None
            found, self.recognised = [*events], self.recognised + 1
        self._pasted = True
        return found

    def _whole_lines(self) -> Iterator[Event]:
        """The common case, at twice the speed: one audit entry on each line. It stops at anything else."""
        text = self._text
        while (
            text.startswith("\n{", self._at)
            and 0 < (end := text.find("\n", self._at + 1)) - self._at <= MAX_ENTRY
        ):
            try:
                if "protoPayload" not in (document := from_json(text[self._at : end])):
                    return
                event = read_event(document)
            except ValueError:
                return
            self._at = end
            yield event

    def _of_json(self, start: int, number: int) -> list[Found]:
        try:
            return self._of_document(self._document(start), number)
        except UnknownShapeError:
            if not (events := prose.errors_in(self._text[start : self._at])):
                raise
        self.recognised += 1
        return [*events]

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
        self._note_error(self._text[start:end], self._line_at(start))
        return document

    def _of_document(self, document: object, number: int) -> list[Found]:
        match document:
            case {"protoPayload": _}:  # Nearly always, so try it first.
                pass
            case {"message": {"data": str(data)}} | {"data": {"message": {"data": str(data)}}}:
                try:
                    document = json.loads(base64.b64decode(data, altchars=b"-_"))
                except (ValueError, RecursionError):
                    raise ValueError("the Pub/Sub message does not hold JSON") from None
            case {"entries": list(page)} | {"items": list(page)}:
                return [found for one in page for found in self._of_document(one, number)]
        found = from_entry(document, self._log)
        self.recognised += 1
        return found

    def _fill(self) -> None:
        """Keep a whole entry's worth ahead, so that an error is never only the end of the buffer."""
        if len(self._text) - self._at <= MAX_ENTRY and not self._ended:
            more = self.stream.read(4 * MAX_ENTRY)
            self._line_at(self._at)
            self._text, self._at, self._counted, self._ended = self._text[self._at :] + more, 0, 0, not more
            self._read += len(more)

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
        indent = min(start - self._text.rfind("\n", max(0, start - 9), start) - 1, 8)
        following = re.compile(rf"\n(?=[ \t]{{0,{indent}}}\{{|\[?\d{{4}}-)")
        while not (found := following.search(self._text, self._at)) and not self._ended:
            self._at = max(self._at, len(self._text) - 16)
            self._fill()
        self._at = found.end() if found else len(self._text)


def from_entry(document: object, log: LaunchLog) -> list[Found]:
    """An entry that carries a log's line is read with that log's other lines. Raises ValueError."""
    time, text = entry_text(document) or (None, "")
    if time is None:
        return [read_event(document)]
    message = unwrapped(text)
    found = _of_line(text.removesuffix(message), Line(time, message), log)
    return found if found or is_telling(message) else [Event(time, IGNORED, "log")]


def _of_line(prefix: str, line: Line, log: LaunchLog) -> list[Found]:
    if is_telling(line.message) and (not prose.ERROR_LEVEL.search(prefix) or is_read(line)):
        return list(log.read(line))
    return [*prose.of_line(prefix, line)]
