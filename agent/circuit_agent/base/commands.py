"""Running a scheduler's own tools. No shell is involved, so every argument stays text."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from capacity_circuit.errors import Problem

TIMEOUT = 30
# A user's defaults for these tools would filter or reshape what they print.
_DEFAULTS = ("SINFO_", "SQUEUE_", "SCONTROL_", "SLURM_CLUSTERS")


class CommandFailed(Problem):
    pass


@dataclass(frozen=True)
class Commands:
    bin_dir: Path | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: Path | None = None
    timeout: float = TIMEOUT

    def __call__(self, tool: str, *args: str, script: str = "") -> str:
        """`script` is for its standard input."""
        env = {key: value for key, value in os.environ.items() if not key.startswith(_DEFAULTS)}
        if self.bin_dir:
            env["PATH"] = os.pathsep.join([str(self.bin_dir), *os.get_exec_path()])
        try:
            done = subprocess.run(
                [tool, *args],
                input=script.encode(),
                capture_output=True,
                env={**env, **self.env},
                cwd=self.cwd,
                timeout=self.timeout,
                check=False,
            )
        except FileNotFoundError:
            raise CommandFailed(
                f"{tool} is not in {self.bin_dir or 'PATH'}; add its folder to PATH, or to bin_dir in the config"
            ) from None
        except subprocess.TimeoutExpired:
            raise CommandFailed(f"{tool} did not answer in {self.timeout} s") from None
        except (OSError, ValueError) as error:
            raise CommandFailed(f"{tool} could not be run: {error}") from None
        if done.returncode or (script and done.stderr):
            said = (done.stderr.strip() or done.stdout.strip()).decode(errors="replace")
            raise CommandFailed(f"{tool} failed: {said[-300:] or f'exit code {done.returncode}'}")
        return done.stdout.decode(errors="replace")
