"""A stand-in for Compute Engine: zones that run out, audit entries, and its REST API on loopback."""

import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import Self
from urllib.parse import parse_qsl, urlsplit

from lab import shapes
from lab.shapes import Json

Route = Callable[[dict[str, str], Json], tuple[int, Json]]  # From the query and the body.


@dataclass(frozen=True)
class Launch:
    time: float  # When it ended.
    zone: str
    nodes: list[str]
    failed: bool


class Compute:
    machine_type = shapes.MACHINE_TYPE

    def __init__(self, delay: float = 1) -> None:
        self.delay = delay  # How long a launch takes to succeed or fail.
        self.mute_zones: set[str] = set()  # Where VMs are created and never answer.
        self.vms: dict[str, str] = {}
        self.launches: list[Launch] = []
        self.sinks: list[Callable[[Json], None]] = []
        self.routes: dict[str, Json | Route] = {}  # By the path after /compute/v1.
        self.requests: list[str] = []
        self._limits: dict[str, tuple[int, str]] = {}
        self._ids = count(1)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def run_out(self, zone: str, sort: str = "stockout", *, room: int = 0) -> None:
        """Launches that would take the zone past `room` VMs fail with one of `shapes.error`'s sorts."""
        self._limits[zone] = room, sort

    def restock(self, zone: str) -> None:
        self._limits.pop(zone, None)

    def failures(self) -> list[Launch]:
        return [launch for launch in self.launches if launch.failed]

    def bulk_insert(self, project: str, zone: str, nodes: list[str], least: int = 1) -> tuple[list[str], str]:
        """The VMs created, and the error for the rest."""
        time.sleep(self.delay)
        limit, sort = self._limits.get(zone, (10**9, ""))
        room = max(0, limit - list(self.vms.values()).count(zone))
        created = nodes[:room] if room >= least else []
        self.vms |= dict.fromkeys(created, zone)
        error = shapes.error(sort, zone) if created != nodes else None
        self.launches.append(Launch(time.time(), zone, nodes, error is not None))
        for node in nodes:
            entry = self.finish(project, zone, node, None if node in created else error)
            for sink in self.sinks:
                sink(entry)
        return created, f"{error['code']}: {error['message']}" if error else ""

    def finish(
        self, project: str, zone: str, node: str, error: Json | None, when: float | None = None
    ) -> Json:
        """Keep one VM's Operation, and return its audit entry."""
        name, when = f"operation-{next(self._ids)}", when or time.time()
        operation = shapes.operation(name, node, when, [error] if error else [], zone=zone, project=project)
        self.routes[f"/projects/{project}/zones/{zone}/operations/{name}"] = operation
        code = f"VM_MIN_COUNT_NOT_REACHED,{error['code']}" if error else ""
        return shapes.audit_entry(node, when, code, zone=zone, project=project, operation=name)

    def delete(self, node: str) -> None:
        self.vms.pop(node, None)

    def _handler(self) -> type[BaseHTTPRequestHandler]:
        compute = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                url = urlsplit(self.path)
                path = url.path.removeprefix("/compute/v1")
                compute.requests.append(f"{self.command} {path}")
                body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
                route = compute.routes.get(path)
                status, answer = route(dict(parse_qsl(url.query)), body) if callable(route) else (200, route)
                if answer is None:
                    status = 404
                    answer = {"error": {"code": 404, "message": f"The resource '{path}' was not found"}}
                data = json.dumps(answer).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            do_POST = do_GET

            def log_message(self, *_: object) -> None:
                pass

        return Handler
