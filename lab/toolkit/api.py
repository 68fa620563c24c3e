"""As much of Compute Engine's REST API as the Toolkit's scripts call, for one cluster."""

import email
import json
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from itertools import count
from urllib.parse import parse_qsl, urlsplit

from lab import shapes
from lab.compute import Compute, Shape
from lab.http import Request, Response
from lab.layout import Layout
from lab.machines import machine_types, schema_errors
from lab.shapes import Json
from lab.toolkit.config_yaml import link
from lab.toolkit.limits import Limits

_URL = re.compile(r"/compute/\w+/projects/[\w-]+/(global|aggregated|\w+/[\w-]+)/(\w+)/?([\w-]*)")
_LABELS = {"slurm_instance_role": "compute"}
_STARTUP = {"key": "startup-script", "value": "start slurmd"}
_SPOT = {"provisioningModel": "SPOT", "preemptible": True, "instanceTerminationAction": "STOP"}
# Seconds for which a VM is silent before it shows as stopped. slurmctld notes its nodes' replies every two
# seconds, and with ReturnToService=2 a last reply would revive a node that had been set down in between.
_STOPPING = 5
_NO_GROUPS = "Quota 'AFFINITY_GROUPS' exceeded.  Limit: 40.0 in region us-central1."


def template(machine_type: str, *, spot: bool) -> Json:
    disk = {
        "boot": True,
        "type": "PERSISTENT",
        "initializeParams": {"diskType": "pd-standard", "sourceImage": "slurm"},
    }
    return {
        "machineType": machine_type,
        "disks": [disk],
        "labels": _LABELS,
        "metadata": {"items": [_STARTUP]},
        "scheduling": _SPOT if spot else {"provisioningModel": "STANDARD"},
    }


def _offers() -> Json:
    return {"items": {"zones/any": {"machineTypes": machine_types()}}}


class Refusal(Exception):
    def __init__(self, status: int, reason: str, message: str) -> None:
        self.status = status
        self.error = {"code": status, "message": message, "errors": [{"reason": reason, "message": message}]}


