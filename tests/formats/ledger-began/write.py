"""How this folder was made. It has the time at which a ledger began."""

from pathlib import Path

import writing

if __name__ == "__main__":
    folder = Path(__file__).parent
    writing.write_ledger(folder, lambda ledger: ledger.note(began=writing.T))
    (folder / "costs.sql").unlink()  # The books have no new member.
