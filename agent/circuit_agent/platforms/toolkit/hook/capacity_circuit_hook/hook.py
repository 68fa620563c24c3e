"""The hook's place in Google's client, its threads and its socket.

For each bulkInsert the script is given a pending Operation at once, and the outcome when it waits for that.
"""

from __future__ import annotations

import json
import logging
import os
import re
import stat
import sys
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from googleapiclient.errors import HttpError
from googleapiclient.http import BatchHttpRequest, HttpRequest

from . import asking
from .client import Client, ScriptCall, as_failure, execute
from .compute import within_project
from .conversation import Conversation, Request
from .errand import Errand
from .listings import Listings
from .messages import Json, Order, Progress
from .missing import Missing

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
        self.listings, self._missing = Listings(self.ask), Missing()
        self._refusals: dict[str, Json] = {}  # By name, Operations that stand for them.
        self._resuming = any(word.endswith("resume.py") for word in sys.argv)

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
        if ours and ours[1] in self._refusals:
            return self._refusals[ours[1]]
        send, asked_at = partial(execute, call, *arguments, **options), time.time()
        if self._resuming and method.endswith(".reservations.get"):
            return self._read_reservation(call, send)
        if self._resuming and method.endswith(".resourcePolicies.insert"):
            return self._make_group(call, send)
        result = send()
        with suppress(Exception):  # Whatever it was, the script has to get its answer.
            if method.endswith(".instances.aggregatedList"):
                self.listings.page_read(call, result, asked_at)
            elif method.endswith("Operations.wait"):
                self._missing.operation_seen(result)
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
            outcome = Errand(order, Client(call, self._missing), self._conversation.started).run()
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

    # What the script asks for before it launches

    def _read_reservation(self, call: HttpRequest, send: Callable[[], Any]) -> Any:
        try:
            record = send()
        except HttpError as error:
            if error.resp.status != 404 or not self._agent_chooses():
                raise
            return self._missing.reservation(call.uri, None, time.time())
        with suppress(Exception):  # Whatever it was, the script has to get its record.
            if (usable := self._missing.reservation(call.uri, record, time.time())) and self._agent_chooses():
                return usable
        return record

    def _make_group(self, call: HttpRequest, send: Callable[[], Any]) -> Any:
        """A refusal would crash the script, so it is given as an Operation that has failed."""
        try:
            operation = send()
        except HttpError as error:
            failure = as_failure(error)
            if failure.status == 409 or not failure.final or not self._agent_chooses():
                raise
            name = f"{PREFIX}{uuid.uuid4().hex}"
            operation = self._refusals[name] = {
                "name": name,
                "selfLink": f"{call.uri.partition('/regions/')[0]}/global/operations/{name}",
                "operationType": "insert",
                "status": "DONE",
                "error": {"errors": failure.errors},
            }
        with suppress(Exception):  # Whatever it was, the script has to get its Operation.
            self._missing.group_asked_for(json.loads(call.body)["name"], operation)
        return operation

    def _agent_chooses(self) -> bool:
        """Or will again in a moment. Otherwise the script is left to do as it would."""
        with suppress(OSError, ValueError):
            return bool(self.ask(Progress([])))
        return bool(asking.read_holders(self.path).left_alone_by(time.time()))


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
            hook.listings.before_batch(call)
        return _add(batch, call, *arguments, **options)

    HttpRequest.execute, BatchHttpRequest.add = hooked_execute, hooked_add
