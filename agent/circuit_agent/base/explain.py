"""A decision in plain sentences. Times are absolute, so the text holds wherever it is left."""

from collections import defaultdict
from typing import Any

from capacity_circuit.classify import SHORTAGES, closed_reservation
from capacity_circuit.decision import Decision, Phase
from capacity_circuit.events import REFUSED
from capacity_circuit.model import Cause, Evidence, Nodeset
from capacity_circuit.report import AlternativeRow, Report, Row, Share, Spending
from capacity_circuit.text import count, dollars, iso, plain, when
from circuit_agent.base.actions import brief

# What went wrong, and whether waiting will help.
_CAUSES = {
    Cause.STOCKOUT: ("a stockout", "Waiting usually helps."),
    Cause.DISK: ("a stockout of its disk type", "Waiting usually helps, and so may another disk type."),
    Cause.QUOTA: ("a quota", "There is room again only when other VMs in the project stop, or it is raised."),
    Cause.RESERVATION: (
        "its Compute Engine reservation",
        "Waiting helps only if the reservation is full: ask an administrator to check it.",
    ),
    Cause.NETWORK: ("a subnet with no free address", "Waiting is unlikely to help: the subnet has to grow."),
    Cause.CONFIGURATION: ("its configuration", "Waiting will not help: an administrator has to fix it."),
    Cause.UNKNOWN: (
        "an unrecognised error that keeps recurring",
        "Waiting may not help: tell an administrator.",
    ),
}
_SILENT = (
    "VMs that never register with Slurm",
    "Its start-up script or its image may be broken: an administrator should read a new VM's /slurm/scripts/setup.log.",
)
_REFUSED = (
    "VMs that Slurm refuses",
    "They have less memory, cores or GPUs than slurm.conf gives their nodes: an administrator has to fix that.",
)
_REPLACE_IT = "Waiting will not help: an administrator has to give the nodeset another, or allow on-demand."
_CLOSED_RESERVATIONS = {
    "not begun": ("a Compute Engine reservation that has not begun", "Waiting helps."),
    "ended": ("a Compute Engine reservation that has ended", _REPLACE_IT),
    "deleted": ("a Compute Engine reservation that has been deleted", _REPLACE_IT),
}

SPENDING_UNKNOWN = (
    "The record of this month's spending has been lost, so no more expensive VM is bought."
    " Find the figure, and run: sudo capacity-circuit set-spent DOLLARS"
)
MOST_NAMED = 5
_BY_OPERATOR = "an administrator's decision"


def allowance_shown(nodeset: Nodeset, decision: Decision) -> int | None:
    """One that covers the whole nodeset is no limit."""
    covers_all = decision.phase is Phase.RECOVERING and 0 < len(nodeset.names) <= (decision.allowance or 0)
    return None if covers_all else decision.allowance


def summary(decision: Decision) -> str:
    """For a log line."""
    if decision.evidence is None:
        return decision.state.value
    if decision.phase is Phase.OVERRIDDEN:
        return f"open: by {decision.evidence.source}"
    if decision.phase is Phase.RECOVERING:
        return f"{decision.state}: recovering from {decision.evidence.cause}"
    return f"{decision.state}: {decision.evidence.cause}"


def cause_of(decision: Decision) -> str:
    """A few words that stay the same for as long as the outage does."""
    evidence = decision.evidence
    if evidence is None:
        return ""
    if decision.phase is Phase.OVERRIDDEN:
        return _BY_OPERATOR
    return _cause_and_advice(evidence)[0] + (f" in {evidence.zone}" if evidence.zone else "")


def advice_on(evidence: Evidence) -> str:
    return _cause_and_advice(evidence)[1]


def _cause_and_advice(evidence: Evidence) -> tuple[str, str]:
    if evidence.of_useless_vm:
        return _REFUSED if evidence.text.startswith(REFUSED) else _SILENT
    usual = _CAUSES.get(evidence.cause, _CAUSES[Cause.UNKNOWN])
    return _CLOSED_RESERVATIONS.get(closed_reservation(evidence.text), usual)


