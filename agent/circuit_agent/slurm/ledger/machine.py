"""A launch's state machine. Every change of a launch is an event that goes through `advance`.

The diagram in docs/architecture.md is drawn from the table here: run `python -m lab.diagram` after changing it.
"""

import logging
from typing import NamedTuple

from circuit_agent.slurm.ledger import events
from circuit_agent.slurm.ledger.launch import Launch, State

log = logging.getLogger(__name__)

# Tests set this. In service the event is applied anyway, since it reports something that has happened.
STRICT = False

States = frozenset[State]
WANTED = frozenset({State.CHOOSING, State.PARKED, State.RECALLED, State.LOOKING, State.DELETING})
AWAITED = frozenset({State.ASKED, State.QUEUED})
UNHOOKED, BOOTING, UP = frozenset({State.UNHOOKED}), frozenset({State.BOOTING}), frozenset({State.UP})
FAILING, FAILED = frozenset({State.FAILING}), frozenset({State.FAILED})
ENDING, GONE = frozenset({State.ENDING}), frozenset({State.GONE})
CHOOSING, PARKED = frozenset({State.CHOOSING}), frozenset({State.PARKED})
RECALLED, LOOKING = frozenset({State.RECALLED}), frozenset({State.LOOKING})
DELETING = frozenset({State.DELETING})
ANY = frozenset(State)
SAME: States = frozenset()


class Row(NamedTuple):
    event: type[events.Event]
    before: States
    after: States  # The launch's other facts decide which of these.
    usual: bool = True  # Otherwise it follows a fault or a race, and the diagram leaves it out.


TABLE = (
    # A launch begins. Passes can miss the end of the node's last one, so that may be in any state.
    Row(events.PoweredUp, GONE, UNHOOKED),
    Row(events.PoweredUp, ANY - GONE, UNHOOKED, usual=False),
    Row(events.Probed, GONE, UNHOOKED),
    Row(events.Probed, ANY - GONE, UNHOOKED, usual=False),
    Row(events.Requested, GONE | UNHOOKED, CHOOSING),
    Row(events.Requested, BOOTING | UP | FAILING | FAILED | ENDING, CHOOSING, usual=False),
    # The script comes and goes.
    Row(events.ScriptLeft, CHOOSING, PARKED),
    Row(events.ScriptLeft, RECALLED | LOOKING | DELETING | BOOTING | FAILING, SAME),
    Row(events.Recalled, PARKED, RECALLED),
    Row(events.Recalled, CHOOSING, RECALLED, usual=False),
    Row(events.Recalled, RECALLED, LOOKING, usual=False),
    Row(events.Recalled, ANY - CHOOSING - PARKED - RECALLED, SAME),
    Row(events.PickedUp, RECALLED, CHOOSING | LOOKING),
    Row(events.PickedUp, CHOOSING | PARKED, CHOOSING | LOOKING, usual=False),
    Row(events.PickedUp, LOOKING | DELETING | AWAITED | BOOTING | UP, SAME),
    Row(events.AgentStarted, CHOOSING | PARKED | RECALLED | FAILING, LOOKING | DELETING, usual=False),
    Row(events.AgentStarted, LOOKING | DELETING, SAME),
    Row(events.HandedOver, WANTED | AWAITED, UNHOOKED, usual=False),
    Row(events.Adopted, UNHOOKED | BOOTING, LOOKING | DELETING, usual=False),
    # Compute Engine is asked, and answers.
    Row(events.Asked, CHOOSING, AWAITED),
    Row(events.Asked, RECALLED, AWAITED, usual=False),
    Row(events.Refused, AWAITED, CHOOSING),
    Row(events.Refused, AWAITED, RECALLED, usual=False),
    Row(events.Made, AWAITED | LOOKING, BOOTING),
    Row(events.Made, WANTED - LOOKING, BOOTING, usual=False),
    Row(events.NoneFound, LOOKING | DELETING, CHOOSING),
    Row(events.NoneFound, WANTED, CHOOSING | PARKED | RECALLED, usual=False),
    Row(events.GivenBack, BOOTING | {State.QUEUED}, DELETING),
    Row(events.MadeAlone, UNHOOKED, BOOTING),
    # The launch fails.
    Row(events.NoOfferingLeft, CHOOSING, FAILING),
    Row(events.NoOfferingLeft, WANTED - CHOOSING, FAILING, usual=False),
    Row(events.Reported, WANTED, FAILING, usual=False),
    Row(events.Reported, FAILING, SAME),
    Row(events.ShownBySlurm, FAILING, FAILED),
    Row(events.FailedAlone, UNHOOKED, FAILED),
    Row(events.FailedAlone, WANTED | AWAITED | ENDING, FAILED, usual=False),
    Row(events.StillWithoutVm, FAILING | FAILED, SAME),
    Row(events.FailureAged, FAILED, ENDING),
    # Slurm uses the node, and finishes with it.
    Row(events.JobSeen, CHOOSING, PARKED, usual=False),
    Row(events.JobSeen, FAILING, WANTED, usual=False),
    Row(events.JobSeen, ANY, SAME),
    Row(events.Registered, BOOTING | UNHOOKED, UP),
    Row(events.Registered, WANTED | AWAITED | FAILING | FAILED | ENDING, UP, usual=False),
    Row(events.Stopped, BOOTING | UP, ENDING),
    Row(events.Stopped, PARKED, FAILED),
    Row(events.Stopped, CHOOSING | RECALLED, FAILED, usual=False),
    Row(events.Stopped, LOOKING | DELETING | AWAITED | UNHOOKED, ENDING, usual=False),
    Row(events.PoweredDown, FAILED | ENDING, GONE),
    Row(events.PoweredDown, ANY - FAILED - ENDING - GONE, GONE, usual=False),
    # More is learnt of the VM.
    Row(events.Spared, ANY, SAME),
    Row(events.Priced, ANY - GONE, SAME),
    Row(events.NeededUntil, ANY - GONE, SAME),
    Row(events.Located, BOOTING | UP | ENDING, SAME),
    Row(events.ListedRunning, BOOTING | UP | ENDING, SAME),
    Row(events.ListedEnded, BOOTING | UP | ENDING, SAME),
    Row(events.ClockSetBack, ANY, SAME),
)
_LEGAL = frozenset(
    (before, row.event, after) for row in TABLE for before in row.before for after in row.after or [before]
)


class IllegalChange(AssertionError):
    pass


def advance(launch: Launch, event: events.Event, now: float, nodes: object = "") -> Launch:
    """The launch after the event. `nodes` are only for the log."""
    changed = event.apply(launch, now)
    before, name, after = launch.state, type(event).__name__, changed.state
    if (before, type(event), after) not in _LEGAL:
        text = f"{name} cannot take the launch of {nodes} from {before.name} to {after.name}"
        if STRICT:
            raise IllegalChange(text)
        log.error("a bug: %s", text)
    elif before is not after:
        log.debug("%s: %s, so from %s to %s", nodes, name, before.name, after.name)
    return changed
