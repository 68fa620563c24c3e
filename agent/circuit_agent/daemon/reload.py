"""Following the config file. A bad edit changes nothing."""

import logging
import re
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from capacity_circuit.errors import Problem
from circuit_agent.base import paths
from circuit_agent.cloud.sharing import Link
from circuit_agent.config import MAX_SIZE, Config, checked, read
from circuit_agent.daemon.agent import Agent
from circuit_agent.daemon.build import scheduler_for
from circuit_agent.daemon.database import read_database

log = logging.getLogger(__name__)
_NEED_A_RESTART = ("cluster", "scheduler", "state_dir")
KEPT = "the agent keeps its last good config"


@dataclass(frozen=True)
class GoodConfig:
    """So that `status` works while the file is broken. It lacks [notify], since anyone may read the database."""

    NAME: ClassVar[str] = "config 1"

    keys: dict[str, Any] = field(default_factory=dict)
    path: str = ""


def last_good(path: Path) -> Config | None:
    """The file may not even be TOML, so its state_dir is looked for as text."""
    with suppress(OSError, Problem), path.open(encoding="utf-8-sig", errors="replace") as file:
        named = re.search(r"""(?m)^\s*state_dir\s*=\s*["']([^"'\0]+)""", file.read(MAX_SIZE))
        good = read_database(Path(named[1]) if named else paths.STATE_DIR).recall(GoodConfig)
        return checked(good.keys, path) if good.path == str(path.resolve()) else None
    return None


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
        self._export(agent.config)
        with suppress(Problem):
            self._take_note(agent.config, read(path))

    def _stamp(self) -> tuple[int, ...]:
        with suppress(OSError):
            found = self.path.stat()
            return found.st_ino, found.st_ctime_ns, found.st_size
        return ()

    def changed(self) -> bool:
        """Only once it has stopped changing, since an editor may be half way through."""
        before, self._seen = self._seen, self._stamp()
        return before == self._seen != self._loaded

    def reload(self) -> None:
        self._loaded = self._seen = self._stamp()
        try:
            keys = read(self.path)
            config = checked(keys | ({"observe_only": True} if self.dry_run else {}), self.path)
            self._apply(config)
        except Problem as problem:
            self.agent.config_problem = f"{problem}; {KEPT}"
        else:
            self.agent.config_problem = ""
            log.info("reloaded %s", self.path)
            self._take_note(config, keys)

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

        if port != self._port:
            server = ExitStack()
            if port:
                server.enter_context(metrics.serving(self.agent, port))
            self._server.close()
            self._server, self._port = server, port
        self.agent.export = (
            partial(metrics.write_textfile, self.agent, textfile) if textfile else lambda: None
        )

    def _take_note(self, config: Config, keys: dict[str, Any]) -> None:
        for warning in config.warnings():
            log.warning("%s", warning)
        public = {key: value for key, value in keys.items() if key != "notify"}
        self.agent.database.remember(GoodConfig(public, str(self.path.resolve())))