def explain(
    nodeset: Nodeset,
    decision: Decision,
    *,
    lasting: bool = False,
    probes: bool = True,
    has_alternatives: bool = False,
) -> str:
    """With `lasting`, it leaves out what changes with every probe. With no `probes`, nothing is being tried."""
    evidence = decision.evidence
    if evidence is None or decision.since is None:
        return f"Nodeset {nodeset.name} has no known shortage."
    own = has_alternatives and (decision.own_choice_only or decision.phase is not Phase.OVERRIDDEN)
    what, since = (
        f"The own choice of nodeset {nodeset.name}" if own else f"Nodeset {nodeset.name}",
        when(decision.since),
    )
    if decision.phase is Phase.OVERRIDDEN:
        reason = f' The reason given: "{evidence.text}".' if evidence.text else ""
        return plain(
            f"{what} is out of use until {when(evidence.until)}: {evidence.source} took it out.{reason}"
        )
    if decision.next_probe is None:
        limit = allowance_shown(nodeset, decision)
        sentences = [f"{what} is coming back: after {cause_of(decision)}, a launch succeeded at {since}."]
        sentences += [f"It may start {count(limit, 'VM')} at a time for now."] if limit and probes else []
    else:
        witness = f", which another nodeset met in cluster {evidence.cluster}" if decision.borrowed else ""
        sentences = [
            f"{what} has been unavailable since {since}, because of {cause_of(decision)}{witness}.",
            f'The error was: "{evidence.text[:400]}".',
            advice_on(evidence),
        ]
        if lasting:
            sentences.append("It is tried again and again while a job wants it.")
        elif probes and decision.phase is Phase.BLOCKED:
            sentences.append(f"It is tried again from {when(decision.next_probe)}, if a job wants it.")
        elif probes:
            sentences.append("It is tried again as soon as a job wants it.")
    if decision.refused and decision.refused_until and probes:
        sentences.append(
            f"Jobs of {decision.refused} nodes or more are kept from it until {when(decision.refused_until)}."
        )
    if evidence.zones_available and decision.next_probe:
        sentences.append(
            f"Google said then that there was capacity in {', '.join(evidence.zones_available)}."
        )
    if evidence.quota:
        sentences.append(f"The quota to raise is {evidence.quota}.")
    return plain(" ".join(sentences))


def explain_alternatives(row: Row, *, lasting: bool = False) -> list[str]:
    """A sentence for each. With `lasting`, one for all, which changes only when the outlook does."""
    if lasting and row.alternatives:
        usable = any(not one.unused_because and not one.decision.out for one in row.alternatives)
        said = (
            "Some nodes can be launched on an alternative."
            if usable
            else "No alternative can be used just now."
        )
        return [f"Note: {row.note}. {said}" if row.note else said]
    if lasting and row.note:
        return [f"Note: {row.note}."]
    return [f"{text[0].upper()}{text[1:]}." for text in alternative_notes(row)]


def alternative_notes(row: Row) -> list[str]:
    """Those of which the same is to be said share a sentence. Those that are in use come first."""
    labels = defaultdict(list)
    for alternative in sorted(
        row.alternatives, key=lambda found: (not (found.nodes or found.queued), not found.set_aside)
    ):
        if is_notable(alternative) or not alternative.alternative.derived or not _usable(alternative):
            labels[standing(alternative)].append(alternative.alternative.key.label)
    notes = [f"{_subject(names)} {said}" for said, names in list(labels.items())[:MOST_NAMED]]
    if derived := [found for found in row.alternatives if found.alternative.derived]:
        whom = " by the jobs that wait" if row.waiting else ""
        notes.append(
            f"{sum(map(_usable, derived))} of its {count(len(derived), 'derived alternative')} can be used{whom}"
        )
    return notes


