"""The commands that read the agent's state, with no history and with a month of a large cluster's."""

import os
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from capacity_circuit.history import Record, What
from capacity_circuit.keys import CircuitKey
from circuit_agent.daemon.database import open_database
from lab.bench.measure import medians, table
from lab.product import COMMAND

RECORDS, NODESETS, MONTH = 1_000_000, 30, 30 * 86400
TALLIES = (What.WAITED, What.PROBE, What.WORKED, What.MOVED)


def _month(now: float) -> Iterator[Record]:
    """Each nodeset has every sort of tally each five minutes, and about eight outages a day."""
    draw = random.Random(1)
    for time_ago in range(MONTH, 0, -300):
        for key in (CircuitKey.of_nodeset("hpc", f"n{number}") for number in range(NODESETS)):
            start = now - time_ago
            yield from (Record(start, key, what, count=draw.randint(1, 900)) for what in TALLIES)
            if draw.random() < 0.03:
                yield Record(
                    start,
                    key,
                    What.OUTAGE,
                    start + 200,
                    cause="stockout",
                    zone="us-central1-a",
                    text="No room",
                )


def _state(folder: Path, records: Iterator[Record]) -> Path:
    store = open_database(folder).store
    while some := list(islice(records, 10_000)):
        store.record(some, time.time())
    config = folder / "config.toml"
    config.write_text(f'cluster = "hpc"\nstate_dir = "{folder}"\n[nodesets.n0]\nnodes = "hpc-n0-[0-7]"')
    return config


def _run(config: Path, words: list[str], peaks: dict[Path, int]) -> None:
    process = subprocess.Popen([COMMAND, "--config", config, *words], stdout=subprocess.DEVNULL)
    while (done := os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)) is None:
        status = Path(f"/proc/{process.pid}/status").read_text()  # Its rusage would start at ours.
        peaks[config] = int(status.partition("VmHWM:")[2].partition("kB")[0] or peaks[config])
        time.sleep(0.005)
    if process.wait():
        raise RuntimeError(done)


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        configs = [
            _state(Path(folder, str(number)), islice(_month(time.time()), number)) for number in (0, RECORDS)
        ]
        rows, peaks = [], dict[Path, int]()
        for words in (
            ["status"],
            ["report", "--since", "1h", "-o", "-"],
            ["report", "--since", "30d", "-o", "-"],
        ):
            times = medians(*(partial(_run, config, words, peaks) for config in configs), rounds=3)
            shown = [
                f"{seconds:.2f} s, {peaks[config] * 1024 / 1e6:.0f} MB"
                for seconds, config in zip(times, configs, strict=True)
            ]
            rows.append((f"`{' '.join(words[:3])}`", *shown))
    table(("Command", "No records", f"{RECORDS:,} records"), rows)
