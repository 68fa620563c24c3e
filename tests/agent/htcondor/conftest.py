import pytest

from lab import mig
from lab.htcondor import Pool
from lab.product import Product
from tests.helpers import ZONE_A, ZONE_B


@pytest.fixture
def start_pool(stack):
    def start(extra="", root_changes=""):
        pool = stack.enter_context(Pool(extra, root_changes))
        stack.callback(lambda: print("--- SchedLog", pool.log()[-1500:], sep="\n"))
        pool.box.script("bin/systemctl", f"cat {pool.dir}/autoscaler 2>/dev/null || echo inactive")
        return pool

    return start


@pytest.fixture
def pool(start_pool):
    return start_pool('MIG_IDS = "first second"')


@pytest.fixture
def groups(stack, pool, compute):
    """A regional group, and the zonal one that it falls back on."""
    compute.delay = 0.2
    made = mig.Mig("first", ZONE_A, pool, compute), mig.Mig("second", ZONE_B, pool, compute, regional=False)
    return [stack.enter_context(one) for one in made]


@pytest.fixture
def configure(pool, groups, compute):
    def make(settings="", env=None, token=True):
        settings = settings.replace("[sizing]", f'[sizing]\ntoken_dir = "{pool.dir}/tokens"')
        if "[sizing]" in settings and token:
            pool.make_token(pool.dir / "tokens", "READ", "ADMINISTRATOR")
        return Product(
            pool.box,
            mig.config(pool, settings, *groups),
            {"CAPACITY_CIRCUIT_GOOGLE_ENDPOINT": compute.url, **(env or {})},
        )

    return make


@pytest.fixture
def run_agent(stack):
    def start(product):
        running = stack.enter_context(product.agent())
        stack.callback(lambda: print("--- agent", running.output()[-4000:], sep="\n"))
        return running

    return start