def is_notable(alternative: AlternativeRow) -> bool:
    """Whether it is worth a word even while the nodeset's own choice is well."""
    return bool(alternative.nodes or alternative.queued or alternative.set_aside)


def _usable(alternative: AlternativeRow) -> bool:
    return bool(alternative.queued) or not (alternative.unused_because or alternative.decision.out)


def _subject(labels: list[str]) -> str:
    if len(labels) == 1:
        return f"alternative {labels[0]}"
    if len(labels) > 3:
        return f"each of {len(labels)} alternatives, such as {labels[0]},"
    return f"each of the alternatives {', '.join(labels[:-1])} and {labels[-1]}"


def explain_spending(spending: Spending) -> list[str]:
    """Nothing, if no alternative can cost more."""
    said = []
    if spending.unknown:
        said.append(SPENDING_UNKNOWN)
    elif spending.per_month is not None or spending.spent:
        said.append(explain_share("This month alternatives have", spending))
    if spending.most_per_day:
        said.append(explain_no_budget(spending.most_per_day))
    short = {name: share for name, share in spending.accounts.items() if share.holds_jobs_back}
    return said + [
        explain_share(f"This month the alternatives of account {name} have", share)
        for name, share in short.items()
    ]


def explain_share(subject: str, share: Share) -> str:
    budget = "" if share.per_month is None else f", of a budget of {dollars(share.per_month)}"
    said = [f"{subject} cost an estimated {dollars(share.spent)} above the nodesets' own choices{budget}."]
    if share.committed:
        said.append(f"VMs that are up may cost {dollars(share.committed)} more.")
    if share.holds_jobs_back:
        said.append("That leaves too little for some jobs, which wait for their own choice.")
    return " ".join(said)


def explain_no_budget(most_per_day: float) -> str:
    return (
        "There is no budget. If every node ran on its most expensive"
        f" alternative, that would cost {dollars(most_per_day)} more each day."
    )


def standing(alternative: AlternativeRow) -> str:
    evidence, parts = alternative.decision.evidence, []
    if alternative.nodes and alternative.unused_because and not alternative.queued:
        return plain(
            f"runs {brief(alternative.nodes)}, and gets no more VMs now ({alternative.unused_because})"
        )
    if alternative.queued:
        parts.append(f"queues at Google for {brief(alternative.queued)}")
    elif alternative.unused_because:
        parts.append(f"is not used now ({alternative.unused_because})")
    elif alternative.decision.out and evidence:
        error = "" if evidence.cause in SHORTAGES else f': "{evidence.text[:200]}"'
        parts.append(f"is out ({evidence.cause}{error})")
    else:
        parts.append("can be used")
    if alternative.nodes:
        parts.append(f"it runs {brief(alternative.nodes)}")
    return plain("; ".join(parts))


def explain_stranded(report: Report) -> dict[str, str]:
    """By partition, or on HTCondor by instance group."""
    sort = "Partition" if any(row.nodeset.nodes for row in report.rows) else "Group"
    return {name: f"{sort} {name} has no capacity left for its jobs." for name in report.stranded}


def decision_json(decision: Decision) -> dict[str, Any]:
    evidence = decision.evidence
    return {
        "state": decision.state.value,
        "phase": decision.phase.value,
        "allowance": decision.allowance,
        "cause": evidence and evidence.cause.value,
        "since": iso(decision.since),
        "until": iso(evidence.until) if evidence and evidence.until else None,
        "next_probe": iso(decision.next_probe),
        "message": evidence and evidence.text,
        "zone": (evidence and evidence.zone) or None,
        "zones_available": evidence.zones_available if evidence else (),
        "quota": (evidence and evidence.quota) or None,
        "source": evidence and evidence.source,
        "seen_by": (evidence and evidence.cluster) or None,
        "refused_size": decision.refused,
        "refused_until": iso(decision.refused_until),
        "unknown_errors": decision.unknown_errors,
    }
