"""`doctor`'s checks of an HTCondor pool."""

import os
import pwd
import re
from collections.abc import Iterator, Sequence

from circuit_agent.base.fault import Fault
from circuit_agent.config import Config
from circuit_agent.htcondor.client import PoolClient
from circuit_agent.platforms.toolkit.htcondor import autoscaler_conflict, autoscaler_timer


def examine(config: Config, client: PoolClient, problems: Sequence[str]) -> Iterator[Fault]:
    for problem in problems:
        fix = "Check its name, its region or zone, and project."
        yield Fault("config", f"Cannot read {problem}.", fix, fatal=True)
    if not config.project and not config.cloud:
        yield Fault("config", "No failure can reach the agent.", "Set project, or add [cloud].", fatal=True)
    user = next((one.pw_name for one in pwd.getpwall() if one.pw_uid == os.geteuid()), "")
    if user not in re.findall(r"[\w.-]+", client.run("condor_config_val", "-schedd", "QUEUE_SUPER_USERS")):
        fix = "Run the agent, and doctor, as one of QUEUE_SUPER_USERS."
        yield Fault("rights", "This user may not edit others' jobs.", fix, fatal=True)
    if config.sizing and (why_not := client.cannot_retire()):
        fix = f"Run install.sh again, which puts a token in {client.tokens}, and run doctor as the agent's user."
        yield Fault("sizing", f"No group is grown: {why_not}.", fix, fatal=True)
    backups = {name for nodeset in config.nodesets.values() for name in nodeset.fallbacks}
    for name, nodeset in config.nodesets.items():
        last_resort = name in backups and not nodeset.fallbacks
        if not last_resort and not any(config.nodesets[one].os == nodeset.os for one in nodeset.fallbacks):
            text = f"{name} has no fallback with its operating system: a stockout stops its jobs."
            yield Fault("fallback", text, f"Set nodesets.{name}.fallbacks, or pass --ignore fallback.")
        if config.sizing and (conflict := autoscaler_conflict(name)):
            fix = f"Set autoscaler_runner in the blueprint, and run: systemctl disable --now {autoscaler_timer(name)}"
            yield Fault("sizing", f"{name} is not being sized: {conflict}.", fix, fatal=True)
