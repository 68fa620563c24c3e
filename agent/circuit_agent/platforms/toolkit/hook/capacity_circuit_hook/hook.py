"""The hook's place in Google's client, its threads and its socket.

For each bulkInsert the script is given a pending Operation at once, and the outcome when it waits for that. The
hook also passes on the scripts' listings of VMs, which show a preemption before the VM is deleted or restarted.
"""

from __future__ import annotations

import logging
import os
import re
import stat
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from googleapiclient.errors import HttpError
from googleapiclient.http import BatchHttpRequest, HttpRequest
from googleapiclient.model import JsonModel

from . import asking
from .client import Client, ScriptCall, execute
from .compute import within_project
from .conversation import Conversation, Request
from .errand import Errand
from .messages import Json, Listing, ListingReply, Order

PATIENCE = 5  # Seconds, for one answer from the agent.
PREFIX = "capacity-circuit-"  # Of the Operations that the script is given.

_add = BatchHttpRequest.add
log = logging.getLogger()  # The script turns off every other when it starts.


class Hook:
    def __init__(self, path: str, version: str) -> None:
        self.path, self.version = path, version
        say, holders = partial(log.info, "%s"), partial(asking.read_holders, path)
        self._conversation = Conversation(self.ask, self._start, time.monotonic, say, holders, time.time())
        self._calls: dict[str, ScriptCall] = {}  # By request.
        self._talking, self._wake = threading.RLock(), threading.Event()
        self._keeper: threading.Thread | None = None
        self._listed: list[Json] = []  # The VMs on the pages so far.
        self._listed_at = 0.0  # When the first of those was asked for.
        self._not_to_restart: list[str] = []

    def ask(self, message: object) -> Json:
        return asking.ask(self.path, self.version, message, PATIENCE)

    def execute(self, call: HttpRequest, *arguments: Any, **options: Any) -> Any:
        """In place of the client's."""
        method, ours = str(call.methodId), re.search(rf"/({PREFIX}[0-9a-f]{{32}})\b", call.uri)
        if request := ours and self._conversation.requests.get(ours[1]):
            return self._failed_inserts(request) if method.endswith(".list") else self._wait(request, call)
        if method.endswith("nstances.bulkInsert"):
            with suppress(Exception):  # Whatever it was, the nodes have to be launched.
                return self._take(ScriptCall(call))
        if not self._listed:
            self._listed_at = time.time()
        result = execute(call, *arguments, **options)
        if method.endswith(".instances.aggregatedList"):
            with suppress(Exception):  # Whatever it was, the script has to get its listing.
                self._pass_on(call, result)
        return result

    # Launches

    def _take(self, call: ScriptCall) -> Json:
        """Raises LookupError if the launch is left to the Toolkit."""
        request = Request(f"{PREFIX}{uuid.uuid4().hex}", call.insert, call.over.set)
        self._calls[request.id] = call
        self._conversation.requests[request.id] = request
        with self._talking:
            if request.accepted is None:  # Otherwise another thread has asked for it too.
                self._conversation.exchange()
            if not request.accepted:
                raise LookupError
            if self._keeper is None:
                self._keeper = threading.Thread(target=self._keep_in_touch)
                self._keeper.start()
                _leave_slurms_pipe()
        return self._as_operation(request)

    def _keep_in_touch(self) -> None:
        """The agent takes silence to mean that this process has been killed."""
        while True:
            self._wake.wait(self._conversation.again)
            self._wake.clear()
            with self._talking:
                if not self._conversation.open:
                    self._keeper = None
                    return
                self._conversation.exchange()

    def _start(self, request: Request, order: Order) -> None:
        threading.Thread(target=self._carry_out, args=(request, order), daemon=True).start()

    def _carry_out(self, request: Request, order: Order) -> None:
        call = self._calls[request.id]
        try:
            outcome = Errand(order, Client(call), self._conversation.started).run()
            self._conversation.carried_out(request, order, outcome)
        except TimeoutError:  # It is not known what became of it, so Slurm's own timer is left to end it.
            request.end(failed=request.failed)
        except Exception:
            log.exception("[capacity-circuit] Leaving %s to the Toolkit", ",".join(request.nodes))
            call.broken = True
            request.end()
        self._wake.set()

    # What the script is told of them

    def _as_operation(self, request: Request) -> Json:
        """Of VMs made another way the script is told nothing, or it would log them as its own."""
        call, places = self._calls[request.id], {}
        if request.failed or len(request.made) == len(request.nodes):
            counts = {"targetVmCount": len(request.nodes), "createdVmCount": len(request.made)}
            places[f"zones/{request.id}"] = counts
        return {
            "name": request.id,
            "selfLink": f"{call.project_url}/global/operations/{request.id}",
            "operationType": "bulkInsert",
            "operationGroupId": request.id,
            "status": "DONE" if request.over and not call.broken else "RUNNING",
            "instancesBulkInsertOperationMetadata": {"perLocationStatus": places},
            **dict.fromkeys(["user", "startTime", "endTime"], ""),
        }

    def _wait(self, request: Request, waiting: HttpRequest) -> Any:
        call = self._calls[request.id]
        call.over.wait()
        if not call.broken:
            return self._as_operation(request)
        operation = call.operation = call.operation or execute(call.original)
        waiting.uri = f"{call.project_url}/{within_project(operation['selfLink'])}/wait?{call.query}"
        return execute(waiting)

    def _failed_inserts(self, request: Request) -> Json:
        url, insert = (
            self._calls[request.id].project_url,
            {"name": request.id, "operationGroupId": request.id},
        )
        return {
            "items": [
                {**insert, "targetLink": f"{url}/instances/{node}", "error": {"errors": errors}}
                for node, errors in self._conversation.failures(request).items()
            ]
        }

    # Listings

    def _pass_on(self, call: HttpRequest, page: Json) -> None:
        """The agent may want to know why some VMs have ended, which only a zone's Operations say."""
        self._listed += [vm for place in page.get("items", {}).values() for vm in place.get("instances", ())]
        if page.get("nextPageToken"):
            return
        vms, self._listed = self._listed, []
        spot = [vm["name"] for vm in vms if vm.get("scheduling", {}).get("preemptible")]
        listing = Listing({vm["name"]: vm["status"] for vm in vms}, spot, self._listed_at)
        reply = ListingReply(**self.ask(listing))
        self._not_to_restart = reply.not_to_restart
        if reply.questions:
            self.ask(replace(listing, operations=_operations(reply.questions, call)))

    def before_batch(self, call: HttpRequest) -> None:
        """The sync restarts a preempted VM where it was. If the agent would choose afresh, it is deleted instead."""
        url, start, query = str(call.uri).partition("/start?")
        if start and url.rpartition("/")[2] in self._not_to_restart:
            call.method, call.uri = "DELETE", f"{url}?{query}"


