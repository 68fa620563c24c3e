"""Compute Engine's API. Its client takes seconds to import, so import this module only to use it."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import google.auth
from google.api_core.exceptions import ClientError, GoogleAPIError
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError

from capacity_circuit.classify import Diagnosis, classify
from capacity_circuit.entries import read_event
from capacity_circuit.events import Event
from capacity_circuit.model import Cause

_SCOPE = "https://www.googleapis.com/auth/compute"
DEADLINE = 5
BOUNDED: dict[str, Any] = {"timeout": DEADLINE, "retry": None}  # The client's own retries last ten minutes.
# What a call can raise: the API's errors, missing credentials, and the network's (requests' are OSErrors).
API_ERRORS = (GoogleAPIError, GoogleAuthError, OSError)


def endpoint() -> dict[str, Any]:
    """Client arguments. As with Google's emulators, a variable can name a stand-in that needs no login."""
    if url := os.environ.get("CAPACITY_CIRCUIT_GOOGLE_ENDPOINT"):
        return {"credentials": AnonymousCredentials(), "client_options": {"api_endpoint": url}}
    return {}


def client(name: str) -> Any:
    from google.cloud import compute_v1

    return getattr(compute_v1, f"{name}Client")(**endpoint())


def rest(project: str) -> Callable[..., dict[str, Any]]:
    """For a request of the Toolkit's. It is in the beta API, which the typed client does not have."""
    from google.auth.transport.requests import AuthorizedSession

    stand_in = endpoint()
    url = stand_in["client_options"]["api_endpoint"] if stand_in else "https://compute.googleapis.com"
    session = AuthorizedSession(stand_in.get("credentials") or google.auth.default([_SCOPE])[0])

    def call(method: str, path: str, body: object = None) -> dict[str, Any]:
        return dict(
            session.request(
                method, f"{url}/compute/beta/projects/{project}/{path}", json=body, timeout=150
            ).json()
        )

    return call


def own_account() -> str:
    """The service account that this machine acts as, if it has one."""
    from google.auth.transport.requests import Request

    credentials = endpoint().get("credentials") or google.auth.default([_SCOPE])[0]
    if getattr(credentials, "service_account_email", "") == "default":  # A VM's, until it has been asked.
        credentials.refresh(Request())
    return str(getattr(credentials, "service_account_email", ""))


def as_json(message: Any) -> dict[str, Any]:
    """A client's message as the REST API spells it."""
    options = {"preserving_proto_field_name": False, "use_integers_for_enums": False}
    return dict(type(message).to_dict(message, **options))


def pages(method: Callable[..., Any], request: dict[str, Any], **options: Any) -> Iterator[dict[str, Any]]:
    """The client's own pager asks for the later pages with no deadline."""
    token: dict[str, str] | None = {}
    while token is not None:
        page = as_json(next(iter(method(request=request | token, **BOUNDED | options).pages)))
        yield page
        token = {"page_token": page["nextPageToken"]} if page.get("nextPageToken") else None


def is_permanent(error: Exception) -> bool:
    """Whether asking again would get the same answer. Compute Engine answers 403 to a rate limit too."""
    refused = isinstance(error, ClientError) and error.code not in (408, 429)
    return isinstance(error, ValueError) or (refused and classify(str(error)).cause is not Cause.TRANSIENT)


class Operations:
    def __init__(self) -> None:
        self.zonal, self.regional = client("ZoneOperations"), client("RegionOperations")

    def look_up(self, event: Event) -> Diagnosis:
        """What the event's Operation says, which is more than its audit entry does."""
        call = {"project": event.project, "operation": event.operation, **BOUNDED}
        api = self.zonal if event.zone else self.regional
        place = {"zone": event.zone} if event.zone else {"region": event.region}
        return read_event(as_json(api.get(**place, **call))).diagnosis
