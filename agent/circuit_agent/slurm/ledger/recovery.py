"""Keeping the month's spending when a file that has it is lost.

The ledger and the books each have the whole of it, and the agent's last report has its total. With none of them,
nothing more expensive is bought until an administrator gives the figure.
"""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from capacity_circuit.report import Report
from capacity_circuit.text import dollars, month, month_bounds
from circuit_agent.base.files import write_whole
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.books import Books
from circuit_agent.slurm.ledger.launch import Launch, Stage, Stray
from circuit_agent.slurm.ledger.records import Charge, Payer

log = logging.getLogger(__name__)

STATEMENT = "spent.json"
_NOTHING = 0.005  # Dollars.


class Statement(BaseModel, frozen=True):
    """An administrator's word, from `set-spent`. It is a file until the agent has taken it."""

    format: Literal[1] = 1
    month: str
    spent: float = Field(ge=0, le=1e9)

    def save(self, state_dir: Path) -> None:
        write_whole(state_dir / STATEMENT, self.model_dump_json().encode(), 0o644)


def reconcile(ledger: Ledger, books: Books, now: float) -> None:
    """At the agent's start, each is given what only the other has."""
    missing = missing_from(books, ledger, now)
    if (surplus := -sum(charge.dollars for charge in missing)) > _NOTHING:
        log.warning("the ledger lacked %s of this month's spending, which the books had", dollars(surplus))
        ledger.count(charge._replace(dollars=-charge.dollars) for charge in missing)
    elif surplus < -_NOTHING:
        ledger.unbooked += missing
    if ledger.summary.read_at:
        if surplus > _NOTHING:  # That time must not be charged twice.
            ledger.note(read_at=max(ledger.summary.read_at, books.charged_until))
        ledger.changed.update(
            ("launches", node) for node in ledger.away | books.vms().keys() if node in ledger.launches
        )
        return
    for node, launch in books.vms().items():
        ledger.load(node, _without_its_script(launch))
    ledger.note(
        began=now, unknown_month=books.unknown_month, read_at=books.charged_until if ledger.away else 0
    )
    if not books.charged_until and not ledger.away:
        ledger.note(blank_since=now)


def missing_from(books: Books, ledger: Ledger, now: float) -> list[Charge]:
    """What the ledger has of this month and the books have not. Where they have more, it is negative."""
    counted, booked = _counted(ledger, now), books.by_account(*month_bounds(now))
    gaps = {
        account: counted.get(account, 0) - booked.get(account, 0)
        for account in booked.keys() | counted.keys()
    }
    return [Charge(now, Payer(account=account), gap) for account, gap in sorted(gaps.items()) if gap]


def _counted(ledger: Ledger, now: float) -> dict[str, float]:
    """By account. What is no account's has no name."""
    accounts = ledger.summary.by_account.get(month(now), {})
    return accounts | {"": ledger.summary.spent.get(month(now), 0) - sum(accounts.values())}


def _without_its_script(launch: Launch) -> Launch:
    """Its request and its attempts have gone with the ledger."""
    stage = Stage.ENDING if launch.stage in (Stage.WANTED, Stage.FAILED) else launch.stage
    return replace(launch, stage=stage, hooked=False, request="", carrier="", attempts=(), stray=Stray.NONE)


def consult_the_report(ledger: Ledger, last: Report | None, state_dir: Path, now: float) -> None:
    """For when the ledger and the books have both been lost. A file that was set aside shows that there was one."""
    if not ledger.summary.blank_since or ledger.summary.read_at:
        return
    if last and month(last.time) == month(now):
        for account, share in last.spending.accounts.items():
            if (more := share.spent - _counted(ledger, now).get(account, 0)) > _NOTHING:
                ledger.charge([Charge(now, Payer(account=account), more)])
        _raise_to(last.spending.spent, ledger, now)
        # With PrivateData, the stored report lacks each account's part.
        incomplete = last.spending.unknown or (last.spending.private and last.spending.spent)
        ledger.note(unknown_month=month(now) if incomplete else "")
    elif not last and any(state_dir.glob("**/*.corrupt-*")):
        ledger.note(unknown_month=month(now))


def take_statement(ledger: Ledger, state_dir: Path, now: float) -> None:
    path = state_dir / STATEMENT
    try:
        statement = Statement.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return
    except ValidationError:
        log.error("%s cannot be read: run `set-spent` again", path)
    else:
        if statement.month == month(now):
            with ledger.lock:
                _raise_to(statement.spent, ledger, now)
                ledger.note(unknown_month="")
                ledger.save()
    path.unlink()


def _raise_to(total: float, ledger: Ledger, now: float) -> None:
    if (more := total - ledger.summary.spent.get(month(now), 0)) > _NOTHING:
        ledger.charge([Charge(now, Payer(), more)])
