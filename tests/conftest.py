"""Fixtures for real daemons, the order of the tests, and the rule about skipping."""

import fcntl
import gc
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from hypothesis import settings

from circuit_agent.slurm.ledger import machine
from lab import forks, roots, tools
from lab.compute import Compute
from lab.layout import Layout
from lab.processes import OFFLINE, Process
from lab.product import Product
from lab.sandbox import Sandbox
from lab.slurm import Cluster
from lab.wait import until

os.environ.update(OFFLINE)
machine.STRICT = True
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=["too_slow"]
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.helpers")

pytest_plugins = ["tests.scheduling"]

DAEMONS = ("browser", "slurm", "htcondor", "install", "terraform", "cloud")
# Each worker starts emulators of its own, and a dozen at once starve each other on two cores.
CLOUD_WORKERS = 5


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        # Linux shares the processors among sessions, and each daemon has its own. In one session, all the workers
        # together, with every pip that they run, would get no more than one daemon.
        os.setsid()
    elif not roots.obstacle():
        stack = ExitStack()  # One fork server does for every worker.
        stack.enter_context(forks.serving())
        config.add_cleanup(stack.close)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Every worker collects every test, and would spend much of that time looking for garbage."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def turn(item):
    """After the quick tests come the longest, so that the workers finish together.

    The last tests on daemons mostly wait, which leaves the processors free for those that only compute.
    """
    marks = {mark.name for mark in item.iter_markers()}
    if marks.isdisjoint(DAEMONS):
        return 5 if "slow" in marks else 0
    if marks >= {"slow", "install"}:
        return 1
    if marks & {"slow", "cloud"}:
        return 2
    return 3 if marks & {"slurm", "htcondor"} else 4


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the groups.
def pytest_collection_modifyitems(items):
    items.sort(key=turn)
    on_emulators = [item for item in items if item.get_closest_marker("cloud")]
    on_emulators.sort(key=lambda item: not item.get_closest_marker("slurm"))  # Share the long ones evenly.
    for number, item in enumerate(on_emulators):
        item.add_marker(pytest.mark.xdist_group(f"cloud-{number % CLOUD_WORKERS}"))
    missing = tools.missing()
    for item in items:
        for marker in missing.keys() & {mark.name for mark in item.iter_markers()}:
            item.add_marker(pytest.mark.skip(reason=missing[marker]))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CAPACITY_CIRCUIT_LAB_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"every test has to run here: {report.longrepr}"
    elif report.skipped and not tools.missing().keys() & {mark.name for mark in item.iter_markers()}:
        report.outcome, report.longrepr = (
            "failed",
            f"skipped, though its tools are installed: {report.longrepr}",
        )
    return report


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    for marker, how in tools.missing().items():
        if number := sum(marker in report.keywords for report in skipped):
            terminalreporter.write_line(f"{number} {marker} tests could not run: {how}.", yellow=True)


@pytest.fixture(autouse=True)
def no_fork_server_if_cold(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.node.get_closest_marker("cold"):
            patch.delenv(forks.VARIABLE, raising=False)
        yield


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory, worker_id):
    """A folder that is the same for every worker, and that one has at a time."""

    @contextmanager
    def locked(name):
        base = tmp_path_factory.getbasetemp()
        folder = (base if worker_id == "master" else base.parent) / name
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            folder.mkdir(exist_ok=True)
            yield folder

    return locked


@pytest.fixture(scope="session")
def bundle(shared_folder):
    """What `make bundle` builds. One worker makes it for all."""
    with shared_folder("bundle") as folder:
        if not (file := folder / "capacity-circuit.tar.gz").exists():
            subprocess.run([sys.executable, Path(__file__).parents[1] / "deploy/bundle.py", file], check=True)
    return file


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
def slurm(stack, compute, request):
    """Starts a real Slurm with these changes to the default layout. It has the hook, unless the test is `no_hook`."""
    hook = not request.node.get_closest_marker("no_hook")

    def start(**layout):
        cluster = stack.enter_context(Cluster(Layout(hook=hook, **layout), compute))
        stack.callback(lambda: print("--- slurmctld.log", cluster.log()[-5000:], sep="\n"))
        stack.callback(lambda: print("--- the Toolkit", cluster.toolkit.output()[-3000:], sep="\n"))
        stack.callback(lambda: print("--- resume.log", cluster.toolkit.resume_log()[-4000:], sep="\n"))
        return cluster

    return start


@pytest.fixture
def agent(stack):
    """Starts an agent on a cluster. The product that it returns has the process as `running`."""

    def start(cluster, settings="", *, env=None, user=0, args=(), config=None, name="config", **nodesets):
        # As `init` writes it, if that will do. The cloud's tests need each pool to be known from the first report.
        if not config and cluster.layout.hook and not nodesets and "[cloud]" not in settings:
            config = cluster.toolkit_config(settings)
        product = Product(cluster.box, config or cluster.config(settings, nodesets), env, name)
        product.running = running = stack.enter_context(product.agent(*args, user=user))
        stack.callback(lambda: print("--- agent", running.output()[-5000:], sep="\n"))
        return product

    return start


def read_compute_engine(path, compute):
    """For the agent, which would be slower. In a `cold` test it is left to do so itself."""
    argv = [sys.executable, "-m", "lab.first_read", path]
    with Process(argv, {"CAPACITY_CIRCUIT_GOOGLE_ENDPOINT": compute.url}, fork=True) as process:
        assert process.popen.wait(180) == 0, process.output()


@pytest.fixture
def defended(slurm, compute, agent, request):
    """A cluster with one nodeset, and its agent. Each alternative is a table's keys."""

    def start(*alternatives, settings="", env=None, **layout):
        cluster = slurm(**{"sizes": {"a": 8}, **layout})
        tables = [f"[[nodesets.a.alternatives]]\n{keys}" for keys in alternatives]
        config = cluster.toolkit_config("\n".join([settings, *tables]))
        needs_template = alternatives or "allow" in settings
        if request.node.get_closest_marker("cold"):
            Product(cluster.box, config).in_process("hook", "remove")
            Product(cluster.box, config).ok("hook", "install")
        elif needs_template and not env:
            read_compute_engine(Product(cluster.box, config).config, compute)
        product = agent(cluster, config=config, env=env or {"CAPACITY_CIRCUIT_GOOGLE_ENDPOINT": compute.url})
        until(lambda: product.status()["agent"]["healthy"], "the first pass", every=1)
        if needs_template:
            shows_it = (
                "alternatives" if cluster.layout.reservation else "pools"
            )  # Reserved VMs are no pool's.
            until(lambda: product.nodeset("a")[shows_it], "the template to be read", every=1)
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
