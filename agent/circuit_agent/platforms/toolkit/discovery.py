"""Following Cluster Toolkit's nodesets as they are added and resized."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import ClassVar, NamedTuple

from capacity_circuit.errors import Problem
from capacity_circuit.model import Nodeset, region_of
from capacity_circuit.offering import Offering
from capacity_circuit.report import MAX_NODESETS
from circuit_agent.base.elsewhere import in_another_process
from circuit_agent.base.instance_templates import KEPT, read_templates
from circuit_agent.base.merge import Json
from circuit_agent.base.notes import Notes
from circuit_agent.config import Config, suggest
from circuit_agent.machines.market import Market, read_market
from circuit_agent.machines.prices import names_a_machine
from circuit_agent.platforms.toolkit.alternatives import Original, resolve
from circuit_agent.platforms.toolkit.config_yaml import Blueprint, read_blueprint
from circuit_agent.platforms.toolkit.derive import derive
from circuit_agent.platforms.toolkit.faults import could_queue_but_for_quota

# In seconds.
RETRY = 300
OFFERS_KEPT = 6 * 3600  # Zones start and stop selling a machine type, and quotas are raised.


@dataclass(frozen=True)
class Templates:
    NAME: ClassVar[str] = "templates"

    by_link: dict[str, Json] = field(default_factory=dict)  # A template never changes.


@dataclass(frozen=True)
class MarketNotes:
    NAME: ClassVar[str] = "market 1"

    market: Market = field(default_factory=Market)


class _Missing(NamedTuple):
    project: str
    links: list[str]
    regions: list[str]


def _fetch(missing: _Missing) -> tuple[dict[str, Json], Market | None]:
    templates = read_templates(missing.links)
    return templates, read_market(missing.project, missing.regions, time.time()) if missing.regions else None


def _keep(notes: Notes, templates: dict[str, Json], market: Market | None) -> None:
    notes.remember(Templates(notes.recall(Templates).by_link | templates))
    if market:
        notes.remember(MarketNotes(market))


class Discovery:
    """The config's own nodesets, whichever others the Toolkit has just now, and then their alternatives."""

    def __init__(self, config: Config, notes: Notes, *, fetch: bool = True) -> None:
        self.config, self.notes, self.fetch = config, notes, fetch
        self.problem = ""
        self.changed_at = 0.0  # When the Toolkit last wrote its config.
        self._nodesets: list[Nodeset] | None = None
        self._read: tuple[object, ...] | None = None
        self._missing: _Missing | None = None
        self._fetch: Future[tuple[dict[str, Json], Market | None]] | None = None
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
        known = self.notes.recall(Templates), self.notes.recall(MarketNotes).market
        state = written, known, time.time() - known[1].read_at > OFFERS_KEPT
        if state != self._read:
            self._read = None  # If this fails, the same file may yet be put back.
            blueprint = read_blueprint(path)
            self._nodesets = _describe(self.config, blueprint, *known)
            self._missing = _missing(self.config, blueprint, *known)
            self.changed_at, self._read = written / 1e9, state
            self.problem = "; ".join(
                [
                    *unknown_names(self.config, self._nodesets),
                    *unknown_prices(self.config, self._nodesets, known[1]),
                ]
            )

    def _fetch_missing(self) -> bool:
        """Returns whether some have come."""
        if self._fetch is None:
            if self.fetch and self._missing and time.monotonic() - self._fetched_at > RETRY:
                self._fetch, self._fetched_at = in_another_process(_fetch, self._missing), time.monotonic()
        elif self._fetch.done():
            fetch, self._fetch = self._fetch, None
            if error := fetch.exception():
                raise Problem(str(error))
            _keep(self.notes, *fetch.result())
            self._fetched_at, self._missing = -inf, None
            return True
        return False


