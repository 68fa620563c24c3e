"""Putting an agent together from a config."""

import shutil
import socket
import time
from typing import Any
from zlib import crc32

from circuit_agent.base.scheduler import Scheduler
from circuit_agent.cloud.sharing import Link
from circuit_agent.config import Config
from circuit_agent.daemon.agent import Agent
from circuit_agent.daemon.database import Database
from circuit_agent.slurm.scheduler import Slurm


def scheduler_for(config: Config, database: Database) -> Scheduler[Any]:
    if config.scheduler == "htcondor":
        from circuit_agent.htcondor.scheduler import HTCondor

        return HTCondor(config, database)
    owner = f"{socket.gethostname().partition('.')[0]}:{crc32(bytes(config.state_dir.resolve())):08x}"
    return Slurm(config, database, owner, database.ledger)


def installed_scheduler() -> str:
    return "htcondor" if shutil.which("condor_q") and not shutil.which("scontrol") else "slurm"


def guessed_config() -> Config:
    """Enough to read the scheduler, where there is no config."""
    return Config.model_validate({"cluster": "unknown", "scheduler": installed_scheduler()})


def build_agent(config: Config, database: Database, link: Link | None = None) -> Agent:
    return Agent(config, scheduler_for(config, database), database, time.time, link)
