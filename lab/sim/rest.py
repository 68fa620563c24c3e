"""The simulated Compute Engine, as the hook's calls see it."""

from collections.abc import Callable, Mapping
from threading import Semaphore
from typing import Any

from greenlet import getcurrent

from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.compute import CallFailed, Compute
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import Json
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.pace import KINDS, Pace
from lab.shapes import stamp
from lab.sim.compute import Launch
from lab.sim.toolkit import Toolkit

WRONG_ANSWERS = (
    "INTERNAL_ERROR: Please try again",
    "VM_MIN_COUNT_NOT_REACHED: Too few",
    "SOMETHING_NEW: Unheard of",
)


class Rest(Compute):
    """For one errand, which runs in a greenlet where the real one has a thread."""

    def __init__(
        self,
        toolkit: Toolkit,
        sent: dict[str, Launch],
        resume: Callable[[], None],
        on_launch: Callable[[Launch], None],
    ) -> None:
        """`sent` has every script's launches, by requestId. `resume` lets the errand go on."""
        super().__init__({kind: Pace() for kind in KINDS}, Semaphore())
        self.toolkit, self.compute, self.fate = toolkit, toolkit.compute, toolkit.fate
        self.sent, self.resume, self.on_launch = sent, resume, on_launch

    def clock(self) -> float:
        return self.fate.now

    def pause(self, seconds: float) -> None:
        if seconds:
            self.fate.after(seconds, self.resume)
            _suspend()

    def send(self, method: str, path: str, body: Json | None, query: Mapping[str, str]) -> Json:
        if body is not None:
            return self._insert(path, body, query["requestId"])
        if path.endswith("/wait"):
            return self._wait(self.sent[path.split("/")[1]])
        if path == "aggregated/instances":
            return {"items": {"zones": {"instances": self._vms()}}}
        if method == "DELETE":
            self.compute.delete(path.rpartition("/")[2])
        return {"properties": {}}  # Of a template. There are no Operations to list.

    def _misbehaves(self, how: str) -> bool:
        return self.toolkit.scenario.wrong_answers and self.fate.chance(0.05, how)

    def _insert(self, path: str, body: Json, request_id: str) -> Json:
        if request_id not in self.sent:
            launch = self.sent[request_id] = self._as_launch(path, body)
            if self._misbehaves("wrong answers"):
                launch.error = self.fate.draw.choice(WRONG_ANSWERS)
            if self._misbehaves("late answers"):
                launch.late_by = self.fate.draw.uniform(20, 100)
            self.on_launch(launch)
            self.compute.launch(launch, self.toolkit.boot)
        if self._misbehaves("answers lost"):
            raise CallFailed(0, "SERVICE_UNAVAILABLE", "Connection reset")
        return {"selfLink": f"projects/p/operations/{request_id}"}

    def _as_launch(self, path: str, body: Json) -> Launch:
        nodes = list(body["perInstanceProperties"]) if "perInstanceProperties" in body else [body["name"]]
        scheduling = body.get("instanceProperties", body).get("scheduling", {})
        # A script may carry a node of one nodeset on its request for another.
        nodeset = self.toolkit.nodesets[nodes[0].split("-")[1]]
        places = [place["zone"] for place in body.get("locationPolicy", {}).get("zones", ())]
        if zones := [place.split("/")[1] for place in ([path] if path.startswith("zones/") else places)]:
            # Google does not say which zone it prefers.
            zones = self.fate.draw.sample(zones, len(zones))
            nodeset = type(nodeset).model_validate(nodeset.model_dump() | {"zones": zones})
        return Launch(
            self.toolkit.scenario,
            nodeset,
            nodes,
            body.get("minCount", len(nodes)),
            dearer=bool(scheduling),
            hooked=True,
            jobs={self.toolkit.slurm.nodes[node].job for node in nodes},
            run_for=scheduling.get("maxRunDuration", {}).get("seconds", 0),
        )

    def _wait(self, launch: Launch) -> Json:
        if launch in self.compute.under_way:
            launch.on_end.append(self.resume)
            _suspend()
        counts = {f"zones/{launch.zone}": {"createdVmCount": len(launch.created)}}
        operation: Json = {
            "status": "DONE",
            "instancesBulkInsertOperationMetadata": {"perLocationStatus": counts},
        }
        if launch.error:
            code, _, message = (
                launch.error.partition(": ") if ": " in launch.error[:30] else ("REFUSED", "", launch.error)
            )
            operation["error"] = {"errors": [{"code": code, "message": message}]}
        return operation

    def _vms(self) -> list[dict[str, Any]]:
        """Their times are by the controller's clock, which in Google's cloud is Google's."""
        skew = self.toolkit.slurm.clock() - self.fate.now
        return [
            {"name": node, "zone": zone, "status": status, "creationTimestamp": stamp(created + skew)}
            for node, zone, status, created, _ in self.compute.listing()
        ]


def _suspend() -> None:
    simulation = getcurrent().parent
    assert simulation is not None
    simulation.switch()
