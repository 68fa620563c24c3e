"""How this folder was made. It has the members that 0.3.0 did not."""

from dataclasses import replace
from pathlib import Path

import writing

from capacity_circuit.decision import Decision
from capacity_circuit.history import Record, Tally, What
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Nodeset
from capacity_circuit.offering import Machine, Offering, OfferingKey
from capacity_circuit.policy import Circumstances
from capacity_circuit.report import AlternativeRow, Report, Row, Share, Spending
from circuit_agent.daemon.circuits import LastCircumstances
from circuit_agent.daemon.meters import Meters
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import Holders
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.pace import Pause
from circuit_agent.slurm.launches.unfit import Blame, UnfitNotes
from circuit_agent.slurm.ledger.launch import Launch
from circuit_agent.slurm.ledger.records import Attempt, Charge, Payer
from circuit_agent.slurm.ledger.recovery import Statement
from circuit_agent.slurm.preemptions import Loss, Preemptions
from circuit_agent.slurm.restrictions import Restriction, Restrictions

ALTERNATIVE = Offering(
    name="a on us-central1-a g2-standard-8",
    of="a",
    machine_type="g2-standard-8",
    zones=("us-central1-a",),
    differs_in=frozenset({"machine_type"}),
    machine=Machine(cpus=8, memory=32768, like_own=True),
)
ROW = Row(
    Nodeset(name="a"),
    Decision(),
    alternatives=(AlternativeRow(ALTERNATIVE, Decision(), set_aside=True, worked_at=writing.T),),
)
SPENDING = Spending(accounts={"genomics": Share(60, 5, 100, True)}, unknown=True, most_per_day=240)
REPORT = Report(cluster="hpc", time=writing.T, rows=[ROW], spending=SPENDING)
RESTRICTIONS = Restrictions({"7": Restriction("hpc-a-0", "hpc-a-[1-3]", writing.T, (writing.T + 300,))})
HOLDERS = Holders(["hpc-a-0", "hpc-a-1"], 10**10, writing.T, ["hpc-a-1"])

UNFIT = UnfitNotes({"hpc-a-0": Blame(writing.T, "n2-standard-4")}, {"7": Blame(writing.T, "n2-standard-4")})
CIRCUMSTANCES = LastCircumstances({"a": Circumstances(region_out=True)})
PREEMPTIONS = Preemptions(
    unclaimed={"0123456789abcdef": ((Loss(0, "hpc-a-0", writing.T),),)}, handed_on=("7",)
)
RECORDS = [Record(writing.T, CircuitKey.of_nodeset("hpc", "a"), what) for what in (What.WORKED, What.VM_TIME)]
METERS = Meters(seconds=(Tally("a", What.WORKED), Tally("a", What.VM_TIME, 60)))
KEYS = {
    "cluster": "hpc",
    "alternatives": {"allow": ["no-placement"]},
    "nodesets": {"a": {"nodes": "hpc-a-[0-3]", "alternatives": [{"placement": False}]}},
    "budget": {"per_month": 500, "assume_time_limit": 86400, "accounts": {"genomics": 100}},
    "toolkit_config": "/slurm/scripts/config.yaml",
}


def fill(ledger):
    loose = OfferingKey("us-central1-a", loose=True)
    also = (loose.in_zone("us-central1-b"),)
    ledger.load(
        "hpc-a-0",
        Launch(
            writing.T,
            offering=loose,
            also=also,
            extra=2,
            payers={"genomics": writing.T + 60},
            last_zone="us-central1-c",
        ),
    )
    ledger.set(
        "attempts",
        "1",
        Attempt("1", "a", loose, "hpc-a-[0-1]", writing.T, grouped=True, also=also, cause_awaited=True),
    )
    ledger.learn(ALTERNATIVE, "The site's prolog failed", writing.T, registers=True)
    ledger.note(registered_at={"a": writing.T}, useless={"a": ("hpc-a-1 1800000000",)})
    ledger.charge([Charge(writing.T, Payer("a", "7", "alice", "genomics"), 6.5)])
    ledger.note(unknown_month="2027-01", blank_since=writing.T)


if __name__ == "__main__":
    folder = Path(__file__).parent
    writing.write_state(
        folder, REPORT, [RESTRICTIONS, UNFIT, CIRCUMSTANCES, PREEMPTIONS, METERS], records=RECORDS
    )
    writing.write_ledger(folder, fill)
    writing.write_last_config(folder, "placement", KEYS)
    writing.write_json(folder / "holders.json", vars(HOLDERS))
    writing.write_json(folder / "spent.json", Statement(month="2027-01", spent=120.5).model_dump())
    # The agent stores no accounts' names where PrivateData hides them.
    private = REPORT.model_copy(update={"spending": replace(SPENDING, private=True)})
    writing.write_report(folder, REPORT)
    writing.write_json(folder / "pause-of-launches", vars(Pause(writing.T, 8, writing.T + 8)))
    writing.write_json(folder / "private.report.json", private.model_dump(mode="json"))
    writing.write_json(folder / "notification.json", writing.notification(REPORT))
    writing.write_last_config(folder, "features", {"cluster": "hpc", "alternatives": {"features": ["gpu"]}})
    writing.write_json(folder / "firestore.json", writing.firestore_documents(private, records=RECORDS))
    writing.write_state(folder, private, name="private.state.sql")
