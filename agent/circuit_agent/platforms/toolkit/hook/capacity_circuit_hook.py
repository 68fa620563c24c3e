"""capacity-circuit's hook. A copy of this file runs inside Cluster Toolkit's scripts.

It takes each bulkInsert that resume.py makes, asks the agent what to send, sends that with the script's
credentials, and reports Google's answer. The script is given a pending Operation at once, and the outcome
when it waits for that. With no answer from the agent, the request goes out as it is, or the script gets
its real failure.

It also passes on the scripts' listings of VMs, which show a preemption before the VM is deleted or restarted.

It holds no policy, and imports nothing of ours. The agent's side is slurm/launches/dispatch.py.
"""

from __future__ import annotations

import json
import logging
import os
import re
import socket
import stat
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any
from urllib.parse import urlencode

from googleapiclient.errors import HttpError
from googleapiclient.http import BatchHttpRequest, HttpRequest, build_http
from googleapiclient.model import JsonModel

# In seconds.
PATIENCE = 5  # For one answer from the agent.
AGENT_RESTART = 15  # A launch that is under way gives the agent this long to come back.
GOOGLE_PATIENCE = 600  # For a call that keeps failing. The Toolkit outwaits a rate limit for as long.
WAIT_TAKES = 150  # Google holds a call that waits for an Operation for up to two minutes.
RESENDS = 4  # Of a launch whose answer was lost.
PREFIX = "capacity-circuit-"

_RATE_LIMIT = re.compile(r"(?i)rate.?limit|quota exceeded for quota metric")
_SHORTAGE = re.compile(r"(?i)capacity|exhausted|enough resources")
_STOPPED = ("STOPPED", "SUSPENDED", "TERMINATED")
_execute, _add = HttpRequest.execute, BatchHttpRequest.add
_sending, _waiting = threading.Semaphore(16), threading.Semaphore(256)
_listing, _listings = threading.Lock(), dict[str, tuple[float, Any]]()
_reading_template, _templates = threading.Lock(), dict[str, dict[str, Any]]()
log = logging.getLogger()  # The script turns off every other when it starts.


class CallFailed(Exception):
    def __init__(self, error: Exception) -> None:
        self.status = int(error.resp.status) if isinstance(error, HttpError) else 0
        self.errors: list[dict[str, Any]] = [{"code": "SERVICE_UNAVAILABLE", "message": str(error)[:500]}]
        if isinstance(error, HttpError):
            with suppress(LookupError, TypeError, ValueError):
                reason = json.loads(error.content)["error"]["errors"][0]["reason"]
                code = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", reason).upper()
                self.errors = [{"code": code, "message": error.reason}]
        said = json.dumps(self.errors)
        self.rate_limit = self.status == 429 or bool(_RATE_LIMIT.search(said))
        # After any other error, Google may have done what was asked.
        self.refused = 400 <= self.status < 500 or bool(self.status and _SHORTAGE.search(said))


class ScriptRequest:
    """One bulkInsert of the script's, and what has come of it."""

    def __init__(self, original: HttpRequest) -> None:
        self.id, self.original, self.body = f"{PREFIX}{uuid.uuid4().hex}", original, json.loads(original.body)
        url, _, self.query = str(original.uri).partition("?")
        self.project_url, scope, name, _, _ = url.rsplit("/", 4)
        self.place = f"{scope}/{name}"  # Such as zones/us-central1-a.
        self.nodes = list(self.body["perInstanceProperties"])
        self.connect()  # If this client cannot be driven, the agent must not be told of the request.
        self.accepted: bool | None = None
        self.over = threading.Event()
        self.running: set[str] = set()  # Orders.
        self.tried: set[str] = set()  # Nodes.
        self.made: set[str] = set()  # Nodes that got the VM that the script asked for.
        self.errors: dict[str, list[dict[str, Any]]] = {}  # By node, its first failure.
        self.failed = False
        self.operation: dict[str, Any] | None = None  # Google's latest.
        self.broken = False  # By a bug of ours.

    def connect(self) -> Any:
        """A connection serves one thread."""
        theirs, http = self.original.http, build_http()
        http.timeout = WAIT_TAKES
        return type(theirs)(theirs.credentials, http=http) if hasattr(theirs, "http") else http

    def as_operation(self) -> dict[str, Any]:
        """Of VMs made another way the script is told nothing, or it would log them as its own."""
        counts = {"targetVmCount": len(self.nodes), "createdVmCount": len(self.made)}
        places = {f"zones/{self.id}": counts} if self.failed or len(self.made) == len(self.nodes) else {}
        return {
            "name": self.id,
            "selfLink": f"{self.project_url}/global/operations/{self.id}",
            "operationType": "bulkInsert",
            "operationGroupId": self.id,
            "status": "DONE" if self.over.is_set() and not self.broken else "RUNNING",
            "instancesBulkInsertOperationMetadata": {"perLocationStatus": places},
            **dict.fromkeys(["user", "startTime", "endTime"], ""),
        }


