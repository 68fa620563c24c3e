"""Calls to Compute Engine, and when to repeat them. A subclass makes the calls, and does the waiting."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime
from itertools import count
from typing import NamedTuple

from .messages import Json

GOOGLE_PATIENCE = (
    600  # Seconds, for a call that keeps failing. The Toolkit outwaits a rate limit for as long.
)

_RATE_LIMIT = re.compile(r"(?i)rate.?limit|quota exceeded for quota metric")
_SHORTAGE = re.compile(r"(?i)capacity|exhausted|enough resources")


class CallFailed(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        """The status is 0 if there was no answer."""
        self.status, self.errors = status, [{"code": code, "message": message}]
        said = json.dumps(self.errors)
        self.rate_limit = status == 429 or bool(_RATE_LIMIT.search(said))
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
    """Paths are relative to the cluster's project."""

    @abstractmethod
    def call(self, method: str, path: str, body: Json | None = None, **query: str) -> Json:
        """Raises CallFailed."""

    @abstractmethod
    def pause(self, seconds: float) -> bool:
        """Returns whether the answer is still wanted."""

    @abstractmethod
    def clock(self) -> float: ...

    def tries(self) -> Iterator[None]:
        """Raises TimeoutError when Google has had its time, or nobody wants the answer any more."""
        end = self.clock() + GOOGLE_PATIENCE
        for number in count():
            if not self.pause(min(number / 2, 3)) or self.clock() > end:
                raise TimeoutError
            yield

    def insist(self, method: str, path: str, **query: str) -> Json:
        tries = self.tries()
        while True:
            next(tries)
            try:
                return self.call(method, path, None, **query)
            except CallFailed as error:
                if error.final:
                    raise

    def pages(self, path: str, **query: str) -> Iterator[Json]:
        while True:
            page = self.insist("GET", path, **query)
            yield page
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def vms(self, nodeset: str) -> list[Vm]:
        """`nodeset` is what its nodes' names begin with."""
        fields = "items/*/instances(name,zone,status,creationTimestamp),nextPageToken"
        return [
            Vm(vm["name"], vm["zone"].rpartition("/")[2], vm["status"], seconds(vm["creationTimestamp"]))
            for page in self.pages("aggregated/instances", filter=f'name eq "{nodeset}-.*"', fields=fields)
            for place in page.get("items", {}).values()
            for vm in place.get("instances", ())
        ]

    def template(self, link: str) -> Json:
        """Its properties. The Toolkit's templates are in the cluster's own project."""
        return dict(self.insist("GET", within_project(link))["properties"])


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp.replace("Z", "+00:00")).timestamp()


def within_project(link: str) -> str:
    return re.sub(r"^(.*/)?projects/[^/]+/", "", link)
