"""A stand-in for Compute Engine: zones that run out, audit entries, and its REST API on loopback."""

import json
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Self
from urllib.parse import parse_qsl, urlsplit

from lab import shapes
from lab.http import Request, Response, serving
from lab.shapes import Json

Route = Callable[[dict[str, str], Json], tuple[int, Json]]  # From the query and the body.
_PLENTY = 10**9


@dataclass(frozen=True)
class Shape:
    """What a launch asks for."""

    machine_type: str = shapes.MACHINE_TYPE
    spot: bool = False
    placed: bool = False  # In a placement group.
    asked_at: float = 0
    boots: bool = True  # Whether it has the start-up script that starts slurmd.


ORDINARY = Shape()


@dataclass(frozen=True)
class Launch:
    time: float  # When it ended.
    zone: str
    nodes: list[str]
    error: str  # Its code.
    shape: Shape

    @property
    def failed(self) -> bool:
        return bool(self.error)


class Compute:
    machine_type = shapes.MACHINE_TYPE

    def __init__(self, delay: float = 1) -> None:
        self.delay = delay  # Seconds that a launch takes...
        self.failure_takes: float | None = None  # ...and one that fails, if that differs.
        self.boot_takes, self.deletion_takes = 0.5, 20.0
        self.mute_zones: set[str] = set()  # Where VMs are created and never answer.
        self.flex_room = threading.Semaphore(0)  # Each release lets one queued VM start.
        self.vms: dict[str, str] = {}
        self.under_way: list[str] = []  # Each launch's zone.
        self.doubled: list[str] = []  # Names that were given to a second VM, in another zone.
        self.launches: list[Launch] = []
        self.sinks: list[Callable[[Json], None]] = []
        self.routes: dict[str, Json | Route] = {}  # By the path after /compute/v1.
        self.beta: Callable[[Request], Response] | None = None  # The Toolkit's API, once there is a cluster.
        self.requests: list[str] = []
        self._limits: dict[str, tuple[int, str, Callable[[Shape], bool]]] = {}
        self._ids = count(1)
        self._lock = threading.Lock()
        listener = socket.create_server(("127.0.0.1", 0))
        self._serving = serving(listener, self.answer)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"

    def __enter__(self) -> Self:
        self._serving.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._serving.__exit__(None, None, None)

    def run_out(
        self,
        zone: str,
        sort: str = "stockout",
        *,
        room: int = 0,
        of: Callable[[Shape], bool] = lambda _: True,
    ) -> None:
        """Launches that would take the zone past `room` VMs fail with one of `shapes.error`'s sorts."""
        self._limits[zone] = room, sort, of

    def restock(self, zone: str) -> None:
        self._limits.pop(zone, None)

    def failures(self) -> list[Launch]:
        return [launch for launch in self.launches if launch.failed]

    def room(self, zone: str, shape: Shape) -> int:
        limit = self._limits.get(zone)
        return (
            max(0, limit[0] - list(self.vms.values()).count(zone)) if limit and limit[2](shape) else _PLENTY
        )

    def _error(self, zone: str, shape: Shape) -> Json:
        return shapes.error(
            self._limits[zone][1] if zone in self._limits else "stockout", zone, shape.machine_type
        )

    def refuse_at_once(
        self, project: str, zone: str, nodes: list[str], least: int, shape: Shape, *, regional: bool
    ) -> tuple[int, str, str] | None:
        """A launch over quota, or one that no zone of its region can take, gets an HTTP error and no code."""
        error = self._error(zone, shape)
        if self.room(zone, shape) >= least or not (
            regional or error["code"] in ("QUOTA_EXCEEDED", "INVALID")
        ):
            return None
        self._record(project, zone, nodes, dict.fromkeys(nodes, error), shape)
        if error["code"] == "INVALID":
            return 400, "invalid", error["message"]
        if error["code"] == "QUOTA_EXCEEDED":
            return 403, "quotaExceeded", error["message"]
        return (
            503,
            "insufficientCapacity",
            "Region does not currently have sufficient capacity for the requested resources.",
        )

    def bulk_insert(
        self, project: str, zone: str, nodes: list[str], least: int = 1, shape: Shape = ORDINARY
    ) -> tuple[list[str], dict[str, Json]]:
        """The VMs created, and the error for each of the rest."""
        doomed, error = self.room(zone, shape) < least, self._error(zone, shape)
        self.under_way.append(zone)
        time.sleep(self.failure_takes if doomed and self.failure_takes else self.delay)
        with self._lock:
            self.under_way.remove(zone)
            errors = {node: shapes.error("taken", zone) for node in nodes if self.vms.get(node) == zone}
            fit = [] if doomed else [node for node in nodes if node not in errors][: self.room(zone, shape)]
            created = fit if len(fit) >= least else []
            self.doubled += [node for node in created if node in self.vms]
            self.vms |= dict.fromkeys(created, zone)
        errors = {node: errors.get(node, error) for node in nodes if node not in created}
        self._record(project, zone, nodes, errors, shape)
        return created, errors

    def _record(
        self, project: str, zone: str, nodes: list[str], errors: dict[str, Json], shape: Shape
    ) -> None:
        self.launches.append(
            Launch(time.time(), zone, nodes, min((one["code"] for one in errors.values()), default=""), shape)
        )
        for node in nodes:
            entry = self.finish(project, zone, node, errors.get(node))
            for sink in self.sinks:
                sink(entry)

    def finish(
        self, project: str, zone: str, node: str, error: Json | None, when: float | None = None
    ) -> Json:
        """Keep one VM's Operation, and return its audit entry."""
        name, when = f"operation-{next(self._ids)}", when or time.time()
        operation = shapes.operation(name, node, when, [error] if error else [], zone=zone, project=project)
        self.routes[f"/projects/{project}/zones/{zone}/operations/{name}"] = operation
        code = f"VM_MIN_COUNT_NOT_REACHED,{error['code']}" if error else ""
        return shapes.audit_entry(node, when, code, zone=zone, project=project, operation=name)

    def delete(self, node: str, zone: str = "") -> None:
        if zone in ("", self.vms.get(node)):
            self.vms.pop(node, None)

    def answer(self, request: Request) -> Response:
        if self.beta and request.url.startswith("/compute/beta"):
            return self.beta(request)
        url = urlsplit(request.url)
        path = url.path.removeprefix("/compute/v1")
        self.requests.append(f"{request.method} {path}")
        route, body = self.routes.get(path), json.loads(request.body or "{}")
        status, answer = route(dict(parse_qsl(url.query)), body) if callable(route) else (200, route)
        if answer is None:
            status, answer = 404, {"error": {"code": 404, "message": f"The resource '{path}' was not found"}}
        return Response(status, json.dumps(answer))