class Errand:
    """Carries out one of the agent's orders."""

    def __init__(self, request: ScriptRequest, order: dict[str, Any], started: dict[str, str]) -> None:
        self.request, self.order, self.started = request, order, started
        self.http, self.made, self.unsure = request.connect(), dict[str, str](), False

    def outcome(self) -> dict[str, Any]:
        """`made` has the zone of each node that has a VM. The rest are sure to have none. Those `found` had it already."""
        order, nodes = self.order, self.order["nodes"]
        link = order.get("operation")
        if order.get("look") and not link:
            self.made = self.look(nodes, order.get("doomed", ()))
        nodes, found = [node for node in nodes if node not in self.made], list(self.made)
        if not nodes or "body" not in order:
            return {"made": self.made, "found": found}
        try:
            link = link or self.send(nodes)
            self.started[order["attempt"]] = link
            failure = self.follow(link, nodes)
        except CallFailed as error:
            failure = {"errors": error.errors, "status": error.status}
        if self.unsure:
            self.made.update(self.look(nodes))
        return {"made": self.made, "found": found, **failure}

    def send(self, nodes: list[str]) -> str:
        body, lost = self.order["body"], 0
        if each := body.get("perInstanceProperties"):
            body = {**body, "count": len(nodes), "perInstanceProperties": {one: each[one] for one in nodes}}
        path = self.order.get("path") or f"{self.order['place']}/instances/bulkInsert"
        query = {"requestId": self.order["attempt"], **self.order.get("query", {})}
        if self.order.get("merge"):
            body = self.merged(body, query.pop("sourceInstanceTemplate", ""))
        for _ in self.pauses():
            try:
                with _sending:
                    self.request.operation = self.call("POST", path, body, **query)
                return re.sub(r".*/projects/[^/]+/", "", self.request.operation["selfLink"])
            except CallFailed as error:
                lost += not error.refused
                self.unsure = lost > 0
                if lost > RESENDS or (error.refused and not error.rate_limit):
                    raise
        raise TimeoutError

    def merged(self, body: dict[str, Any], plain_inserts_template: str) -> dict[str, Any]:
        """The same request with all its template's properties, so that Google has no null to honour."""
        if not plain_inserts_template:
            whole = dict(body)
            template = self.template(whole.pop("sourceInstanceTemplate"))
            return {**whole, "instanceProperties": _patched(template, body["instanceProperties"])}
        whole = _patched(self.template(plain_inserts_template), body)
        if tags := whole.pop("resourceManagerTags", None):  # A plain insert has them elsewhere.
            whole["params"]["resourceManagerTags"] = tags
        return whole

    def template(self, link: str) -> dict[str, Any]:
        """The Toolkit's are in the cluster's own project. A template never changes, so each is read once."""
        with _reading_template:
            if link not in _templates:
                _templates[link] = self.insist("GET", re.sub(r".*projects/[^/]+/", "", link))["properties"]
            return _templates[link]

    def follow(self, link: str, nodes: list[str]) -> dict[str, Any]:
        resent, self.unsure, operation = self.unsure, True, {"status": "RUNNING"}
        while operation["status"] != "DONE":
            operation = self.insist("POST", f"{link}/wait")
        return self.read(operation, nodes, resent)

    def read(self, operation: dict[str, Any], nodes: list[str], resent: bool) -> dict[str, Any]:
        places = operation.get("instancesBulkInsertOperationMetadata", {}).get("perLocationStatus", {})
        counts = {
            place.rpartition("/")[2]: one.get("createdVmCount", 0) - one.get("deletedVmCount", 0)
            for place, one in places.items()
        }
        errors = list(operation.get("error", {}).get("errors", ()))
        # An attempt that was picked up from another run may have been sent for other nodes than these.
        if not errors and list(counts.values()) == [len(nodes)] and not self.order.get("look"):
            self.made.update(dict.fromkeys(nodes, next(iter(counts))))
            self.unsure = False
            return {}
        # A bulkInsert's own error is only that too few were made. Each VM's Operation has the cause.
        group = operation.get("operationGroupId")
        for zone in counts:
            with suppress(CallFailed):
                for page in self.pages(f"zones/{zone}/operations", filter=f'operationGroupId = "{group}"'):
                    ours = [one for one in page.get("items", ()) if one.get("operationGroupId") == group]
                    errors += [error for one in ours for error in one.get("error", {}).get("errors", ())]
        by_code = {one.get("code"): one for one in errors}
        taken = "RESOURCE_ALREADY_EXISTS" in by_code
        self.unsure = resent or taken or any(counts.values()) or "error" not in operation
        return {"errors": list(by_code.values())[:10], "status": operation.get("httpErrorStatusCode", 0)}

    def look(self, nodes: list[str], doomed: Any = ()) -> dict[str, str]:
        """The zones of those that have a working VM. Waits for any VM that is coming or going.

        A name is unique only within its zone, so Google would not refuse a second VM with one of these.
        """
        wanted = set(nodes)
        for _ in self.pauses():
            found = [one for one in self.listing(nodes[0].rpartition("-")[0]) if one[0] in wanted]
            if all(status == "RUNNING" and name not in doomed for name, _, status in found):
                return {name: zone for name, zone, _ in found}
            for name, zone, status in found:
                # Slurm wants a new VM for this node, so one that has stopped is left over from its last.
                if status in _STOPPED or (name in doomed and status != "STOPPING"):
                    with suppress(CallFailed):  # The next listing shows whether it has gone.
                        self.call("DELETE", f"zones/{zone}/instances/{name}")
        raise TimeoutError

    def listing(self, nodeset: str) -> list[tuple[str, str, str]]:
        """Each VM's name, zone and status. In a burst, all who ask while one listing runs share the next."""
        asked, fields = time.monotonic(), "items/*/instances(name,zone,status),nextPageToken"
        with _listing:
            began, vms = _listings.get(nodeset, (-1.0, []))
            if began < asked:
                began, pages = (
                    time.monotonic(),
                    self.pages("aggregated/instances", filter=f'name eq "{nodeset}-.*"', fields=fields),
                )
                vms = [
                    vm
                    for page in pages
                    for place in page.get("items", {}).values()
                    for vm in place.get("instances", ())
                ]
                _listings[nodeset] = began, vms
        return [(vm["name"], vm["zone"].rpartition("/")[2], vm["status"]) for vm in vms]

    def pages(self, path: str, **query: str) -> Iterator[dict[str, Any]]:
        while True:
            yield (page := self.insist("GET", path, **query))
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def insist(self, method: str, path: str, **query: str) -> dict[str, Any]:
        for _ in self.pauses():
            try:
                with _waiting:
                    return self.call(method, path, None, **query)
            except CallFailed as error:
                if error.refused and not error.rate_limit:
                    raise
        raise TimeoutError

    def pauses(self) -> Iterator[None]:
        """Ends when Google has had its time, or nobody wants the answer any more."""
        end = time.monotonic() + GOOGLE_PATIENCE
        for number in count():
            if self.request.over.wait(min(number / 2, 3)) or time.monotonic() > end:
                return
            yield

    def call(self, method: str, path: str, body: Any = None, **query: str) -> dict[str, Any]:
        request = self.request
        url = f"{request.project_url}/{path}?{request.query}&{urlencode(query)}"
        headers = {key: value for key, value in request.original.headers.items() if key != "content-length"}
        call = HttpRequest(
            self.http,
            JsonModel().response,
            url,
            method=method,
            body=body and json.dumps(body),
            headers=headers,
        )
        try:
            return dict(_execute(call))
        except Exception as error:  # Each of the client's layers has its own.
            raise CallFailed(error) from None


