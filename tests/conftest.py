"""Fixtures for real daemons, and the rule about skipping."""

import os
import time
from contextlib import ExitStack, closing

import pytest
from hypothesis import settings

from circuit_agent.config import load
from circuit_agent.daemon.database import open_database
from circuit_agent.platforms.toolkit.discovery import originals
from lab import tools
from lab.compute import Compute
from lab.layout import Layout
from lab.processes import OFFLINE
from lab.product import Product
from lab.sandbox import Sandbox
from lab.slurm import Cluster
from lab.wait import until

os.environ.update(OFFLINE)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=["too_slow"]
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.helpers")

DAEMONS = ("browser", "slurm", "htcondor", "install", "terraform", "cloud")
# Each worker starts emulators of its own, and a dozen at once starve each other on two cores.
CLOUD_WORKERS = 3


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the groups.
def pytest_collection_modifyitems(items):
    for number, item in enumerate(item for item in items if item.get_closest_marker("cloud")):
        item.add_marker(pytest.mark.xdist_group(f"cloud-{number % CLOUD_WORKERS}"))
    missing = tools.missing()
    for item in items:
        for marker in missing.keys() & {mark.name for mark in item.iter_markers()}:
            item.add_marker(pytest.mark.skip(reason=missing[marker]))
    # The slow ones first, so that the workers finish together.
    items.sort(key=lambda item: not item.get_closest_marker("slow"))
    items.sort(key=lambda item: not any(item.get_closest_marker(name) for name in DAEMONS))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and not tools.missing().keys() & {mark.name for mark in item.iter_markers()}:
        report.outcome, report.longrepr = (
            "failed",
            f"skipped, though its tools are installed: {report.longrepr}",
        )
    return report


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    for marker, how in tools.missing().items():
        if number := sum(marker in report.keywords for report in skipped):
            terminalreporter.write_line(f"{number} {marker} tests were skipped: {how}.", yellow=True)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def promtool(stack):
    """Runs Debian's, in a folder that has these files."""
    box = Sandbox("trixie", (), {}, ())
    stack.callback(box.close)

    def run(*argv, files):
        for name, text in files.items():
            (box.dir / name).write_text(text)
        return box.run("promtool", *argv)

    return run


@pytest.fixture
def compute(stack):
    return stack.enter_context(Compute())


@pytest.fixture
def slurm(stack, compute):
    """Starts a real Slurm with these changes to the default layout."""

    def start(**layout):
        cluster = stack.enter_context(Cluster(Layout(**layout), compute))
        stack.callback(lambda: print("--- slurmctld.log", cluster.log()[-5000:], sep="\n"))
        stack.callback(lambda: print("--- the Toolkit", cluster.toolkit.output()[-3000:], sep="\n"))
        stack.callback(lambda: print("--- resume.log", cluster.toolkit.resume_log()[-4000:], sep="\n"))
        return cluster

    return start


@pytest.fixture
def agent(stack):
    """Starts an agent on a cluster. The product that it returns has the process as `running`."""

    def start(cluster, settings="", *, env=None, user=0, args=(), config=None, name="config", **nodesets):
        product = Product(cluster.box, config or cluster.config(settings, nodesets), env, name)
        product.running = running = stack.enter_context(product.agent(*args, user=user))
        stack.callback(lambda: print("--- agent", running.output()[-5000:], sep="\n"))
        return product

    return start


def read_compute_engine(path, compute):
    """As the agent would have, but here Google's client is imported once for many tests. With `allow`, it does so itself."""
    config = load(path)
    database = open_database(config.state_dir)
    with closing(database.store.db), closing(database.ledger.db), pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAPACITY_CIRCUIT_GOOGLE_ENDPOINT", compute.url)
        originals(config, database)
        database.save(time.time())


@pytest.fixture
def defended(slurm, compute, agent):
    """A cluster with one nodeset and the hook, and its agent. Each alternative is a table's keys."""

    def start(*alternatives, settings="", env=None, hook=True, **layout):
        cluster = slurm(**{"sizes": {"a": 8}, **layout})
        tables = [f"[[nodesets.a.alternatives]]\n{keys}" for keys in alternatives]
        config = cluster.toolkit_config("\n".join([settings, *tables]))
        if hook:
            Product(cluster.box, config).in_process("hook", "install")
        if alternatives and not env:
            read_compute_engine(Product(cluster.box, config).config, compute)
        product = agent(cluster, config=config, env=env or {"CAPACITY_CIRCUIT_GOOGLE_ENDPOINT": compute.url})
        until(lambda: product.status()["agent"]["healthy"], "the first pass", every=1)
        if alternatives or "allow" in settings:
            until(lambda: product.nodeset("a")["pools"], "the template to be read", every=1)
        return cluster, product

    return start


@pytest.fixture(scope="session")
def emulators():
    from lab.cloud import Emulators

    with Emulators() as emulators:
        yield emulators


@pytest.fixture
def deploy(stack, emulators, compute):
    """Serves the functions for these clusters, given with their projects."""
    from lab.cloud import Deployment

    def start(code=None, **clusters):
        cloud = stack.enter_context(Deployment(emulators, compute, clusters or {"hpc": "lab-project"}, code))
        stack.callback(
            lambda: print("--- functions", cloud.entries.output()[-2000:], cloud.reports.output()[-2000:])
        )
        return cloud

    return start
