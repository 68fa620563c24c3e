"""How this folder was made. It has the members that 0.3.0 did not."""

from pathlib import Path

import writing

from capacity_circuit.decision import Decision
from capacity_circuit.model import Nodeset
from capacity_circuit.offering import Machine, Offering
from capacity_circuit.report import AlternativeRow, Report, Row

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

if __name__ == "__main__":
    folder = Path(__file__).parent
    writing.write_state(folder, REPORT)
    writing.write_report(folder, REPORT)
    writing.write_last_config(folder, "features", {"cluster": "hpc", "alternatives": {"features": ["gpu"]}})
    writing.write_json(folder / "firestore.json", writing.firestore_documents(REPORT))