class Hook:
    def __init__(self, path: str, version: str) -> None:
        self.path, self.version = path, version
        self.requests: dict[str, ScriptRequest] = {}
        self.answers: dict[str, dict[str, Any]] = {}  # By order, those that the agent does not have yet.
        self.started: dict[str, str] = {}  # Likewise by attempt, the links of their Operations.
        self.alone = False  # Once the agent has failed us, the rest of this run is the Toolkit's.
        self._listed: dict[str, str] = {}  # By VM, its status on the pages so far.
        self._listed_at = 0.0  # When the first of those was asked for.
        self._not_to_restart: list[str] = []
        self._heard_at, self._again = 0.0, 1.0
        self._talking, self._wake = threading.RLock(), threading.Event()
        self._keeper: threading.Thread | None = None

    def ask(self, **message: Any) -> dict[str, Any]:
        """Raises OSError or ValueError."""
        with socket.socket(socket.AF_UNIX) as agent:
            agent.settimeout(PATIENCE)
            agent.connect(self.path)
            agent.sendall(json.dumps({"hook": self.version, "time": time.time(), **message}).encode() + b"\n")
            return dict(json.loads(agent.makefile("rb").readline()))

    def execute(self, call: HttpRequest, *arguments: Any, **options: Any) -> Any:
        """In place of the client's."""
        ours = re.search(rf"/({PREFIX}[0-9a-f]{{32}})\b", call.uri)
        if request := ours and self.requests.get(ours[1]):
            return (
                self.failures(request) if str(call.methodId).endswith(".list") else self.wait(request, call)
            )
        if str(call.methodId).endswith("nstances.bulkInsert") and not self.alone:
            with suppress(Exception):  # Whatever it was, the nodes have to be launched.
                return self.take(ScriptRequest(call))
        if not self._listed:
            self._listed_at = time.time()
        result = _execute(call, *arguments, **options)
        if str(call.methodId).endswith(".instances.aggregatedList"):
            with suppress(Exception):  # Whatever it was, the script has to get its listing.
                self.pass_on(call, result)
        return result

    def pass_on(self, call: HttpRequest, page: dict[str, Any]) -> None:
        """The agent may want to know why some VMs have ended, which only a zone's Operations say."""
        places = page.get("items", {}).values()
        self._listed.update(
            {
                vm["name"]: vm["status"] + " spot" * bool(vm.get("scheduling", {}).get("preemptible"))
                for one in places
                for vm in one.get("instances", ())
            }
        )
        if page.get("nextPageToken"):
            return
        listing, self._listed, found = {"vms": self._listed, "listed_at": self._listed_at}, {}, []
        reply = self.ask(**listing)
        self._not_to_restart = reply["not_to_restart"]
        if questions := reply["questions"]:
            for question in questions:
                url = f"{call.uri.partition('/aggregated/')[0]}/{question}"
                with suppress(HttpError):
                    found += _execute(HttpRequest(call.http, JsonModel().response, url)).get("items", ())
            self.ask(**listing, operations=found)

    def before_batch(self, call: HttpRequest) -> None:
        """The sync restarts a preempted VM where it was. If the agent would choose afresh, it is deleted instead."""
        url, start, query = str(call.uri).partition("/start?")
        if start and url.rpartition("/")[2] in self._not_to_restart:
            call.method, call.uri = "DELETE", f"{url}?{query}"

    def take(self, request: ScriptRequest) -> dict[str, Any]:
        self.requests[request.id] = request
        with self._talking:
            if request.accepted is None:  # Otherwise another thread has asked for it too.
                self.exchange()
            if not request.accepted:
                raise LookupError
            if self._keeper is None:
                self._keeper = threading.Thread(target=self.keep_in_touch)
                self._keeper.start()
                _leave_slurms_pipe()
        return request.as_operation()

    def wait(self, request: ScriptRequest, call: HttpRequest) -> Any:
        request.over.wait()
        if not request.broken:
            return request.as_operation()
        request.operation = request.operation or _execute(request.original)
        link = re.sub(r".*/projects/[^/]+/", "", request.operation["selfLink"])
        call.uri = f"{request.project_url}/{link}/wait?{request.query}"
        return _execute(call)

    def failures(self, request: ScriptRequest) -> dict[str, Any]:
        """The script asks for these just before it fails their nodes, which may have moved on by now."""
        errors = request.errors
        if not self.alone:
            with suppress(Exception):  # Whatever it was, Slurm has to be told.
                errors = {
                    node: one["errors"]
                    for one in self.ask(telling=request.id)["tell"]
                    for node in one["nodes"]
                }
        insert = {"name": request.id, "operationGroupId": request.id}
        return {
            "items": [
                {**insert, "targetLink": f"{request.project_url}/instances/{node}", "error": {"errors": its}}
                for node, its in errors.items()
            ]
        }

    def keep_in_touch(self) -> None:
        """The agent takes silence to mean that this process has been killed."""
        while True:
            self._wake.wait(self._again)
            self._wake.clear()
            with self._talking:
                if all(one.over.is_set() for one in list(self.requests.values())):
                    self._keeper = None
                    return
                self.exchange()

    def exchange(self) -> None:
        live = [one for one in list(self.requests.values()) if not one.over.is_set()]
        answers, started = dict(self.answers), dict(self.started)
        try:
            if self.alone:
                raise ConnectionError
            reply = self.ask(
                new={one.id: {"place": one.place, "body": one.body} for one in live if not one.accepted},
                open=[one.id for one in live],
                running=[order for one in live for order in one.running],
                started=started,
                answers=answers,
            )
            self._heard_at = time.monotonic()
            self.obey(reply, live)
        except Exception:  # Whatever it was, the agent cannot be counted on.
            self.go_alone(live)
        else:
            for attempt in started:
                del self.started[attempt]
            for order, answer in answers.items():
                del self.answers[order]
                self.requests[answer["request"]].running.discard(order)

    def obey(self, reply: dict[str, Any], live: list[ScriptRequest]) -> None:
        self._again = float(reply["again"])
        for request in live:
            request.accepted = request.id not in reply["declined"]
            if not request.accepted or request.id in reply["finished"]:
                request.failed = reply["finished"].get(request.id, False)
                request.over.set()
        for order in reply["orders"]:
            self.start(self.requests[order["request"]], order)
        for line in reply["log"]:
            log.info("%s", line)

    def go_alone(self, live: list[ScriptRequest]) -> None:
        self._again = 0.5
        self.alone |= time.monotonic() - self._heard_at > AGENT_RESTART or not all(
            one.accepted for one in live
        )
        for request in live:
            busy = request.running - self.answers.keys()
            if not request.accepted:
                request.accepted = False
                request.over.set()
            elif self.alone and not request.tried and not busy:
                order = {"id": request.id, "attempt": str(uuid.uuid4()), "nodes": request.nodes, "own": True}
                self.start(request, {**order, "look": True, "place": request.place, "body": request.body})
            elif not busy and (self.alone or (request.tried and not request.errors)):
                request.failed = bool(request.errors)
                request.over.set()

    def start(self, request: ScriptRequest, order: dict[str, Any]) -> None:
        threading.Thread(target=self.carry_out, args=(request, order), daemon=True).start()
        request.running.add(order["id"])

    def carry_out(self, request: ScriptRequest, order: dict[str, Any]) -> None:
        try:
            outcome = Errand(request, order, self.started).outcome()
        except TimeoutError:  # It is not known what became of it, so Slurm's own timer is left to end it.
            request.over.set()
        except Exception:
            log.exception("[capacity-circuit] Leaving %s to the Toolkit", ",".join(request.nodes))
            request.broken = True
            request.over.set()
        else:
            for node in order["nodes"] if "body" in order else ():
                request.tried.add(node)
                if node in outcome["made"]:
                    request.errors.pop(node, None)
                    request.made.update([node] if order["own"] else [])
                elif outcome["errors"]:
                    request.errors.setdefault(node, outcome["errors"])
            self.answers[order["id"]] = {**order, "request": request.id, "body": None, **outcome}
        self._wake.set()


