"""The product as an operator runs it: its command, with a config and a lab's tools on PATH."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from click.testing import CliRunner

from circuit_agent.cli import main
from lab import forks
from lab.processes import OFFLINE, Process
from lab.sandbox import Sandbox, as_user
from lab.wait import until

COMMAND = Path(sys.executable).with_name("capacity-circuit")


class Product:
    def __init__(
        self, box: Sandbox, config: str, env: Mapping[str, str] | None = None, name: str = "config"
    ) -> None:
        self.config = box.dir / f"{name}.toml"
        self.config.write_text(config)
        self.command = COMMAND
        path = f"{box.bin}:{os.environ['PATH']}"
        self.env = {**OFFLINE, "PATH": path, "CAPACITY_CIRCUIT_CONFIG": str(self.config), **(env or {})}

    def run(self, *args: str, user: int = 0) -> subprocess.CompletedProcess[str]:
        argv = [*as_user(user), str(self.command), *args]
        if self.command == COMMAND and not user and forks.can_start(self.env):
            return forks.run(argv, os.environ | self.env, timeout=180)
        return subprocess.run(
            argv, env=os.environ | self.env, capture_output=True, text=True, timeout=180, check=False
        )

    def ok(self, *args: str, user: int = 0) -> str:
        done = self.run(*args, user=user)
        if done.returncode:
            raise RuntimeError(f"{args} exited {done.returncode}: {done.stderr}{done.stdout}")
        return done.stdout

    def agent(self, *args: str, user: int = 0, prefix: Sequence[str] = (), says: str = "watching") -> Process:
        process = Process(
            [self.command, "agent", *args],
            self.env,
            prefix=[*prefix, *as_user(user)],
            fork=self.command == COMMAND,
        )
        until(lambda: says in process.output() or process.popen.poll() is not None, "the agent to start")
        return process

    def in_process(self, *args: str) -> str:
        """Today's command, with none of the lab's tools. Starting it would cost far more than its work."""
        done = CliRunner().invoke(main, ["--config", str(self.config), *args], catch_exceptions=False)
        if done.exit_code:
            raise RuntimeError(f"{args} exited {done.exit_code}: {done.output}")
        return done.stdout

    def status(self) -> dict[str, Any]:
        return dict(json.loads(self.in_process("status", "--json")))

    def nodeset(self, name: str) -> dict[str, Any]:
        return dict(next(one for one in self.status()["nodesets"] if one["name"] == name))
