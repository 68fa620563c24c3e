"""With a backup controller, only the agent beside the slurmctld that is in control runs.

Launches go through that machine's hook, so the other could not see them. They may then share one state folder.
"""

import logging
import re
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from circuit_agent.base.commands import CommandFailed, Commands
from circuit_agent.config import Config
from circuit_agent.platforms import commands_folder

log = logging.getLogger(__name__)
EVERY = 5  # Seconds.


class Standby:
    def __init__(self, config: Config) -> None:
        self._run = Commands(config.bin_dir or commands_folder())
        self._alone = config.scheduler != "slurm"
        self.has_peer = False
        self.relieved = threading.Event()  # Another controller has taken over.

    def _in_control(self, run: Commands) -> str:
        """Another host, if that is. The first that answers is in control, and while none does nothing changes."""
        try:
            said = "" if self._alone else run("scontrol", "ping")
        except CommandFailed as failure:
            said = str(failure)
        hosts = dict(re.findall(r"Slurmctld\(\w+\) at ([^\s.]+)\S* is (\w+)", said))
        me = socket.gethostname().partition(".")[0]
        self._alone |= len(hosts) == 1 or bool(hosts and me not in hosts)
        self.has_peer = bool(hosts) and not self._alone
        first = next((host for host, state in hosts.items() if state == "UP"), me)
        return "" if self._alone or first == me else first

    def wait_for_turn(self, meanwhile: Callable[[], None]) -> None:
        # With one controller, a slurmctld that hangs must not keep the agent from starting.
        if other := self._in_control(replace(self._run, timeout=3)):
            log.info("standing by, while %s is in control", other)
            while self._in_control(self._run):
                meanwhile()
                time.sleep(EVERY)
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while not self._alone:
            time.sleep(EVERY)
            if other := self._in_control(self._run):
                log.info("%s has taken over", other)
                self.relieved.set()
                return
