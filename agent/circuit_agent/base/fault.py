"""Something that `doctor` found."""

from dataclasses import dataclass
from typing import Literal

Check = Literal[
    "account", "accounts", "agent", "alternatives", "budget", "cloud", "config", "dns", "fallback", "log", "notify",
    "platform", "power", "read", "requeue", "restarts", "resume", "rights", "sizing", "time-limit", "topology", "version",
]  # fmt: skip


@dataclass(frozen=True)
class Fault:
    check: Check
    text: str
    fix: str
    fatal: bool = False
