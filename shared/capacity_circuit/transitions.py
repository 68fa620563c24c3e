"""How a circuit went from one phase to another. Logs, history, the dashboard and `replay` all read these."""

from dataclasses import dataclass

from capacity_circuit.decision import Decision, Outage, Phase
from capacity_circuit.history import Record, What
from capacity_circuit.keys import OUTSIDE, CircuitKey
from capacity_circuit.model import Circuit
from capacity_circuit.policy import decide
from capacity_circuit.tracks import LAPSE


@dataclass(frozen=True)
class Transition:
    key: CircuitKey
    before: Decision
    after: Decision
    ended: Record | None = None  # The outage that it ended.

    @property
    def opens_or_closes(self) -> bool:
        """Whether it is more than a step from one probe to the next, or of the gradual return."""
        overridden = [one.phase is Phase.OVERRIDDEN for one in (self.before, self.after)]
        return self.before.out != self.after.out or overridden[0] != overridden[1]


def transitions(key: CircuitKey, before: Decision, after: Decision, now: float) -> list[Transition]:
    """What happened between two decisions about one circuit."""
    old, new = before.outage, after.outage
    if old is None or (new and new.start <= old.last):  # No outage has ended.
        return [Transition(key, before, after)] if before.phase is not after.phase else []
    answered = after.answered if after.answered and after.answered >= old.last else now
    ended = outage_record(key, old, answered)
    if new and after.phase is not Phase.OVERRIDDEN:  # One outage ended, and another has begun since.
        return [Transition(key, before, Decision(), ended), Transition(key, Decision(), after)]
    return [Transition(key, before, after, ended)]


def outage_record(key: CircuitKey, outage: Outage, until: float) -> Record:
    """The outage up to that time, or until its evidence lapsed. Its cause is that of its latest failure."""
    end, last = max(outage.start, min(until, outage.last + LAPSE)), outage.evidence
    return Record(outage.start, key, What.OUTAGE, end, cause=last.cause.value, zone=last.zone, text=last.text)


def unfinished_outage(key: CircuitKey, circuit: Circuit, now: float) -> Record | None:
    """The outage that was going on at the circuit's latest evidence. No transition may have ended it yet."""
    outage = None if key.kind == OUTSIDE else decide(circuit, circuit.last).outage
    return outage_record(key, outage, now) if outage else None
