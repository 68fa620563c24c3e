"""Sharing the groups with Cluster Toolkit's autoscaler, so that each is sized by one program, and never by none.

While the agent sizes a group it keeps touching a file. A drop-in, files/autoscaler-guard.conf, makes the Toolkit's
autoscaler skip its turn while that file is fresh. So it takes over by itself, however the agent fails.
"""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from capacity_circuit.errors import Problem
from circuit_agent.base.commands import CommandFailed, Commands
from circuit_agent.platforms.toolkit.htcondor import autoscaler_conflict, autoscaler_timer, instance_groups

GUARD = "/etc/systemd/system/htcondor-autoscaler@.service.d/capacity-circuit.conf"
RENEW = 60  # Seconds. The guard lets a claim lapse after five minutes.


class Autoscaler:
    def __init__(self, state_dir: Path) -> None:
        self.claims = state_dir / "sizing"

    def guarded(self, group: str) -> bool:
        """Whether it stands aside for a claim."""
        with suppress(CommandFailed):
            unit = f"htcondor-autoscaler@{group}.service"
            return f"{self.claims}/" in Commands()("systemctl", "show", "--property=ExecCondition", unit)
        return False

    def claim_is_due(self, group: str, now: float) -> bool:
        with suppress(OSError):
            return abs(now - (self.claims / group).stat().st_mtime) > RENEW
        return True

    def claim(self, group: str) -> None:
        try:
            self.claims.mkdir(exist_ok=True)
            (self.claims / group).touch()
        except OSError as error:
            raise Problem(str(error)) from None


def unsized(ours: Collection[str]) -> list[str]:
    """A complaint for each of the pool's other groups that has lost the Toolkit's autoscaler."""
    with suppress(CommandFailed):  # Only the Toolkit's pools list their groups.
        return [
            f"{group} is sized neither by the agent nor by {autoscaler_timer(group)}, which is not active"
            for group in instance_groups()
            if group not in ours and not autoscaler_conflict(group)
        ]
    return []
