"""Keeping people's drain reasons when the platform writes over them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import ClassVar

from capacity_circuit.decision import Decision
from capacity_circuit.history import RETENTION
from capacity_circuit.loglines import REASON_SET, Line
from circuit_agent.base.notes import Notes
from circuit_agent.base.reconciler import QUIET, SOON, Plan, Reconciler
from circuit_agent.platforms.platform import Platform
from circuit_agent.slurm.actions import RestoreReason
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Nodes, Snapshot

KEPT = 10  # Reasons for each node. Of the platform's there are many, so only the start of the last is kept.
MARKER_KEPT = 80
_HEALTHY = re.compile(
    r"(?:update_node: )?node ([\w.-]+) (?:state set to (?:IDLE|ALLOC|MIX)|returned to service)"
)


@dataclass(frozen=True)
class Reason:
    time: float
    text: str
    user: str = ""  # The log does not say.
    ended: bool = False  # The node has been healthy since.


@dataclass(frozen=True)
class ReasonHistory:
    NAME: ClassVar[str] = "reasons"

    by_node: dict[str, tuple[Reason, ...]] = field(default_factory=dict)  # Oldest first.

    def texts(self) -> Iterator[str]:
        return (reason.text for history in self.by_node.values() for reason in history)


@dataclass(frozen=True)
class ReasonRules:
    """Whose a reason is, and which one should stand. Pure."""

    platform: Platform
    format: str

    @cached_property
    def _restored(self) -> re.Pattern[str]:
        middle, end = map(re.escape, self.format.removeprefix("{reason}").split("{marker}"))
        return re.compile(
            f"(?P<reason>.+?){middle}(?P<marker>{self.platform.markers.pattern}){end}", re.DOTALL
        )

    def _parts(self, text: str) -> tuple[str, str]:
        """The person's part of a reason and the platform's. Either may be empty."""
        if self.platform.markers.fullmatch(text):
            return "", text
        match = self._restored.fullmatch(text)
        return (match["reason"], match["marker"]) if match else (text, "")

    def advance(
        self, known: ReasonHistory, snapshot: Snapshot, lines: Sequence[Line], managed: Nodes
    ) -> ReasonHistory:
        """The log has the reasons that were overwritten between two passes, and the snapshot has their authors."""
        book = dict(known.by_node)
        texts = chain((group.reason for group in snapshot.groups), known.texts())
        for line in _rejoined(lines, texts):
            if (written := REASON_SET.match(line.message)) and written[1] in managed:
                book[written[1]] = self._noted(book.get(written[1], ()), Reason(line.time, written[2]))
            elif (healthy := _HEALTHY.match(line.message)) and healthy[1] in book:
                book[healthy[1]] = _ended(book[healthy[1]])
        for node in snapshot.out_of_service & managed & snapshot.reasons.keys():
            group = snapshot.reasons[node]
            book[node] = self._noted(book.get(node, ()), Reason(group.time, group.reason, group.user))
        for node, history in list(book.items()):
            if node not in snapshot.out_of_service and not history[-1].ended:
                book[node] = _ended(history)
            elif history[-1].ended and snapshot.time - history[-1].time > RETENTION:
                del book[node]
        return ReasonHistory(book)

    def _noted(self, history: tuple[Reason, ...], new: Reason) -> tuple[Reason, ...]:
        own, marker = self._parts(new.text)
        if own and marker:
            if any(old.text == own and not old.ended for old in history):
                return history  # We wrote this.
            new = replace(new, text=own)
        elif marker:
            new = replace(new, text=marker[:MARKER_KEPT])
        same = next(
            (old for old in history if old.text == new.text and (not old.ended or old.time == new.time)), None
        )
        if same and not new.user:  # The log has no author, and a vaguer time.
            new = replace(same, ended=False)
        is_marker = not own
        others = [old for old in history if old is not same and (not is_marker or self._parts(old.text)[0])]
        return (*others, new)[-KEPT:]

    def standing(self, known: ReasonHistory, snapshot: Snapshot) -> dict[str, str]:
        """For each node that a person has out of service, their latest reason."""
        return {
            node: reason.text
            for node in snapshot.out_of_service & known.by_node.keys()
            for reason in known.by_node[node]
            if not reason.ended and self._parts(reason.text)[0]
        }

    def restorations(self, standing: dict[str, str], snapshot: Snapshot) -> Iterator[RestoreReason]:
        nodes = defaultdict(list)
        for node, reason in standing.items():
            current = snapshot.reason(node)
            if marker := self._parts(current)[1]:
                middle, end = self.format.removeprefix("{reason}").split("{marker}")
                wanted = f"{reason}{middle}{marker}{end}"
                if wanted != current and not self.platform.protected.search(wanted):
                    nodes[wanted].append(node)
        for text, some in nodes.items():
            yield from RestoreReason.of(some, reason=text)


def _ended(history: tuple[Reason, ...]) -> tuple[Reason, ...]:
    return tuple(replace(one, ended=True) for one in history)


def _rejoined(lines: Sequence[Line], known: Iterable[str]) -> list[Line]:
    """Slurm logs a reason as it is, so one with a newline can imitate a line. Rejoin any of the known ones."""
    reasons = {reason for reason in known if "\n" in reason} if lines else set()
    kept: list[Line] = []
    whole = ""
    for line in lines:
        start = line.message.partition("\n")[0]
        if any(rest.endswith(f" {start}") for rest in whole.split("\n")[1:]):
            continue
        written = REASON_SET.match(line.message) if reasons else None
        whole = next((one for one in reasons if written and one.startswith(written[2] + "\n")), "")
        if written and whole:
            line = line._replace(message=line.message[: written.start(2)] + whole)
        kept.append(line)
    return kept


class DrainReasons(Reconciler[Reading]):
    name = "drain reasons"

    def __init__(self, notes: Notes, run: Callable[..., str], rules: ReasonRules, *, restore: bool) -> None:
        super().__init__(notes, run)
        self.rules, self.restore = rules, restore
        # What other parts need is kept here, so that they still have it if this one fails.
        self.standing: dict[str, str] = {}

    def observe(self, reading: Reading) -> None:
        known = self.notes.recall(ReasonHistory)
        history = self.rules.advance(known, reading.snapshot, reading.lines, reading.managed)
        self.notes.remember(history)
        self.standing = self.rules.standing(history, reading.snapshot)

    def plan(self, reading: Reading, decisions: Mapping[str, Decision], now: float) -> Plan:
        actions = list(self.rules.restorations(self.standing, reading.snapshot)) if self.restore else []
        return Plan(actions, SOON if actions else QUIET)