def unknown_names(config: Config, nodesets: Sequence[Nodeset]) -> list[str]:
    """A complaint for each table of the config that matches none of the Toolkit's nodesets."""
    names = [one.name for one in nodesets]
    return [
        f"nodesets.{name}: {config.toolkit_config} has no such nodeset, or it is of instance groups or TPUs, "
        f"which are left to the Toolkit; {suggest(name, names)}"
        for name in config.nodesets
        if name not in names
    ]


def unknown_prices(config: Config, nodesets: Sequence[Nodeset], market: Market) -> list[str]:
    """A price under a misspelt name would leave the list price in force. Only Google's list has every size."""
    in_use = {
        name
        for nodeset in nodesets
        for name in (nodeset.machine_type, nodeset.accelerators.partition(":")[0])
    }
    known = sorted({*in_use, *market.machine_types} - {""})
    return [
        f'prices: "{key}" names no machine type; {suggest(key, known)}'
        for key in config.prices
        if key.partition(" ")[0] not in in_use and not names_a_machine(key, market.machine_types.keys())
    ]


def _originals(config: Config, blueprint: Blueprint, known: Templates, market: Market) -> list[Original]:
    own = config.own_nodesets
    nodesets = list[Nodeset](own.values()) + [
        one
        for one in blueprint.describe(known.by_link)
        if one.name not in own and all(one.names.isdisjoint(mine.names) for mine in own.values())
    ]
    if len(nodesets) > MAX_NODESETS:
        raise Problem(f"{blueprint.path} has {len(nodesets):,} nodesets, and the limit is {MAX_NODESETS:,}")
    return [
        Original(one, blueprint.properties(one.name, known.by_link), market, config.prices)
        for one in nodesets
    ]


def alternatives_of(original: Original, config: Config) -> list[Offering]:
    """With those that are ruled out."""
    if (tables := config.listed(original.own.name)) is not None:
        return resolve(original, tables)
    return derive(original, config.alternatives) if config.alternatives.allow else []


def _describe(config: Config, blueprint: Blueprint, known: Templates, market: Market) -> list[Nodeset]:
    """One that cannot work is kept if somebody has to be told: its author, or whoever can raise a quota."""
    found = _originals(config, blueprint, known, market)
    alternatives = [
        alternative
        for original in found
        for alternative in alternatives_of(original, config)
        if not (alternative.derived and alternative.fault)
        or could_queue_but_for_quota(alternative, original.own, market)
    ]
    return [*(original.own for original in found), *alternatives]


def _missing(config: Config, blueprint: Blueprint, known: Templates, market: Market) -> _Missing | None:
    # Earlier releases kept less of a template, so those are fetched again.
    have = {link for link, one in known.by_link.items() if one.keys() >= set(KEPT)}
    links = [link for link in blueprint.templates if link not in have]
    regions = sorted(
        {region_of(zone) for one in _originals(config, blueprint, known, market) for zone in one.own.zones}
    )
    fresh = abs(time.time() - market.read_at) < OFFERS_KEPT and market.zero_quotas.keys() >= set(regions)
    if not config.has_alternatives:  # Only pools and alternatives need to know what a VM is.
        links = [link for link in links if config.cloud or link in blueprint.possible_tpus]
        return _Missing(blueprint.project, links, []) if links else None
    return (
        _Missing(blueprint.project, links, [] if fresh else regions)
        if links or (regions and not fresh)
        else None
    )


def originals(config: Config, notes: Notes) -> list[Original]:
    """For a command. It waits for whatever the agent has not fetched. Raises Problem."""
    if config.toolkit_config is None:
        return []
    blueprint = read_blueprint(config.toolkit_config)
    if missing := _missing(config, blueprint, notes.recall(Templates), notes.recall(MarketNotes).market):
        _keep(notes, *_fetch(missing))
    return _originals(config, blueprint, notes.recall(Templates), notes.recall(MarketNotes).market)


def discover(config: Config, notes: Notes, *, fetch: bool = False) -> list[Nodeset]:
    """Once, for a command."""
    if fetch and config.has_alternatives:
        with suppress(Problem):  # Each alternative that this leaves unchecked says so.
            originals(config, notes)
    return Discovery(config, notes, fetch=False)()