def _operations(questions: list[str], listing: HttpRequest) -> list[Json]:
    project_url, found = listing.uri.partition("/aggregated/")[0], []
    for question in questions:
        with suppress(HttpError):
            call = HttpRequest(listing.http, JsonModel().response, f"{project_url}/{question}")
            found += execute(call).get("items", ())
    return found


def _leave_slurms_pipe() -> None:
    """slurmctld does not reconfigure or restart while a script holds its pipe, even one in the background.

    A script that is not in a session of its own would be killed for closing it.
    """
    for stream in (1, 2):
        with suppress(OSError):
            if os.getsid(0) == os.getpid() and stat.S_ISFIFO(os.fstat(stream).st_mode):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)


HOOK: Hook | None = None


def install(path: str, version: str) -> None:
    global HOOK
    hook = HOOK = Hook(path, version)

    def hooked_execute(call: HttpRequest, *arguments: Any, **options: Any) -> Any:
        return hook.execute(call, *arguments, **options)

    def hooked_add(batch: BatchHttpRequest, call: HttpRequest, *arguments: Any, **options: Any) -> Any:
        with suppress(Exception):  # Whatever it was, the call goes out as it is.
            hook.before_batch(call)
        return _add(batch, call, *arguments, **options)

    HttpRequest.execute, BatchHttpRequest.add = hooked_execute, hooked_add