class Api:
    def __init__(
        self,
        compute: Compute,
        layout: Layout,
        boot: Callable[[str, float], None],
        halt: Callable[[str], None],
    ) -> None:
        self.compute, self.project, self.boot, self.halt = compute, layout.project, boot, halt
        self._physical_hosts = layout.physical_hosts
        self._templates = {
            f"{layout.name}-compute-{one}": template(layout.machine_type, spot=one in layout.spot)
            for one in layout.sizes
        }
        # The agent asks for these too, from outside the sandbox.
        compute.routes[f"/projects/{self.project}/aggregated/machineTypes"] = _offers()
        compute.routes.setdefault(f"/projects/{self.project}", {"vmDnsSetting": "GLOBAL_DEFAULT"})
        compute.beta = self.answer
        for name, properties in self._templates.items():
            compute.routes[f"/projects/{self.project}/global/instanceTemplates/{name}"] = {
                "properties": properties
            }
        self._instances: dict[tuple[str, str], Json] = {}  # By zone and name.
        self._policies: dict[str, Json] = {}
        self._operations: dict[str, Json] = {}
        self._done: dict[str, Future[None]] = {}
        self._ids = count(1)
        self._by_request_id: dict[str, Json] = {}
        self.honours_nulls = False  # Whether a null in a request removes its template's value.
        self.limits = Limits()
        self.gives_causes = True  # Whether a bulkInsert's own Operation says why it failed.
        self.regional_refusal_takes = 0.0
        self.deleted: list[str] = []
        self.queued: list[Json] = []  # Each flex-start request.
        self._endings: list[Json] = []  # Operations.
        self.reservations: dict[str, Json] = {}
        # How a new placement group is refused, if it is: "at once", or "in its Operation".
        self.refuses_groups = ""
        # A test may put its own here, to answer late or wrongly. It is given the way to the right answer.
        self.fault: Callable[[Request, Callable[[], Response]], Response] = lambda _, answer: answer()

    def answer(self, request: Request) -> Response:
        return self.fault(request, lambda: self._answer(request))

    def _answer(self, request: Request) -> Response:
        if request.url.startswith("/batch"):
            return self._batch(request)
        try:
            return Response(200, json.dumps(self._route(request)))
        except Refusal as refusal:
            return Response(refusal.status, json.dumps({"error": refusal.error}))

    def _batch(self, request: Request) -> Response:
        answers = []
        message = email.message_from_string(f"Content-Type: {request.content_type}\n\n{request.body}")
        for part in list(message.walk())[1:]:
            head, body = re.split(r"\r?\n\r?\n", str(part.get_payload()), maxsplit=1)
            method, url, *_ = head.split()
            response = self.answer(Request(method, url, "", body.strip()))
            answers += [
                "--next",
                "Content-Type: application/http",
                f"Content-ID: <response-{part['Content-ID'].strip('<>')}>",
                "",
                f"HTTP/1.1 {response.status} Answered",
                "Content-Type: application/json",
                "",
                response.body,
            ]
        return Response(200, "\r\n".join([*answers, "--next--"]), "multipart/mixed; boundary=next")

    def _route(self, request: Request) -> Json:
        place, collection, name = found.groups() if (found := _URL.match(request.url)) else ("", "", "")
        body, query = json.loads(request.body or "{}"), dict(parse_qsl(urlsplit(request.url).query))
        if refusal := self.limits.of_request(launch=request.method == "POST" and name == "bulkInsert"):
            raise Refusal(*refusal)
        match request.method, collection:
            case "POST", "instances" if name not in ("", "bulkInsert"):
                return self._restart(place, name)
            case "POST", "instances" if not name:
                return self._queue(place, query.get("sourceInstanceTemplate"), body)
            case "POST", "instances":
                request_id = query.get("requestId", "")
                if not request_id:
                    return self._bulk_insert(place, body)
                if request_id not in self._by_request_id:
                    self._by_request_id[request_id] = self._bulk_insert(place, body)
                return self._by_request_id[request_id]
            case "DELETE", "instances":
                return self._delete(place, name)
            case "GET", "instances":
                return {"items": {"zones/any": {"instances": list(self._instances.values())}}}
            case "POST", "operations":
                self._done[name].result()
                return self._operations[name]
            case "GET", "reservations" if name in self.reservations:
                return self.reservations[name]
            case "GET", "operations" if name:
                return self._operations[name]
            case "GET", "operations":
                return {"items": self._listed_operations(query.get("filter", ""))}
            case _, "resourcePolicies":
                return self._policy(request.method, place, name or body.get("name", ""))
            case "GET", "instanceTemplates":
                return {"name": name, "properties": self._templates[name]}
            case "GET", "machineTypes":
                return next((one for one in machine_types() if one["name"] == name), _offers())
        raise Refusal(404, "notFound", f"The lab has no {request.method} {request.url}")

    def _listed_operations(self, wanted: str) -> list[Json]:
        if refusal := self.limits.of_list(wanted):
            raise Refusal(*refusal)
        if 'operationType eq "insert"' not in wanted:
            return self._endings
        return [one for one in list(self._operations.values()) if one["operationType"] == "insert"]

    def _operation(self, sort: str, place: str, work: Callable[[Json], Json] | None = None) -> Json:
        """`work` runs in the background, and returns the rest of the finished operation."""
        name, now = f"operation-{next(self._ids)}", shapes.stamp(time.time())
        operation = self._operations[name] = {
            "name": name,
            "operationType": sort,
            "operationGroupId": name,
            "status": "RUNNING" if work else "DONE",
            "user": f"controller@{self.project}.iam.gserviceaccount.com",
            "selfLink": link(self.project, f"{place}/operations/{name}"),
            "region" if place.startswith("regions/") else "zone": link(self.project, place),
            "startTime": now,
            "endTime": now,
        }
        done = self._done[name] = Future()

        def finish() -> None:
            self._operations[name] = operation | (work(operation) if work else {}) | {"status": "DONE"}
            done.set_result(None)

        if work:
            threading.Thread(target=finish, daemon=True).start()
        else:
            done.set_result(None)
        return operation

    def _bulk_insert(self, place: str, body: Json) -> Json:
        for error in schema_errors(body, {"$ref": "BulkInsertInstanceResource"}):
            raise Refusal(400, "invalid", error)
        nodes = list(body["perInstanceProperties"])
        least, allowed = body.get("minCount", len(nodes)), body.get("locationPolicy", {}).get("zones")
        shape = self._shape(body)
        for group in body["instanceProperties"].get("resourcePolicies") or ():
            if self.refuses_groups and group not in self._policies:
                raise Refusal(
                    404, "notFound", f"The resource 'projects/p/resourcePolicies/{group}' was not found"
                )
        regional = place.startswith("regions/")
        zones = [one["zone"] for one in allowed] if regional else [place]
        # Google does not say how it picks a zone. This takes the first that has room.
        zone = max(
            (one.rpartition("/")[2] for one in zones),
            key=lambda one: min(self.compute.room(one, shape), len(nodes)),
        )
        if refusal := self.compute.refuse_at_once(self.project, zone, nodes, least, shape, regional=regional):
            time.sleep(self.regional_refusal_takes if regional else 0)
            raise Refusal(*refusal)
        return self._operation(
            "bulkInsert", place, lambda bulk: self._create(bulk, zone, nodes, least, shape)
        )

    def _properties(self, template_link: str | None, changes: Json) -> Json:
        """A request's are merged over its template's. Google may ignore a null or an empty list, so this does."""

        def merge(base: Json, changes: Json) -> Json:
            if self.honours_nulls:
                base = {key: value for key, value in base.items() if changes.get(key, value) is not None}
            given = {key: value for key, value in changes.items() if value not in (None, [], {})}
            return base | {
                key: merge(base.get(key, {}), value) if isinstance(value, dict) else value
                for key, value in given.items()
            }

        return merge(self._templates[template_link.rpartition("/")[2]] if template_link else {}, changes)

    def _shape(self, body: Json) -> Shape:
        asked = self._properties(body.get("sourceInstanceTemplate"), body["instanceProperties"])
        scheduling = asked["scheduling"]
        spot = scheduling["provisioningModel"] == "SPOT"
        if not spot and (scheduling.get("preemptible") or scheduling.get("instanceTerminationAction")):
            raise Refusal(400, "invalid", "Invalid value for field 'resource.instanceProperties.scheduling'.")
        machine, disk = asked["machineType"], asked["disks"][0]["initializeParams"]["diskType"]
        if machine.startswith(("c3", "c4", "n4")) and disk == "pd-standard":
            raise Refusal(400, "invalid", f"Invalid value for field 'disks': {machine} cannot use {disk}.")
        boots = _STARTUP in asked.get("metadata", {}).get("items", ())
        return Shape(machine, spot, bool(asked.get("resourcePolicies")), time.time(), boots)

    def _create(self, bulk: Json, zone: str, nodes: list[str], least: int, shape: Shape) -> Json:
        created, errors = self.compute.bulk_insert(self.project, zone, nodes, least, shape)
        too_few = {
            "code": "VM_MIN_COUNT_NOT_REACHED",
            "message": f"Requested minimum count of {least} VMs could not be created.",
        }
        for node in nodes:
            insert = self._operation("insert", f"zones/{zone}")
            insert |= {
                "operationGroupId": bulk["name"],
                "targetLink": link(self.project, f"zones/{zone}/instances/{node}"),
            }
            if node in created:
                self._start(node, zone, shape)
            else:
                wrapped = not created and errors[node]["code"] != shapes.TAKEN
                insert["error"] = {"errors": [*[too_few] * wrapped, errors[node]]}
        counts = {"targetVmCount": len(nodes), "createdVmCount": len(created)}
        outcome = {"instancesBulkInsertOperationMetadata": {"perLocationStatus": {f"zones/{zone}": counts}}}
        causes = (
            list({error["code"]: error for error in errors.values()}.values()) if self.gives_causes else []
        )
        return outcome if created else outcome | {"error": {"errors": [too_few, *causes]}}

    def _start(self, node: str, zone: str, shape: Shape) -> None:
        instance = self._instances[zone, node] = {
            "name": node,
            "zone": link(self.project, f"zones/{zone}"),
            "status": "RUNNING",
            "creationTimestamp": shapes.stamp(time.time()),
            "labels": _LABELS,
            "scheduling": _SPOT if shape.spot else {},
        }
        if shape.placed and self._physical_hosts:
            instance["resourceStatus"] = {"physicalHost": f"/cluster/rack/{node}"}
        if shape.boots and zone not in self.compute.mute_zones:
            made = time.time()
            boot = threading.Timer(
                self.compute.boot_takes, lambda: instance["status"] == "RUNNING" and self.boot(node, made)
            )
            boot.daemon = True
            boot.start()

    def _queue(self, place: str, template_link: str | None, body: Json) -> Json:
        """A flex-start VM is PENDING until the test lets it in, its wait ends, or it is deleted."""
        for error in schema_errors(body, {"$ref": "Instance"}):
            raise Refusal(400, "invalid", error)
        node, zone, compute = body["name"], place.rpartition("/")[2], self.compute
        if (zone, node) in self._instances:
            raise Refusal(409, "alreadyExists", f"The resource '{node}' already exists")
        self.queued.append(body)
        self._start(node, zone, Shape(boots=False))
        instance, end = (
            self._instances[zone, node],
            time.time() + int(body["params"]["requestValidForDuration"]["seconds"]),
        )
        instance["status"] = "PENDING"
        machine = self._properties(template_link, body)["machineType"].rpartition("/")[2]

        def work(_: Json) -> Json:
            while instance["status"] == "PENDING" and time.time() < end:
                if compute.flex_room.acquire(timeout=0.2):
                    compute.vms[node] = zone
                    self._start(node, zone, Shape(machine))
                    return {}
            if instance["status"] == "PENDING":
                del self._instances[zone, node]
            return {"error": {"errors": [shapes.error("bare", zone)]}}

        return self._operation("insert", place, work)

    def statuses(self) -> list[str]:
        return sorted(one["status"] for one in list(self._instances.values()))

    def stop(self, node: str, why: str = "compute.instances.preempted", *, delete: bool = False) -> None:
        """`why` is the type of the Operation that this leaves."""
        zone = self.compute.vms[node]
        self._instances[zone, node]["status"] = "STOPPING"
        self.halt(node)
        time.sleep(_STOPPING)
        self._instances[zone, node]["status"] = "TERMINATED"
        self._note_ending(node, zone, why)
        if delete:
            del self._instances[zone, node]
            self.compute.delete(node)

    def _note_ending(self, node: str, zone: str, why: str) -> None:
        target = link(self.project, f"zones/{zone}/instances/{node}")
        self._endings.append(
            {"operationType": why, "targetLink": target, "insertTime": shapes.stamp(time.time())}
        )

    def _restart(self, place: str, node: str) -> Json:
        if self._instances.get((zone := place.rpartition("/")[2], node), {}).get("status") == "TERMINATED":
            if not self.compute.room(zone, Shape(spot=True)):
                return self._operation(
                    "start", place, lambda _: {"error": {"errors": [shapes.error("stockout", zone)]}}
                )
            self._start(node, zone, Shape(spot=True))
        return self._operation("start", place)

    def _delete(self, place: str, node: str) -> Json:
        zone = place.rpartition("/")[2]
        if not (instance := self._instances.get((zone, node))):
            raise Refusal(404, "notFound", f"The resource '{node}' was not found")
        self.deleted.append(node)
        self._note_ending(node, zone, "delete")
        again, instance["status"] = instance["status"] == "STOPPING", "STOPPING"

        def work(_: Json) -> Json:
            if not again:
                self.halt(node)
            time.sleep(self.compute.deletion_takes)
            if self._instances.get((zone, node)) is instance:
                del self._instances[zone, node]
                self.compute.delete(node, zone)
            return {}

        return self._operation("delete", place, work)

    def _policy(self, method: str, place: str, name: str) -> Json:
        if method == "GET":
            return {"items": list(self._policies.values())}
        if method == "DELETE":
            self._policies.pop(name, None)
        elif name in self._policies:
            raise Refusal(409, "alreadyExists", f"The resource '{name}' already exists")
        elif self.refuses_groups == "at once":
            raise Refusal(403, "quotaExceeded", _NO_GROUPS)
        elif self.refuses_groups:
            error = {"errors": [{"code": "QUOTA_EXCEEDED", "message": _NO_GROUPS}]}
            return self._operation("insert", place, lambda _: {"error": error})
        else:
            self._policies[name] = {
                "name": name,
                "selfLink": link(self.project, f"{place}/resourcePolicies/{name}"),
            }
        return self._operation(method.lower(), place)
