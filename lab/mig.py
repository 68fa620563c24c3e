"""A stand-in for a managed instance group, behind Compute Engine's REST API."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from math import ceil
from typing import Self

from lab import shapes
from lab.compute import Compute
from lab.htcondor import Pool
from lab.shapes import Json

PROJECT, PAGE, CPUS = "lab-project", 2, 2


class Mig:
    """Like the real one, it keeps trying to create an instance until that is deleted."""

    def __init__(
        self, name: str, zone: str, pool: Pool, compute: Compute, *, regional: bool = True, spot: bool = False
    ) -> None:
        self.name, self.zone, self.pool, self.compute, self.spot = name, zone, pool, compute, spot
        # The last attempt's error, "" before any, and None once created.
        self.instances: dict[str, str | None] = {}
        self.errors: list[Json] = []
        self.deleted: list[str] = []
        self.autoscaled = False  # By a stand-in for Cluster Toolkit's autoscaler.
        self._numbers, self._stopped = count(), threading.Event()
        place = f"regions/{zone[:-2]}" if regional else f"zones/{zone}"
        self.path = f"/projects/{PROJECT}/{place}/instanceGroupManagers/{name}"
        routes: dict[str, Callable[[dict[str, str], Json], Json]] = {
            "": lambda *_: {"name": name, "targetSize": len(self.instances)},
            "/listManagedInstances": lambda query, _: _page("managedInstances", self._listed(), query),
            "/listErrors": lambda query, _: _page("items", self.errors[::-1][:10], query),
            "/resize": lambda query, _: self.resize(int(query["size"])),
            "/deleteInstances": lambda _, body: self.delete(
                [link.rpartition("/")[2] for link in body["instances"]]
            ),
        }
        for suffix, answer in routes.items():
            compute.routes[self.path + suffix] = lambda query, body, answer=answer: (200, answer(query, body))  # type: ignore[misc]

    def __enter__(self) -> Self:
        threading.Thread(target=self._run, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def resize(self, size: int) -> Json:
        self.delete(list(self.instances)[size:])
        while len(self.instances) < size:
            self.instances[f"{self.name}-{next(self._numbers):04x}"] = ""
        return {"name": "operation"}

    def delete(self, vms: list[str]) -> Json:
        for vm in vms:
            self.deleted.append(vm)
            if self.instances.pop(vm, "") is None:
                self.pool.halt(vm)
                self.compute.delete(vm)
        return {"name": "operation"}

    def _link(self, vm: str) -> str:
        return f"https://www.googleapis.com/compute/v1/projects/{PROJECT}/zones/{self.zone}/instances/{vm}"

    def _listed(self) -> list[Json]:
        def shown(error: str | None) -> Json:
            if error is None:
                return {"currentAction": "NONE", "instanceStatus": "RUNNING"}
            errors = [{"code": error}] if error else []
            return {"currentAction": "CREATING", "lastAttempt": {"errors": {"errors": errors}}}

        return [{"instance": self._link(vm), **shown(error)} for vm, error in list(self.instances.items())]

    def _run(self) -> None:
        while not self._stopped.wait(2):
            with suppress(RuntimeError, OSError):  # The pool has gone.
                if self.autoscaled:
                    self._autoscale()
                for vm in [vm for vm, error in list(self.instances.items()) if error is not None]:
                    self._create(vm)

    def _create(self, vm: str) -> None:
        created, errors = self.compute.bulk_insert(PROJECT, self.zone, [vm])
        code, message = (errors[vm]["code"], errors[vm]["message"]) if errors else (None, "")
        if code:
            details = {"action": "CREATING", "instance": self._link(vm)}
            self.errors.append(
                {
                    "error": {"code": code, "message": message},
                    "timestamp": shapes.stamp(time.time()),
                    "instanceActionDetails": details,
                }
            )
        if vm in self.instances:
            self.instances[vm] = code
            if created:
                self.pool.boot(vm, self.name, CPUS, spot=self.spot)

    def _autoscale(self) -> None:
        """It grows the group for the idle jobs pinned to it, and drops what is being created when there are none."""
        wanted = ceil(len(self.pool.ads(f'JobStatus == 1 && RequireId == "{self.name}"')) / CPUS)
        if wanted:
            self.resize(max(len(self.instances), min(2, wanted)))
        else:
            self.delete([vm for vm, error in list(self.instances.items()) if error is not None])


def _page(key: str, items: list[Json], query: dict[str, str]) -> Json:
    start = int(query.get("pageToken") or 0)
    return {
        key: items[start : start + PAGE],
        **({"nextPageToken": str(start + PAGE)} if items[start + PAGE :] else {}),
    }


def config(pool: Pool, settings: str, *migs: Mig) -> str:
    """The agent's config. Each group falls back on the later ones."""
    lines = [
        'cluster = "htc"',
        'scheduler = "htcondor"',
        f'project = "{PROJECT}"',
        f'state_dir = "{pool.dir}/agent-state"',
        settings,
    ]
    for place, mig in enumerate(migs):
        lines += [
            f"[nodesets.{mig.name}]",
            f'zones = ["{mig.zone}"]',
            f'machine_type = "{shapes.MACHINE_TYPE}"',
        ]
        lines += [f"cpus = {CPUS}", "memory = 2000", f"spot = {str(mig.spot).lower()}"]
        lines += [f"fallbacks = {[other.name for other in migs[place + 1 :]]}"]
        lines += [f'region = "{mig.zone[:-2]}"'] if "/regions/" in mig.path else []
    return "\n".join([*lines, ""])
