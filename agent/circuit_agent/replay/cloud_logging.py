"""Reading Cloud Logging directly."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import google.auth
from google.api_core.exceptions import from_http_response
from google.api_core.retry import Retry, if_transient_error
from google.auth.transport.requests import AuthorizedSession
from google.cloud.logging import Client
from requests import Response

from capacity_circuit.compute import API_ERRORS, endpoint
from capacity_circuit.entries import LAUNCH_METHODS
from capacity_circuit.errors import Problem
from capacity_circuit.launch_log import LaunchLog
from capacity_circuit.text import iso
from circuit_agent.replay.reader import Found, from_entry

GAP = 1.2  # The project has 60 calls a minute, and we are not its only reader.
_FILTER = (
    'timestamp>="{since}" AND ((log_id("cloudaudit.googleapis.com/activity")'
    ' AND protoPayload.serviceName="compute.googleapis.com" AND protoPayload.methodName=~"{methods}"'
    ' AND (severity>=ERROR OR operation.last=true)) OR (log_id("slurm_resume")'
    ' AND jsonPayload.message=~"(Marking|Resetting) nodes|failed to start|errors from insert|API failures"))'
)


class _PacedSession(AuthorizedSession):
    """The client hides its pages, and a page may be empty, so the calls themselves are spaced."""

    def __init__(self, credentials: object) -> None:
        AuthorizedSession.__init__(self, credentials)
        self._last = -GAP

    def request(self, *args: Any, **options: Any) -> Response:
        def call() -> Response:
            time.sleep(max(0, self._last + GAP - time.monotonic()))
            self._last = time.monotonic()
            response: Response = AuthorizedSession.request(self, *args, **options)
            if response.status_code in (429, 500, 503):
                raise from_http_response(response)
            return response

        return Retry(if_transient_error, timeout=180)(call)()


def from_project(project: str, since: float, warn: Callable[[str], None]) -> Iterator[Found]:
    log = LaunchLog()
    try:
        options = endpoint() or {"credentials": google.auth.default(Client.SCOPE)[0]}
        client = Client(
            project=project, _http=_PacedSession(options["credentials"]), _use_grpc=False, **options
        )
        query = _FILTER.format(since=iso(since), methods=LAUNCH_METHODS)
        for entry in client.list_entries(filter_=query, page_size=1000):
            try:
                yield from from_entry(entry.to_api_repr(), log)
            except ValueError as error:
                warn(f"entry {entry.insert_id!r}: {error}")
        yield from log.finish()
    except API_ERRORS as error:
        raise Problem(f"cannot read the logs of {project}: {error}") from None
