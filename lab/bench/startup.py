"""How soon `status` answers."""

import subprocess
import tempfile
from pathlib import Path

from lab.bench.measure import medians, table
from lab.product import COMMAND


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.toml")
        tables = "".join(f'[nodesets.n{n}]\nnodes = "hpc-n{n}-[0-499]"\n' for n in range(10))
        config.write_text(f'cluster = "hpc"\nstate_dir = "{folder}"\n{tables}')

        def call(*args: str) -> None:
            subprocess.run([COMMAND, "--config", config, *args], check=True, stdout=subprocess.DEVNULL)

        call("open", "n0", "--for", "1h")
        (seconds,) = medians(lambda: call("status"), rounds=15)
    table(("Command", "Median"), [("`status`, 10 nodesets of 500 nodes", f"{seconds:.2f} s")])
