"""Calls to Compute Engine, made with the script's own client and credentials."""

from __future__ import annotations

import json
import re
import threading
import time
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from googleapiclient.errors import HttpError
from googleapiclient.http import HttpRequest, build_http
from googleapiclient.model import JsonModel

from .compute import CallFailed, Compute, Vm
from .messages import Insert, Json
from .missing import Missing

WAIT_TAKES = 150  # Seconds. Google holds a call that waits for an Operation for up to two minutes.

execute = HttpRequest.execute  # As it is before the hook takes its place.
_launching, _asking = threading.Semaphore(16), threading.Semaphore(256)
_listing, _reading_template = threading.Lock(), threading.Lock()
_listings: dict[str, tuple[float, list[Vm]]] = {}  # By nodeset, with when each began.
_templates: dict[str, Json] = {}


class ScriptCall:
    """One bulkInsert of the script's, as Google's client has it."""

    def __init__(self, original: HttpRequest) -> None:
        self.original = original
        url, _, self.query = str(original.uri).partition("?")
        self.project_url, scope, name, _, _ = url.rsplit("/", 4)
        self.insert = Insert(f"{scope}/{name}", json.loads(original.body))
        self.connect()  # If this client cannot be driven, the agent must not be told of the request.
        self.over = threading.Event()
        self.operation: Json | None = None  # Google's, for the latest launch that was sent for it.
        self.broken = False  # By a bug of ours.

    def connect(self) -> Any:
        """A connection serves one thread."""
        theirs, http = self.original.http, build_http()
        http.timeout = WAIT_TAKES
        return type(theirs)(theirs.credentials, http=http) if hasattr(theirs, "http") else http


class Client(Compute):
    """For one thread."""

    def __init__(self, script_call: ScriptCall, missing: Missing) -> None:
        self._script_call, self._missing, self._http = script_call, missing, script_call.connect()

    def call(self, method: str, path: str, body: Json | None = None, **query: str) -> Json:
        if body is None:
            with _asking:
                return self._execute(method, path, None, query)
        if error := self._missing.error_for(body):
            raise CallFailed(412, error["code"], error["message"])
        with _launching:
            operation = self._script_call.operation = self._execute(method, path, json.dumps(body), query)
            return operation

    def _execute(self, method: str, path: str, body: str | None, query: dict[str, str]) -> Json:
        theirs = self._script_call
        url = f"{theirs.project_url}/{path}?{theirs.query}&{urlencode(query)}"
        headers = {key: value for key, value in theirs.original.headers.items() if key != "content-length"}
        call = HttpRequest(self._http, JsonModel().response, url, method=method, body=body, headers=headers)
        try:
            return dict(execute(call))
        except Exception as error:  # Each of the client's layers has its own.
            raise as_failure(error) from None

    def pause(self, seconds: float) -> bool:
        return not self._script_call.over.wait(seconds)

    def clock(self) -> float:
        return time.monotonic()

    def vms(self, nodeset: str) -> list[Vm]:
        """In a burst, all who ask while one listing runs share the next."""
        asked = time.monotonic()
        with _listing:
            if nodeset not in _listings or _listings[nodeset][0] < asked:
                _listings[nodeset] = time.monotonic(), super().vms(nodeset)
            return _listings[nodeset][1]

    def template(self, link: str) -> Json:
        """A template never changes, so each is read once."""
        with _reading_template:
            if link not in _templates:
                _templates[link] = super().template(link)
            return _templates[link]


def as_failure(error: Exception) -> CallFailed:
    status = int(error.resp.status) if isinstance(error, HttpError) else 0
    if isinstance(error, HttpError):
        with suppress(LookupError, TypeError, ValueError):
            reason = json.loads(error.content)["error"]["errors"][0]["reason"]
            return CallFailed(status, re.sub(r"(?<=[a-z])(?=[A-Z])", "_", reason).upper(), error.reason)
    return CallFailed(status, "SERVICE_UNAVAILABLE", str(error)[:500])
