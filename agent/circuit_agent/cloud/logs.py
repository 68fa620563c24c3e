"""Reading Cloud Logging."""

import time
from collections.abc import Iterator
from typing import Any

import google.auth
from google.api_core.exceptions import from_http_response
from google.api_core.retry import Retry, if_transient_error
from google.auth.transport.requests import AuthorizedSession
from google.cloud.logging import Client
from requests import Response

from capacity_circuit.compute import API_ERRORS, endpoint
from capacity_circuit.entries import Json
from capacity_circuit.errors import Problem

GAP = 1.2  # The project has 60 calls a minute, and we are not its only reader.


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


def entries(project: str, query: str) -> Iterator[Json]:
    try:
        options = endpoint() or {"credentials": google.auth.default(Client.SCOPE)[0]}
        client = Client(
            project=project, _http=_PacedSession(options["credentials"]), _use_grpc=False, **options
        )
        for entry in client.list_entries(filter_=query, page_size=1000):
            yield entry.to_api_repr()
    except API_ERRORS as error:
        raise Problem(f"cannot read the logs of {project}: {error}") from None
