"""The systems that run Slurm in a cloud. All that the agent knows of one is in its module."""

import os
import shutil
from pathlib import Path

from circuit_agent.platforms.parallelcluster import PARALLELCLUSTER
from circuit_agent.platforms.soperator import SOPERATOR
from circuit_agent.platforms.toolkit import TOOLKIT

# By the config's `platform`.
PLATFORMS = {"cluster-toolkit": TOOLKIT, "parallelcluster": PARALLELCLUSTER, "soperator": SOPERATOR}


def recognise(resume_program: str) -> str | None:
    """From Slurm's ResumeProgram."""
    return next((name for name, one in PLATFORMS.items() if one.resume_program in resume_program), None)


def commands_folder() -> Path | None:
    """Of Slurm's commands. Neither sudo's PATH nor a unit's has every platform's."""
    folders = [os.environ.get("PATH", ""), *(one.bin_dir for one in PLATFORMS.values())]
    found = shutil.which("scontrol", path=os.pathsep.join(folders))
    return Path(found).parent if found else None
