"""`replay` on a million entries, beside merely parsing them."""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from lab import shapes
from lab.bench.measure import require, table
from lab.product import COMMAND

_PARSE = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"


def _write(path: Path, entries: int) -> None:
    """Newest first, as gcloud prints them, two seconds apart, in 20 nodesets that are out a third of the time."""
    draw = random.Random(1)
    with path.open("w") as file:
        for number in range(entries):
            nodeset = draw.randrange(20)
            code = (
                "VM_MIN_COUNT_NOT_REACHED,ZONE_RESOURCE_POOL_EXHAUSTED"
                if (number // 1000 + nodeset) % 3 == 0
                else ""
            )
            entry = shapes.audit_entry(f"hpc-n{nodeset}-{draw.randrange(500)}", 1.8e9 - 2 * number, code)
            file.write(json.dumps(entry) + "\n")


def _cost(*argv: str | Path, output: Path) -> tuple[float, float]:
    began = time.perf_counter()
    with output.open("w") as file:
        process = subprocess.Popen(argv, stdout=file, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{argv} failed")
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6


def _events_in(output: Path, *, as_json: bool) -> int:
    """Read line by line, since the next command's peak memory starts at ours."""
    with output.open() as file:
        if as_json:
            return sum(line.count('"nodes":') for line in file)
        said = re.match(r"Read ([\d,]+) events", file.readline())
    return int(said[1].replace(",", "")) if said else 0


def run(sizes: Sequence[int] = (100_000, 1_000_000)) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path, output = Path(folder, "entries.jsonl"), Path(folder, "output")
        for entries in sizes:
            _write(path, entries)
            parsing, _ = _cost(sys.executable, "-c", _PARSE, path, output=output)
            for options in ([], ["--json"]):
                seconds, memory = _cost(COMMAND, "replay", path, *options, output=output)
                read = _events_in(output, as_json=bool(options))
                require(read == entries, f"replay read {read:,} of {entries:,} entries")
                name = " ".join(["replay", *options])
                figures = (
                    f"{seconds:.1f} s",
                    f"{parsing:.1f} s",
                    f"{parsing / seconds:.2f}",
                    f"{memory:.0f} MB",
                )
                rows.append((f"{entries:,}", f"`{name}`", *figures))
    table(("Entries", "Command", "Time", "`json.loads` alone", "Share of its speed", "Peak memory"), rows)
