"""How this folder was made. It has the members that 0.3.0 did not."""

from pathlib import Path

import writing

from capacity_circuit.decision import Decision
from capacity_circuit.model import Nodeset
from capacity_circuit.offering import Machine, Offering, OfferingKey
from capacity_circuit.policy import Circumstances
from capacity_circuit.report import AlternativeRow, Report, Row
from circuit_agent.daemon.circuits import LastCircumstances
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import Holders
from circuit_agent.slurm.launches.unfit import Blame, UnfitNotes
from circuit_agent.slurm.ledger.launch import Launch
from circuit_agent.slurm.ledger.records import Attempt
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
    Nodeset(name="a"), Decision(), alternatives=(AlternativeRow(ALTERNATIVE, Decision(), set_aside=True),)
)
REPORT = Report(cluster="hpc", time=writing.T, rows=[ROW])
RESTRICTIONS = Restrictions({"7": Restriction("hpc-a-0", "hpc-a-[1-3]", writing.T, (writing.T + 300,))})
HOLDERS = Holders(["hpc-a-0", "hpc-a-1"], 10**10, writing.T, ["hpc-a-1"])

UNFIT = UnfitNotes({"hpc-a-0": Blame(writing.T, "n2-standard-4")}, {"7": Blame(writing.T, "n2-standard-4")})
CIRCUMSTANCES = LastCircumstances({"a": Circumstances(region_out=True)})
KEYS = {
    "cluster": "hpc",
    "alternatives": {"allow": ["no-placement"]},
    "nodesets": {"a": {"nodes": "hpc-a-[0-3]", "alternatives": [{"placement": False}]}},
    "toolkit_config": "/slurm/scripts/config.yaml",
}


def fill(ledger):
    loose = OfferingKey("us-central1-a", loose=True)
    also = (loose.in_zone("us-central1-b"),)
    ledger.load("hpc-a-0", Launch(writing.T, offering=loose, also=also))
    ledger.set(
        "attempts",
        "1",
        Attempt("1", "a", loose, "hpc-a-[0-1]", writing.T, grouped=True, also=also, cause_awaited=True),
    )
    ledger.learn(ALTERNATIVE, "The site's prolog failed", writing.T, registers=True)
    ledger.note(registered_at={"a": writing.T}, useless={"a": ("hpc-a-1 1800000000",)})


if __name__ == "__main__":
    folder = Path(__file__).parent
    writing.write_state(folder, REPORT, [RESTRICTIONS, UNFIT, CIRCUMSTANCES])
    writing.write_ledger(folder, fill)
    writing.write_last_config(folder, "placement", KEYS)
    writing.write_json(folder / "holders.json", vars(HOLDERS))
    writing.write_report(folder, REPORT)
    writing.write_last_config(folder, "features", {"cluster": "hpc", "alternatives": {"features": ["gpu"]}})
    writing.write_json(folder / "firestore.json", writing.firestore_documents(REPORT))
