"""The scripts' listings of VMs. They show the agent a preemption before the VM is deleted or restarted."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import urlencode

from googleapiclient.errors import HttpError
from googleapiclient.http import HttpRequest
from googleapiclient.model import JsonModel

from .client import execute
from .compute import seconds, within_project
from .messages import TEST_INDEX, Json, Listing, ListingReply, Restarting

TEST_LASTS = 300  # Seconds. A test's VM that is older has been left behind.
MOST_PAGES = 20  # Of 500 Operations.


class Listings:
    def __init__(self, ask: Callable[[object], Json], *, in_a_hurry: bool) -> None:
        """A script that has nodes to launch leaves the agent's questions to the next sync."""
        self._ask, self._in_a_hurry = ask, in_a_hurry
        self._listed: list[Json] = []  # The VMs on the pages so far.
        self._listed_at = 0.0  # When the first of those was asked for.
        self._not_to_restart: list[str] = []

    def page_read(self, call: HttpRequest, page: Json, asked_at: float) -> None:
        if not self._listed:
            self._listed_at = asked_at
        _hide_tests(call, page)
        self._listed += [vm for place in page.get("items", {}).values() for vm in place.get("instances", ())]
        if not page.get("nextPageToken"):
            vms, self._listed = self._listed, []
            self._pass_on(call, vms)

    def _pass_on(self, call: HttpRequest, vms: list[Json]) -> None:
        """The agent may want to know why some VMs have ended, which only a zone's Operations say."""
        spot = [vm["name"] for vm in vms if vm.get("scheduling", {}).get("preemptible")]
        zones = {vm["name"]: vm["zone"].rpartition("/")[2] for vm in vms if "zone" in vm}
        listing = Listing({vm["name"]: vm["status"] for vm in vms}, spot, self._listed_at, zones=zones)
        reply = ListingReply(**self._ask(listing))
        self._not_to_restart = reply.not_to_restart
        if reply.questions and not self._in_a_hurry:
            found = [operation for path in reply.questions for operation in _operations(call, path)]
            self._not_to_restart = ListingReply(
                **self._ask(replace(listing, operations=found))
            ).not_to_restart

    def before_batch(self, call: HttpRequest) -> None:
        """The sync restarts a preempted VM where it was. If the agent would choose afresh, it is deleted instead."""
        url, start, query = str(call.uri).partition("/start?")
        node = url.rpartition("/")[2]
        if start and node in self._not_to_restart:
            call.method, call.uri = "DELETE", f"{url}?{query}"
        elif start:
            call.postproc = partial(self._restarting, node, call.postproc)

    def _restarting(self, node: str, read: Callable[..., Json], *response: object) -> Json:
        operation = read(*response)
        with suppress(Exception):  # Whatever it was, the script has to get its Operation.
            self._ask(Restarting(node, within_project(operation["selfLink"])))
        return operation


def _hide_tests(call: HttpRequest, page: Json) -> None:
    """The sync would put such a VM in Slurm's topology. It would also delete one that was left behind, so this does."""
    for place in page.get("items", {}).values():
        for vm in [vm for vm in place.get("instances", ()) if vm["name"].endswith(f"-{TEST_INDEX}")]:
            place["instances"].remove(vm)
            if time.time() - seconds(vm["creationTimestamp"]) > TEST_LASTS:
                _call(call, "DELETE", f"{within_project(vm['zone'])}/instances/{vm['name']}")


def _operations(listing: HttpRequest, path: str) -> Iterator[Json]:
    """The path is of one, or of a list of them."""
    page = _call(listing, "GET", path)
    for _ in range(MOST_PAGES):
        yield from page.get("items", [page])
        if not page.get("nextPageToken"):
            return
        page = _call(listing, "GET", f"{path}&{urlencode({'pageToken': page['nextPageToken']})}")


def _call(listing: HttpRequest, method: str, path: str) -> Json:
    """Nothing, if Google refuses. The next listing brings another try."""
    url = f"{listing.uri.partition('/aggregated/')[0]}/{path}"
    with suppress(HttpError):
        return dict(execute(HttpRequest(listing.http, JsonModel().response, url, method=method)))
    return {}
