"""The stand-in's machine types, and Google's own schema of a request."""

import json
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any

from lab.layout import REGION
from lab.shapes import Json

_N2 = (2, 4, 8, 16, 32, 48, 64, 80, 96)
# By family, its sizes, and the GiB for each vCPU of highcpu, standard and highmem.
_FAMILIES = {
    "c2": ((4, 8, 16, 30, 60), (0, 4, 0)),
    "c2d": ((2, 4, 8, 16, 32, 56, 112), (2, 4, 8)),
    "c3": ((4, 8, 22, 44, 88, 176), (2, 4, 8)),
    "c3d": ((4, 8, 16, 30, 60, 90, 180, 360), (2, 4, 8)),
    "c4": ((2, 4, 8, 16, 24, 32, 48, 96, 144, 192, 288), (2, 3.75, 7.75)),
    "c4d": ((2, 4, 8, 16, 32, 48, 64, 96, 192, 384), (1.875, 3.875, 7.875)),
    "c4a": ((1, 2, 4, 8, 16, 32, 48, 64, 72), (2, 4, 8)),
    "e2": ((2, 4, 8, 16), (1, 4, 8)),
    "h3": ((88,), (0, 4, 0)),
    "h4d": ((192,), (0, 3.75, 7.75)),
    "n1": ((2, 4, 8, 16, 32, 64, 96), (0.9, 3.75, 6.5)),
    "n2": (_N2, (1, 4, 8)),
    "n2d": (_N2, (1, 4, 8)),
    "n4d": (_N2, (2, 4, 8)),
    "n4": (_N2[:-1], (2, 4, 8)),
    "t2a": ((1, 2, 4, 8, 16, 32, 48), (0, 4, 0)),
    "t2d": ((1, 2, 4, 8, 16, 32, 48, 60), (0, 4, 0)),
}
_L4S = {4: 1, 8: 1, 12: 1, 16: 1, 24: 2, 32: 1, 48: 4, 96: 8}
# By machine type, its vCPUs, its GiB, and its GPUs' type and number.
MACHINES: dict[str, tuple[int, float, str, int]] = {
    **{
        f"{family}-{sort}-{size}": (size, size * each, "", 0)
        for family, (sizes, memories) in _FAMILIES.items()
        for sort, each in zip(("highcpu", "standard", "highmem"), memories, strict=True)
        for size in sizes
        if each
    },
    **{f"g2-standard-{size}": (size, 4 * size, "nvidia-l4", gpus) for size, gpus in _L4S.items()},
    **{f"a2-highgpu-{n}g": (12 * n, 85 * n, "nvidia-tesla-a100", n) for n in (1, 2, 4, 8)},
    **{f"a2-ultragpu-{n}g": (12 * n, 170 * n, "nvidia-a100-80gb", n) for n in (1, 2, 4, 8)},
    **{f"a3-highgpu-{n}g": (26 * n, 234 * n, "nvidia-h100-80gb", n) for n in (1, 2, 4, 8)},
    "f1-micro": (1, 0.6, "", 0),
}


@cache
def machine_types() -> list[Json]:
    return [
        {"name": name, "guestCpus": cpus, "memoryMb": int(1024 * memory), "zone": f"{REGION}-{letter}"}
        | ({"accelerators": [{"guestAcceleratorType": gpu, "guestAcceleratorCount": gpus}]} if gpu else {})
        for name, (cpus, memory, gpu, gpus) in MACHINES.items()
        for letter in "abcf"
    ]


@cache
def _schemas() -> Json:
    document = import_module("googleapiclient.discovery_cache").get_static_doc("compute", "beta")
    return dict(json.loads(document)["schemas"])


def schema_errors(value: Any, schema: Json, path: str = "resource") -> Iterator[str]:
    """Against the discovery document that comes with Google's client."""
    schema = _schemas().get(schema.get("$ref", ""), schema)
    sorts: Json = {
        "object": dict,
        "array": list,
        "boolean": bool,
        "string": (str, int),  # The Toolkit itself gives a job's number as a label's value.
    }
    if value is None or value == {}:  # The Toolkit itself sends {} for a list that it has not set.
        return
    if not isinstance(value, sorts.get(schema["type"], (int, float))) or value not in schema.get(
        "enum", [value]
    ):
        yield f"Invalid value for field '{path}': {value!r}."
    elif isinstance(value, list):
        yield from (error for one in value for error in schema_errors(one, schema["items"], path))
    elif isinstance(value, dict):
        for key, one in value.items():
            its = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
            yield from (
                schema_errors(one, its, f"{path}.{key}")
                if its
                else [f"Invalid value for field '{path}.{key}'."]
            )
