"""Calls to Compute Engine, at the cluster's pace. A subclass sends them."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from datetime import datetime
from threading import Semaphore
from typing import NamedTuple

from . import operations, pace
from .messages import Json

FOLLOWED_IN_QUEUE = 24  # Flex-start requests that may each keep a call open. The rest share a listing.

_SHORTAGE = re.compile(r"(?i)capacity|exhausted|enough resources")


class CallFailed(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        """The status is 0 if there was no answer."""
        self.status, self.errors = status, [{"code": code, "message": message}]
        said = json.dumps(self.errors)
        self.rate_limit = status == 429 or operations.is_rate_limit(said)
        # After any other error, Google may have done what was asked.
        self.refused = 400 <= status < 500 or bool(status and _SHORTAGE.search(said))

    @property
    def final(self) -> bool:
        """Whether asking again would not help."""
        return self.refused and not self.rate_limit


class Vm(NamedTuple):
    name: str
    zone: str
    status: str
    created: float


class Compute(ABC):
    """Paths are relative to the cluster's project. Each method tries once, and raises CallFailed."""

    def __init__(self, paces: Mapping[str, pace.Pace], places_in_queue: Semaphore) -> None:
        self.paces, self.places_in_queue = paces, places_in_queue

    @abstractmethod
    def send(self, method: str, path: str, body: Json | None, query: Mapping[str, str]) -> Json: ...

    @abstractmethod
    def clock(self) -> float: ...

    def call(self, method: str, path: str, body: Json | None = None, **query: str) -> Json:
        its_pace, sent = self.paces[_kind(path, body)], self.clock()
        if not its_pace.may_send(sent):
            raise CallFailed(429, "RATE_LIMIT_EXCEEDED", "The project is at one of Google's rate limits.")
        try:
            answer = self.send(method, path, body, query)
        except CallFailed as error:
            if error.rate_limit:
                its_pace.refused(sent, self.clock())
            elif error.status:
                its_pace.accepted(sent)
            raise
        its_pace.accepted(sent)
        return answer

    def pages(self, path: str, **query: str) -> Iterator[Json]:
        while True:
            page = self.call("GET", path, None, **query)
            yield page
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def vms(self, nodeset: str, since: float) -> Mapping[str, list[Vm]]:
        """By name. `nodeset` is what their names begin with. A listing that began at `since` or later will do."""
        fields = "items/*/instances(name,zone,status,creationTimestamp),nextPageToken"
        found: dict[str, list[Vm]] = {}
        for page in self.pages("aggregated/instances", filter=f'name eq "{nodeset}-.*"', fields=fields):
            for vm in (vm for place in page.get("items", {}).values() for vm in place.get("instances", ())):
                zone, created = vm["zone"].rpartition("/")[2], seconds(vm["creationTimestamp"])
                found.setdefault(vm["name"], []).append(Vm(vm["name"], zone, vm["status"], created))
        return found

    def insert_errors(self, zone: str, bulk: Json) -> Mapping[str, list[Json]]:
        """By operationGroupId, the errors of this bulkInsert's VMs, and of later ones'."""
        pages = self.pages(f"zones/{zone}/operations", **operations.inserts_since(bulk))
        return operations.errors_by_group(listed for page in pages for listed in page.get("items", ()))

    def template(self, link: str) -> Json:
        """Its properties. The Toolkit's templates are in the cluster's own project."""
        return dict(self.call("GET", within_project(link))["properties"])


def _kind(path: str, body: Json | None) -> str:
    if body is not None:
        return pace.LAUNCHES
    return pace.LISTS_OF_OPERATIONS if path.endswith("/operations") else pace.OTHER_CALLS


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp.replace("Z", "+00:00")).timestamp()


def within_project(link: str) -> str:
    return re.sub(r"^(.*/)?projects/[^/]+/", "", link)
