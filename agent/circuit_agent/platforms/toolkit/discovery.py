"""Following Cluster Toolkit's nodesets as they are added and resized."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import ClassVar

from capacity_circuit.errors import Problem
from capacity_circuit.model import Nodeset
from capacity_circuit.report import MAX_NODESETS
from circuit_agent.base.instance_templates import KEPT, read_machine_types, read_templates
from circuit_agent.base.merge import Json
from circuit_agent.base.notes import Notes
from circuit_agent.config import Config, suggest
from circuit_agent.platforms.toolkit.alternatives import resolve
from circuit_agent.platforms.toolkit.config_yaml import Blueprint, read_blueprint

# In seconds.
RETRY = 300
OFFERS_KEPT = 6 * 3600  # Zones start and stop selling a machine type.


@dataclass(frozen=True)
class Templates:
    NAME: ClassVar[str] = "templates"

    by_link: dict[str, Json] = field(default_factory=dict)  # A template never changes.
    machine_types: dict[str, Json] = field(default_factory=dict)

    def __or__(self, other: "Templates") -> "Templates":
        return Templates(self.by_link | other.by_link, self.machine_types | other.machine_types)


def _fetch(project: str, links: list[str], machine_types: list[str]) -> Templates:
    offers = read_machine_types(project, machine_types).items()
    return Templates(read_templates(links), {name: one | {"read_at": time.time()} for name, one in offers})


class Discovery:
    """The config's own nodesets, whichever others the Toolkit has just now, and then their alternatives."""

    def __init__(self, config: Config, notes: Notes, *, fetch: bool = True) -> None:
        self.config, self.notes, self.fetch = config, notes, fetch
        self.problem = ""
        self.changed_at = 0.0  # When the Toolkit last wrote its config.
        self._nodesets: list[Nodeset] | None = None
        self._read: tuple[int, Templates, float] | None = None
        self._missing: tuple[str, list[str], list[str]] | None = None
        self._fetch: Future[Templates] | None = None
        self._fetched_at = -inf

    def __call__(self) -> list[Nodeset]:
        if (path := self.config.toolkit_config) is None:
            return list(self.config.nodesets.values())
        try:
            self._refresh(path)
            if self._fetch_missing():
                self._refresh(path)
        except Problem as problem:
            if self._nodesets is None:
                raise
            self.problem = str(problem)  # The Toolkit rewrites the file in place: keep what was known.
        return self._nodesets or []

    def has_news(self) -> bool:
        return bool(self._fetch and self._fetch.done())

    def _refresh(self, path: Path) -> None:
        written = path.stat().st_mtime_ns if path.exists() else 0
        known = self.notes.recall(Templates)
        state = written, known, time.time() // OFFERS_KEPT
        if state != self._read:
            self._read = None  # If this fails, the same file may yet be put back.
            blueprint = read_blueprint(path)
            self._nodesets = _describe(self.config, blueprint, known)
            self._missing = _missing(self.config, blueprint, known)
            self.changed_at, self._read = written / 1e9, state
            self.problem = "; ".join(unknown_names(self.config, self._nodesets))

    def _fetch_missing(self) -> bool:
        """Returns whether some have come. Another process fetches them, since the client would triple our memory."""
        if self._fetch is None:
            if self.fetch and self._missing and time.monotonic() - self._fetched_at > RETRY:
                from concurrent.futures import ProcessPoolExecutor
                from multiprocessing import get_context

                pool = ProcessPoolExecutor(1, get_context("spawn"))
                self._fetch, self._fetched_at = pool.submit(_fetch, *self._missing), time.monotonic()
                pool.shutdown(wait=False)
        elif self._fetch.done():
            fetch, self._fetch = self._fetch, None
            if error := fetch.exception():
                raise Problem(str(error))
            self.notes.remember(self.notes.recall(Templates) | fetch.result())
            self._fetched_at, self._missing = -inf, None
            return True
        return False


def unknown_names(config: Config, nodesets: Sequence[Nodeset]) -> list[str]:
    """A complaint for each table of the config that matches none of the Toolkit's nodesets."""
    names = [one.name for one in nodesets]
    return [
        f"nodesets.{name}: {config.toolkit_config} has no such nodeset; {suggest(name, names)}"
        for name in config.nodesets
        if name not in names
    ]


def _describe(config: Config, blueprint: Blueprint, known: Templates) -> list[Nodeset]:
    own = config.own_nodesets
    nodesets = list[Nodeset](own.values()) + [
        one
        for one in blueprint.describe(known.by_link)
        if one.name not in own and all(one.names.isdisjoint(mine.names) for mine in own.values())
    ]
    if len(nodesets) > MAX_NODESETS:
        raise Problem(f"{blueprint.path} has {len(nodesets):,} nodesets, and the limit is {MAX_NODESETS:,}")
    return nodesets + [
        alternative
        for one in nodesets
        if one.name in config.nodesets
        for alternative in resolve(
            one,
            config.nodesets[one.name].alternatives,
            known.by_link.get(blueprint.template_of(one.name), {}),
            known.machine_types,
        )
    ]


def _missing(
    config: Config, blueprint: Blueprint, known: Templates
) -> tuple[str, list[str], list[str]] | None:
    """Only pools and alternatives need to know what a VM is."""
    tables = [table for one in config.nodesets.values() for table in one.alternatives]
    # Release 0.1.0 kept less of a template, so those are fetched again.
    have = {link for link, one in known.by_link.items() if one.keys() >= set(KEPT)}
    links = [link for link in blueprint.templates if link not in have] if config.cloud or tables else []
    fresh = {
        name for name, one in known.machine_types.items() if time.time() - one.get("read_at", 0) < OFFERS_KEPT
    }
    names = sorted({one.machine_type for one in tables} - {"", *fresh})
    return (blueprint.project, links, names) if links or names else None


def discover(config: Config, notes: Notes, *, fetch: bool = False) -> list[Nodeset]:
    """Once, for a command. With `fetch`, it waits for what alternatives need to know."""
    if fetch and config.toolkit_config and any(one.alternatives for one in config.nodesets.values()):
        known = notes.recall(Templates)
        if missing := _missing(config, read_blueprint(config.toolkit_config), known):
            with suppress(Problem):  # Each alternative that this leaves unchecked says so.
                notes.remember(known | _fetch(*missing))
    return Discovery(config, notes, fetch=False)()
