"""Following Cluster Toolkit's nodesets as they are added and resized."""

import multiprocessing
import time
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import ClassVar

from capacity_circuit.errors import Problem
from capacity_circuit.model import Nodeset
from circuit_agent.base.instance_templates import Json, read_templates
from circuit_agent.base.notes import Notes
from circuit_agent.config import Config
from circuit_agent.platforms.toolkit.config_yaml import read_blueprint

RETRY = 300


@dataclass(frozen=True)
class Templates:
    NAME: ClassVar[str] = "templates"

    by_link: dict[str, Json] = field(default_factory=dict)  # A template never changes.


class Discovery:
    """The config's own nodesets, and whichever others the Toolkit has just now."""

    def __init__(self, config: Config, notes: Notes) -> None:
        self.config, self.notes = config, notes
        self.problem = ""
        self.changed_at = 0.0  # When the Toolkit last wrote its config.
        self._nodesets: list[Nodeset] | None = None
        self._read: tuple[int, Templates] | None = None
        self._missing: list[str] = []
        self._fetch: Future[dict[str, Json]] | None = None
        self._fetched_at = -inf

    def __call__(self) -> list[Nodeset]:
        own, path = list[Nodeset](self.config.nodesets.values()), self.config.toolkit_config
        if path is None:
            return own
        try:
            self._refresh(path)
            self._fetch_templates()
        except Problem as problem:
            if self._nodesets is None:
                raise
            self.problem = str(problem)  # The Toolkit rewrites the file in place: keep what was known.
        others = [one for one in self._nodesets or () if one.name not in self.config.nodesets]
        return own + [one for one in others if all(one.names.isdisjoint(mine.names) for mine in own)]

    def _refresh(self, path: Path) -> None:
        written = path.stat().st_mtime_ns if path.exists() else 0
        known = self.notes.recall(Templates)
        if (written, known) != self._read:
            blueprint = read_blueprint(path)
            self._nodesets = blueprint.describe(known.by_link)
            self._missing = [link for link in blueprint.templates if link not in known.by_link]
            self.changed_at = written / 1e9
            self._read, self.problem = (written, known), ""

    def _fetch_templates(self) -> None:
        """Only pools need them. Another process fetches them, since the client would triple our memory."""
        if self._fetch is None:
            if self.config.cloud and self._missing and time.monotonic() - self._fetched_at > RETRY:
                pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
                self._fetch, self._fetched_at = pool.submit(read_templates, self._missing), time.monotonic()
                pool.shutdown(wait=False)
        elif self._fetch.done():
            fetch, self._fetch = self._fetch, None
            if error := fetch.exception():
                raise Problem(str(error))
            known = self.notes.recall(Templates)
            self.notes.remember(Templates(known.by_link | fetch.result()))
            self._fetched_at, self._missing = -inf, []


def discover(config: Config, notes: Notes) -> list[Nodeset]:
    """Once, for a command. It fetches no template."""
    return Discovery(config.model_copy(update={"cloud": None}), notes)()
