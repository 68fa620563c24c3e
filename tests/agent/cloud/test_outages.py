"""The cloud going away, and coming back."""

import socket
import threading
from contextlib import suppress
from functools import partial
from itertools import count

import pytest

from capacity_circuit.model import Circuit
from circuit_agent.cloud import link as link_module
from circuit_agent.config import Cloud
from lab import shapes
from lab.layout import WITH_FALLBACK
from lab.wait import until
from tests.helpers import OWN, POOL, ZONE_A, ZONE_B, T, failed, lands

pytestmark = pytest.mark.cloud


class Wire:
    """A relay to one of our emulators, which can be cut."""

    def __init__(self, target, stack):
        self.target, self.cut, self.open = ("127.0.0.1", int(target.split(":")[1])), False, []
        self.server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.address = f"127.0.0.1:{self.server.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while near := self.server.accept()[0]:
                if self.cut:
                    near.close()
                    continue
                far = socket.create_connection(self.target)
                self.open += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError), source:
            while data := source.recv(65536):
                sink.sendall(data)

    def sever(self):
        self.cut = True
        for end in self.open:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


@pytest.mark.slurm
def test_with_the_cloud_cut_off_the_agent_carries_on_and_then_catches_up(
    slurm, compute, agent, deploy, stack
):
    cloud, cluster = deploy(), slurm(partitions=WITH_FALLBACK, sizes={"a": 4, "b": 2, "c": 2})
    wires = {name: Wire(address, stack) for name, address in cloud.emulators.env.items()}
    product = agent(
        cluster, cloud.config("hpc"), env=cloud.env | {name: wire.address for name, wire in wires.items()}
    )
    until(cloud.store.reports, "the registration")
    for wire in wires.values():
        wire.sever()

    compute.run_out(ZONE_A)
    lands(cluster, cluster.submit(), "b")
    product.running.await_output("the cloud is out of reach")
    cloud.publish(compute.finish("lab-project", ZONE_B, "hpc-b-1", shapes.error("quota", ZONE_B)))
    until(lambda: list(cloud.store.circuits()) == ["nodeset hpc b"], "only the sink's evidence to be stored")
    assert product.nodeset("b")["state"] == "closed"

    for wire in wires.values():
        wire.cut = False
    until(lambda: "nodeset hpc a" in cloud.store.circuits(), "the agent's evidence to arrive", 300)
    until(lambda: product.nodeset("b")["cause"] == "quota", "the cloud's evidence to arrive", 300, 2)


def test_a_listener_hears_a_change_and_the_timed_read_covers_for_a_dead_one(deploy, monkeypatch):
    cloud = deploy()
    monkeypatch.setattr(link_module, "REREAD", 10**6)
    link = link_module.CloudLink(Cloud(project=cloud.project, topic="agent-hpc"), "hpc")
    link.follow([POOL])
    link.exchange(listen=True)
    changes = count()

    def heard(key):
        """A listener starts in the background, and may have to be started again, so the change is repeated."""
        link._listen()
        cloud.store.merge(key, Circuit.of(failed(next(changes) / 10)), T)
        return key in link.shared.circuits

    for key in (OWN, POOL):
        until(partial(heard, key), "the listener", every=1)

    for watch in link._watches:
        watch._snapshot_callback = lambda *_: None  # It still says that it is active.
    cloud.store.merge(POOL, Circuit.of(failed(99)), T)
    monkeypatch.setattr(link_module, "REREAD", 0)
    link.exchange(listen=True)
    assert link.shared.circuits[POOL].failure.last == T + 99
    link._stop_listening()