def _patched(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """JSON Merge Patch, RFC 7396."""
    whole = dict(base)
    for key, value in changes.items():
        if value is None:
            whole.pop(key, None)
        elif isinstance(value, dict) and value:
            whole[key] = _patched(whole.get(key) or {}, value)
        elif value != {}:  # The Toolkit sends that for what it has not set, even for a list.
            whole[key] = value
    return whole


def _leave_slurms_pipe() -> None:
    """slurmctld does not reconfigure or restart while a script holds its pipe, even one in the background.

    A script that is not in a session of its own would be killed for closing it.
    """
    for stream in (1, 2):
        with suppress(OSError):
            if os.getsid(0) == os.getpid() and stat.S_ISFIFO(os.fstat(stream).st_mode):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)


def install(path: str, version: str) -> Hook:
    hook = Hook(path, version)

    def execute(call: HttpRequest, *arguments: Any, **options: Any) -> Any:
        return hook.execute(call, *arguments, **options)

    def add(batch: BatchHttpRequest, call: HttpRequest, *arguments: Any, **options: Any) -> Any:
        with suppress(Exception):  # Whatever it was, the call goes out as it is.
            hook.before_batch(call)
        return _add(batch, call, *arguments, **options)

    HttpRequest.execute, BatchHttpRequest.add = execute, add
    return hook
