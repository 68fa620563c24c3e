"""A storm of entries for one pool, pushed to two function processes on the emulators."""

import base64
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

from capacity_circuit.decision import Decision
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Circuit, Nodeset
from capacity_circuit.report import Report, Row
from capacity_circuit.tracks import failing, outage_start
from lab import shapes
from lab.bench.measure import require, table
from lab.cloud import Deployment, Emulators
from lab.compute import Compute
from lab.wait import until

ENTRIES, SPAN, ZONE = 10_000, 120, "us-central1-a"
OUTSIDE = 2000  # More entries, of VMs that are no cluster's.


def _push(url: str, entry: object) -> int:
    message = {"data": base64.b64encode(json.dumps(entry).encode()).decode()}
    connection = HTTPConnection(url.removeprefix("http://"), timeout=120)
    connection.request("POST", "/", json.dumps({"message": message, "subscription": "entries"}))
    return connection.getresponse().status


def run() -> None:
    with (
        Emulators() as emulators,
        Compute() as compute,
        Deployment(emulators, compute, {"hpc": "lab-project"}) as cloud,
    ):
        sets = [
            Nodeset(
                name=name,
                nodes=f"hpc-{name}-[0-9999]",
                machine_type=compute.machine_type,
                zones=(ZONE,),
                spot=name == "w",
            )
            for name in "aw"
        ]
        cloud.store.register(
            Report(cluster="hpc", time=time.time(), rows=[Row(one, Decision()) for one in sets])
        )
        second, other_url = cloud.function("on_entry")
        urls = [cloud.entries_url, other_url]
        pool_key, error = sets[0].pools[ZONE], shapes.error("stockout", ZONE)
        for url in urls:  # Warm them, with another pool.
            _push(url, compute.finish("lab-project", ZONE, "hpc-w-0", error))
        began, half = time.time() // 1 - SPAN, ENTRIES // 2
        storm = [
            compute.finish("lab-project", ZONE, f"hpc-a-{n}", error, began + SPAN * n / half)
            for n in range(half)
        ] * 2
        storm += [
            compute.finish("lab-project", ZONE, f"gke-pool-{n}-x", error, began + SPAN * n / OUTSIDE)
            for n in range(OUTSIDE)
        ]
        random.Random(1).shuffle(storm)

        def writes() -> int:
            return (cloud.entries.output() + second.output()).count('"event": "write"')

        opened: list[float] = []

        def note_if_open(found: dict[CircuitKey, Circuit]) -> None:
            if pool_key in found and failing(found[pool_key]):
                opened.append(time.time())

        watches = cloud.store.watch("hpc", [pool_key], note_if_open)
        time.sleep(2)
        before, asked, start = writes(), len(compute.requests), time.time()
        with ThreadPoolExecutor(64) as pool:
            answers = list(pool.map(lambda n: _push(urls[n % 2], storm[n]), range(len(storm))))
        took, circuit = time.time() - start, cloud.store.circuits()[pool_key]
        first = until(lambda: opened, "the listener")[0]
        for watch in watches:
            watch.unsubscribe()
        outage = outage_start(circuit), circuit.failure.last
        right = failing(circuit) and outage == (began, began + SPAN - 1)
        require(writes() > before, "the circuit was written, but no write was found in the functions' logs")
        figures = [
            ("Entries acknowledged", f"{answers.count(204):,} of {len(storm):,}, in {took:.0f} s"),
            ("The circuit is right", "yes" if right else "NO"),
            ("Document writes", writes() - before),
            ("Operation look-ups", len(compute.requests) - asked),
            ("From the first entry to a listener seeing it open", f"{first - start:.2f} s"),
        ]
    table(("Storm", "Result"), figures)
