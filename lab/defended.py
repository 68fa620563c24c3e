"""A cluster of one nodeset, with the hook and one more zone, as the demo and benchmarks use it."""

from collections.abc import Iterator
from contextlib import contextmanager

from lab.compute import Compute
from lab.layout import Layout
from lab.product import Product
from lab.slurm import Cluster
from lab.wait import until

HOME, AWAY = "us-central1-a", "us-central1-c"


@contextmanager
def defended(layout: Layout, compute: Compute) -> Iterator[tuple[Cluster, Product]]:
    with Cluster(layout, compute) as cluster:
        config = cluster.toolkit_config(f'[[nodesets.a.alternatives]]\nzones = ["{AWAY}"]')
        product = Product(cluster.box, config, {"CAPACITY_CIRCUIT_GOOGLE_ENDPOINT": compute.url})
        product.ok("hook", "install")
        with product.agent():
            until(lambda: product.nodeset("a")["pools"], "the template to be read", every=1)
            yield cluster, product
