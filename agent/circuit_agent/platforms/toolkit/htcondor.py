"""Cluster Toolkit's HTCondor pools."""

import re

from circuit_agent.base.commands import CommandFailed, Commands


def instance_groups() -> list[str]:
    return Commands()("condor_config_val", "MIG_IDS").replace('"', " ").split()


def autoscaler_timer(group: str) -> str:
    return f"htcondor-autoscaler@{group}.timer"


def autoscaler_conflict(group: str) -> str:
    """Why Cluster Toolkit's autoscaler may be sizing this group, if it may. Two programs would fight."""
    timer = autoscaler_timer(group)
    try:
        state = Commands()("systemctl", "show", "--property=ActiveState", "--value", timer).strip()
    except CommandFailed as failure:
        no_systemd = re.search(r"is not in PATH|not been booted with systemd", str(failure))
        return "" if no_systemd else f"cannot tell whether {timer} is active: {failure}"
    return "" if state in ("inactive", "failed") else f"{timer} is {state}"
