"""Following the config file. A bad edit changes nothing."""

import logging
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from capacity_circuit.errors import Problem
from circuit_agent import last_good
from circuit_agent.cloud.sharing import Link
from circuit_agent.config import Config, checked, read
from circuit_agent.daemon.agent import Agent
from circuit_agent.daemon.build import scheduler_for

log = logging.getLogger(__name__)
_NEED_A_RESTART = ("cluster", "scheduler", "state_dir")


def link_for(config: Config, *, mute: bool) -> Link | None:
    if config.cloud is None:
        return None
    from circuit_agent.cloud.link import CloudLink

    return CloudLink(config.cloud, config.cluster, mute=mute)


class Reloader:
    def __init__(self, agent: Agent, path: Path, *, dry_run: bool) -> None:
        self.agent, self.path, self.dry_run = agent, path, dry_run
        self._server = ExitStack()
        self._port: int | None = None
        self._loaded = self._seen = self._stamp()
        self.reload(starting=True)

    def _stamp(self) -> tuple[int, ...]:
        with suppress(OSError):
            found = self.path.stat()
            return found.st_ino, found.st_ctime_ns, found.st_size
        return ()

    def changed(self) -> bool:
        """Only once it has stopped changing, since an editor may be half way through."""
        before, self._seen = self._seen, self._stamp()
        return before == self._seen != self._loaded

    def reload(self, *, starting: bool = False) -> None:
        """When it starts, the agent has the file's config already, or else the last good one."""
        self._loaded = self._seen = self._stamp()
        try:
            if starting:
                self._export(self.agent.config)
            keys = read(self.path)
            config = checked(keys | ({"observe_only": True} if self.dry_run else {}), self.path)
            if not starting:
                self._apply(config)
                log.info("reloaded %s", self.path)
        except Problem as problem:
            self.agent.config_problem = f"{problem}; {last_good.KEPT}"
        else:
            self.agent.config_problem = ""
            self._accept(config, keys)

    def _apply(self, config: Config) -> None:
        agent, link = self.agent, self.agent.link
        for key in _NEED_A_RESTART:
            if getattr(config, key) != getattr(agent.config, key):
                raise Problem(f"{self.path}: {key} can change only when the agent is restarted")
        try:
            link = link if config.cloud == agent.config.cloud else link_for(config, mute=self.dry_run)
        except ModuleNotFoundError:
            raise Problem(f"{self.path}: [cloud] needs the package's [gcp] extra") from None
        self._export(config)
        if link is not agent.link:
            if agent.link:
                agent.link.stop()
            if link:
                link.start()
        agent.scheduler.close()
        agent.configure(config, scheduler_for(config, agent.database), link)
        agent.scheduler.start(agent.clock())

    def _export(self, config: Config) -> None:
        """The new port is opened before the old one is closed, since that can fail."""
        port, textfile = (config.metrics.port, config.metrics.textfile) if config.metrics else (None, None)
        if self.dry_run or not (config.metrics or self.agent.config.metrics):
            return
        from circuit_agent.daemon import metrics

        self.agent.export = (
            partial(metrics.write_textfile, self.agent, textfile) if textfile else lambda: None
        )
        if port != self._port:
            server = ExitStack()
            if port:
                server.enter_context(metrics.serving(self.agent, port))
            self._server.close()
            self._server, self._port = server, port

    def _accept(self, config: Config, keys: dict[str, Any]) -> None:
        for warning in config.warnings():
            log.warning("%s", warning)
        if not self.dry_run:
            last_good.save(keys, self.path, config.state_dir)
