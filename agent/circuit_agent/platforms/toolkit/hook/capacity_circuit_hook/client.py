"""Calls to Compute Engine, made with the script's own client and credentials."""

from __future__ import annotations

import json
import re
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from googleapiclient.errors import HttpError
from googleapiclient.http import HttpRequest, build_http
from googleapiclient.model import JsonModel

from .compute import FOLLOWED_IN_QUEUE, CallFailed, Compute, Vm
from .messages import Insert, Json
from .missing import Missing
from .pace import KINDS, SharedPace

WAIT_TAKES = 150  # Seconds. Google holds a call that waits for an Operation for up to two minutes.

execute = HttpRequest.execute  # As it is before the hook takes its place.


class ScriptCall:
    """One bulkInsert of the script's, as Google's client has it."""

    def __init__(self, original: HttpRequest) -> None:
        self.original = original
        url, _, self.query = str(original.uri).partition("?")
        self.project_url, scope, name, _, _ = url.rsplit("/", 4)
        self.insert = Insert(f"{scope}/{name}", json.loads(original.body))
        self.over = threading.Event()
        self.operation: Json | None = None  # Google's, for the latest launch that was sent for it.
        self.broken = False  # By a bug of ours.


class Shared:
    """What all the errands of one run of a script have in common."""

    def __init__(self, socket_path: str, missing: Missing) -> None:
        self.missing = missing
        self.paces = {kind: SharedPace(socket_path, kind) for kind in KINDS}
        self.places_in_queue = threading.Semaphore(FOLLOWED_IN_QUEUE)
        self.listing, self.explaining, self.reading_template = (threading.Lock() for _ in range(3))
        self.listings: dict[
            str, tuple[float, Mapping[str, list[Vm]]]
        ] = {}  # By nodeset, with when each began.
        self.insert_errors: dict[str, list[Json]] = {}
        self.templates: dict[str, Json] = {}
        self._of_thread = threading.local()

    def connection(self, original: HttpRequest) -> Any:
        """Each thread has its own, with the script's credentials."""
        if not hasattr(self._of_thread, "http"):
            theirs, http = original.http, build_http()
            http.timeout = WAIT_TAKES
            self._of_thread.http = (
                type(theirs)(theirs.credentials, http=http) if hasattr(theirs, "http") else http
            )
        return self._of_thread.http


class Client(Compute):
    """For one errand."""

    def __init__(self, script_call: ScriptCall, shared: Shared) -> None:
        super().__init__(shared.paces, shared.places_in_queue)
        self._script_call, self._shared = script_call, shared

    def call(self, method: str, path: str, body: Json | None = None, **query: str) -> Json:
        if body is not None and (error := self._shared.missing.error_for(body)):
            raise CallFailed(412, error["code"], error["message"])
        return super().call(method, path, body, **query)

    def send(self, method: str, path: str, body: Json | None, query: Mapping[str, str]) -> Json:
        theirs = self._script_call
        url = f"{theirs.project_url}/{path}?{theirs.query}&{urlencode(query)}"
        headers = {key: value for key, value in theirs.original.headers.items() if key != "content-length"}
        http, text = self._shared.connection(theirs.original), None if body is None else json.dumps(body)
        try:
            answer = dict(
                execute(
                    HttpRequest(http, JsonModel().response, url, method=method, body=text, headers=headers)
                )
            )
        except Exception as error:  # Each of the client's layers has its own.
            raise as_failure(error) from None
        if body is not None:
            theirs.operation = answer
        return answer

    def clock(self) -> float:
        return time.monotonic()

    def vms(self, nodeset: str, since: float) -> Mapping[str, list[Vm]]:
        """In a burst, all who ask while one listing runs share the next."""
        listings = self._shared.listings
        with self._shared.listing:
            if nodeset not in listings or listings[nodeset][0] < since:
                listings[nodeset] = self.clock(), super().vms(nodeset, since)
            return listings[nodeset][1]

    def insert_errors(self, zone: str, bulk: Json) -> Mapping[str, list[Json]]:
        """In a burst, one listing explains many failures."""
        with self._shared.explaining:
            if bulk.get("operationGroupId") not in self._shared.insert_errors:
                self._shared.insert_errors.update(super().insert_errors(zone, bulk))
            return self._shared.insert_errors

    def template(self, link: str) -> Json:
        """A template never changes, so each is read once."""
        with self._shared.reading_template:
            if link not in self._shared.templates:
                self._shared.templates[link] = super().template(link)
            return self._shared.templates[link]


def as_failure(error: Exception) -> CallFailed:
    status = int(error.resp.status) if isinstance(error, HttpError) else 0
    if isinstance(error, HttpError):
        with suppress(LookupError, TypeError, ValueError):
            reason = json.loads(error.content)["error"]["errors"][0]["reason"]
            return CallFailed(status, re.sub(r"(?<=[a-z])(?=[A-Z])", "_", reason).upper(), error.reason)
    return CallFailed(status, "SERVICE_UNAVAILABLE", str(error)[:500])
