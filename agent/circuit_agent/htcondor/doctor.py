"""`doctor`'s checks of an HTCondor pool."""

import os
import pwd
import re
from collections.abc import Iterator, Sequence

from circuit_agent.base.commands import CommandFailed, Commands
from circuit_agent.base.fault import Fault
from circuit_agent.config import Config
from circuit_agent.htcondor.client import Client


def rival_autoscaler(group: str) -> str:
    """Why Cluster Toolkit's autoscaler may be sizing this group, if it may. Two programs would fight."""
    timer = f"htcondor-autoscaler@{group}.timer"
    try:
        state = Commands()("systemctl", "show", "--property=ActiveState", "--value", timer).strip()
    except CommandFailed as failure:
        no_systemd = re.search(r"is not in PATH|not been booted with systemd", str(failure))
        return "" if no_systemd else f"cannot tell whether {timer} is active: {failure}"
    return "" if state in ("inactive", "failed") else f"{timer} is {state}"


def examine(config: Config, client: Client, problems: Sequence[str]) -> Iterator[Fault]:
    for problem in problems:
        fix = "Check its name, its region or zone, and project."
        yield Fault("config", f"Cannot read {problem}.", fix, fatal=True)
    if not config.project and not config.cloud:
        yield Fault("config", "No failure can reach the agent.", "Set project, or add [cloud].", fatal=True)
    user = next((one.pw_name for one in pwd.getpwall() if one.pw_uid == os.geteuid()), "")
    if user not in re.findall(r"[\w.-]+", client.run("condor_config_val", "-schedd", "QUEUE_SUPER_USERS")):
        fix = "Run the agent, and doctor, as one of QUEUE_SUPER_USERS."
        yield Fault("rights", "This user may not edit others' jobs.", fix, fatal=True)
    backups = {name for nodeset in config.nodesets.values() for name in nodeset.fallbacks}
    for name, nodeset in config.nodesets.items():
        last_resort = name in backups and not nodeset.fallbacks
        if not last_resort and not any(config.nodesets[one].os == nodeset.os for one in nodeset.fallbacks):
            text = f"{name} has no fallback with its operating system: a stockout stops its jobs."
            yield Fault("fallback", text, f"Set nodesets.{name}.fallbacks, or pass --ignore fallback.")
        if config.sizing and (rival := rival_autoscaler(name)):
            fix = f"Run: systemctl disable --now htcondor-autoscaler@{name}.timer"
            yield Fault("sizing", f"{name} is not being sized: {rival}.", fix, fatal=True)
