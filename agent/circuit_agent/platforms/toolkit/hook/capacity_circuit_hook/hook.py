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
from .client import Client, ScriptCall, Shared, as_failure, execute
from .compute import within_project
from .conversation import Conversation, Request
from .errand import Errand, Steps
from .lanes import Backlog, Lane
from .listings import Listings
from .messages import Json, Order, Progress, Recap
from .missing import Missing

PATIENCE = 5  # Seconds, for one answer from the agent.
PREFIX = "capacity-circuit-"  # Of the Operations that the script is given.
SENDERS, FOLLOWERS = 16, 48  # Threads: those that send launches, and those that wait for their answers.
MOST_UNSENT = 600
# Seconds between two messages, so that in a burst each carries the news of many launches.
REST_FOR_EACH_REQUEST, LONGEST_REST = 0.00005, 0.1
# Seconds. While the script computes, a thread of ours waits this long after each read or write. Python's own is 0.005.
LONGEST_TURN = 0.0002

_add = BatchHttpRequest.add
log = logging.getLogger()  # The script turns off every other when it starts.


class Hook:
    def __init__(self, path: str, version: str) -> None:
        self.path, self.version = path, version
        say, holders = partial(log.info, "%s"), partial(asking.read_holders, path)
        self._conversation = Conversation(
            uuid.uuid4().hex, self.ask, self._start, time.monotonic, say, holders, time.time()
        )
        self._calls: dict[str, ScriptCall] = {}  # By request.
        self._nodesets: set[str] = set()  # Of the requests that the agent has taken.
        self._sending, self._following, self._unsent = Lane(SENDERS), Lane(FOLLOWERS), Backlog(MOST_UNSENT)
        self._talking, self._keeping, self._wake = threading.Lock(), threading.Lock(), threading.Event()
        self._keeper: threading.Thread | None = None
        self._resuming = any(word.endswith("resume.py") for word in sys.argv)
        self.listings, self._missing = Listings(self.ask, in_a_hurry=self._resuming), Missing()
        self._shared = Shared(path, self._missing)
        self._refusals: dict[str, Json] = {}  # By name, Operations that stand for them.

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
        self._shared.connection(call.original)  # If this client cannot be driven, the agent must not be told.
        request = Request(f"{PREFIX}{uuid.uuid4().hex}", call.insert, call.over.set)
        nodeset = request.nodes[0].rpartition("-")[0]
        # In a burst the agent is asked for many at once, when it has taken the first of their nodeset.
        request.promised = nodeset in self._nodesets and not self._conversation.alone
        if request.promised:
            self._unsent.make_room(request.id)
        self._calls[request.id] = call
        self._conversation.requests[request.id] = request
        if not request.promised:
            with self._talking:
                if request.accepted is None:  # Otherwise another thread has asked for it too.
                    self._conversation.exchange()
            if not request.accepted:
                raise LookupError
            self._nodesets.add(nodeset)
        with self._keeping:
            if self._keeper is None:
                self._keeper = threading.Thread(target=self._keep_in_touch)
                self._keeper.start()
                _leave_slurms_pipe()
                sys.setswitchinterval(LONGEST_TURN)
        if request.promised:
            self._wake.set()
        return self._as_operation(request)

    def _keep_in_touch(self) -> None:
        """The agent takes silence to mean that this process has been killed."""
        conversation = self._conversation
        while True:
            self._wake.wait(conversation.again)
            self._wake.clear()
            with self._keeping:
                if not conversation.goes_on:
                    self._keeper = None
                    return
            with self._talking:
                told = list(conversation.requests.values())
                conversation.exchange()
                self._unsent.done(request.id for request in told if not request.running)
            time.sleep(min(LONGEST_REST, REST_FOR_EACH_REQUEST * len(conversation.requests)))

    def _start(self, request: Request, order: Order) -> None:
        steps = Errand(order, Client(self._calls[request.id], self._shared), self._conversation).run()
        self._sending.add(partial(self._step, steps, order))

    def _follow(self, steps: Steps[None], order: Order) -> None:
        """In a burst, reading the first answers would take the processor from the last launches."""
        self._unsent.give_way(1)
        self._step(steps, order)

    def _step(self, steps: Steps[None], order: Order) -> None:
        conversation = self._conversation
        try:
            if not conversation.still_wants(order):
                steps.close()
            elif wait := next(steps, None):
                lane, step = (
                    (self._following, self._follow) if wait.for_google else (self._sending, self._step)
                )
                lane.add(partial(step, steps, order), wait.seconds)
        except TimeoutError:
            conversation.given_up(order)
        except Exception:
            log.exception("[capacity-circuit] Leaving %s to the Toolkit", ",".join(order.nodes))
            self._calls[order.request].broken = True
            conversation.given_up(order)
        self._unsent.done([order.request])
        if conversation.has_news or not conversation.still_wants(order):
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
            return bool(self.ask(Progress("", Recap([], []))))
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
