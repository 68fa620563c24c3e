"""Moving demand, on a real HTCondor pool."""

import re
import tomllib
from dataclasses import replace

import pytest

from capacity_circuit.errors import Problem
from circuit_agent.config import load
from circuit_agent.daemon.build import build_agent
from circuit_agent.daemon.database import open_database
from circuit_agent.htcondor.client import PoolClient
from circuit_agent.htcondor.failover.edits import edit_jobs
from circuit_agent.htcondor.failover.reconciler import PoolFailover
from lab.sandbox import NOBODY
from lab.wait import until
from tests.helpers import ZONE_A, ZONE_B, a_pass, with_a_bug_in

pytestmark = pytest.mark.htcondor


def ran_on(pool, cluster, number=1):
    done = until(
        lambda: len(found := pool.finished(cluster)) == number and found,
        f"cluster {cluster} to finish",
        240,
        1,
    )
    return {re.search(r"@(\w+)-", ad["LastRemoteHost"])[1] for ad in done}


def pins(pool, constraint="true"):
    return [(ad["RequireId"], ad.get("CapacityCircuitHome")) for ad in pool.ads(constraint)]


def test_jobs_finish_on_the_fallback_and_those_that_cannot_move_say_why(
    pool, groups, compute, configure, run_agent
):
    compute.run_out(ZONE_A)
    for group in groups:
        group.autoscaled = True
    product = configure()
    product.config.write_text("memory = 1000".join(product.config.read_text().rsplit("memory = 2000", 1)))
    run_agent(product)
    stuck = {
        "opted out": pool.submit("first", "+CapacityCircuitStay=true"),
        "its own Requirements": pool.submit("first", 'requirements=regexp("/first$", CloudCreatedBy)'),
        "no fallback that it fits": pool.submit("first", "request_memory=1500"),
    }
    hopeless = {
        "spot and standard": pool.submit("first", "+RequireSpot=true"),
        "is held": pool.submit("first", "hold=true"),
    }
    plain, factory = (
        pool.submit("first", "+RequireSpot=false", number=3),
        pool.submit("first", "max_idle=2", number=6),
    )
    assert ran_on(pool, plain, 3) == ran_on(pool, factory, 6) == {"second"}
    assert product.nodeset("first")["source"] == "MIG errors"
    for why, cluster in stuck.items():
        (ad,) = pool.ads(f"ClusterId == {cluster}")
        assert (ad["JobStatus"], ad["RequireId"], why in ad["CapacityCircuitWhy"]) == (1, "first", True)
        said = " ".join(product.ok("why", str(cluster), user=NOBODY).split())
        assert (why in said, f"because of a stockout in {ZONE_A}" in said) == (True, True)
    for why, cluster in hopeless.items():
        said = " ".join(product.ok("why", str(cluster)).split())
        assert (why in said, "stockout" in said) == (True, False)

    compute.restock(ZONE_A)
    assert ran_on(pool, stuck["opted out"]) == {"first"}
    until(lambda: product.nodeset("first")["next_probe"] is None, "the recovery", every=1)
    assert ran_on(pool, pool.submit("first")) == {"first"}


def test_open_close_and_release_move_idle_jobs_and_never_a_running_job(pool, groups, configure):
    groups[0].resize(1)
    busy = pool.submit("first", "max_idle=2", "request_cpus=2", run="sleep 900", number=9)
    until(lambda: len(pool.ads("JobStatus == 2")) == 1 and len(pool.ads()) == 3, "one job to run", every=1)
    waiting = pool.submit("first", "max_idle=2", "request_cpus=2", number=9)
    odd = pool.submit("first", '+CapacityCircuitHome="x\\" || true ||\\t\\""', "request_cpus=2")
    until(lambda: len(pool.ads()) == 6, "the second factory's jobs", every=1)
    product, untouched = configure(), f"JobStatus == 2 || ClusterId == {odd}"
    before = pins(pool, untouched)

    def state():
        assert pins(pool, untouched) == before
        factories = {ad["ClusterId"]: ad["RequireId"] for ad in pool.ads("true", "condor_q", "-factory")}
        return set(pins(pool, f"!({untouched})")), factories

    at_home = {("first", None)}, {busy: "first", waiting: "first"}
    product.ok("open", "first", "--for", "1h")
    assert "would move 4 idle jobs" in product.run("agent", "--once", "--dry-run").stderr
    assert state() == at_home
    for undo in ([("close", "first"), ("agent", "--once")], [("release",)]):
        product.ok("open", "first", "--for", "1h")
        product.ok("agent", "--once")
        assert state() == ({("second", "first")}, at_home[1])
        assert " move " not in product.run("agent", "--once").stderr
        for command in undo:
            product.ok(*command)
        assert state() == at_home
    assert [ad["NumShadowStarts"] for ad in pool.ads("JobStatus == 2")] == [1]


@pytest.mark.cloud
def test_a_groups_failure_arrives_through_the_sink(pool, groups, compute, configure, run_agent, deploy):
    cloud = deploy(htc="lab-project")
    product = configure(cloud.config("htc"), cloud.env)
    product.config.write_text(product.config.read_text().replace('project = "lab-project"', ""))
    run_agent(product)
    until(cloud.store.reports, "the registration")
    compute.sinks.append(cloud.publish)
    compute.run_out(ZONE_A)
    pool.submit("first")
    groups[0].resize(1)
    until(lambda: pins(pool) == [("second", "first")], "the job to move", every=1)
    assert product.nodeset("first")["source"] == "audit log"


def test_sizing_counts_jobs_that_are_not_yet_materialised_and_a_dry_run_changes_nothing(
    pool, groups, compute, configure
):
    product = configure("[sizing]")
    pool.submit("first", "max_idle=10", number=75)
    pool.submit("second", "max_materialize=4", number=50)
    until(lambda: len(pool.ads()) == 14, "the first jobs to materialise")
    said = product.run("agent", "--once", "--dry-run").stderr
    assert re.findall(r"would grow (\w+ to \d+)", said) == ["first to 38", "second to 2"]
    assert [request for request in compute.requests if re.search("resize|delete", request)] == []

    (pool.dir / "autoscaler").write_text("active")
    assert "htcondor-autoscaler@first.timer is active" in product.run("agent", "--once").stderr
    assert (product.nodeset("first")["waiting_jobs"], groups[0].instances) == (75, {})
    assert "ERROR [sizing] The agent does not size first" in product.run("doctor").stdout

    (pool.dir / "autoscaler").unlink()
    product.config.write_text(product.config.read_text().partition("fallbacks")[0] + 'region = "us-central1"')
    for said in (product.run("agent", "--once").stderr, product.run("doctor").stdout):
        assert "second is sized neither by the agent nor by" in " ".join(said.split())


def test_sizing_drops_stuck_instances_and_deletes_only_vms_with_no_job(
    pool, groups, compute, configure, run_agent
):
    first, second = groups
    compute.run_out(ZONE_A)
    product = configure("[sizing]\nidle_time = 2")
    long = pool.submit("first", "request_cpus=2", run="sleep 900")
    short = pool.submit("first", "request_cpus=2", run=f"until [ -e {pool.dir}/go ]; do sleep 1; done")
    run_agent(product)  # Only now, so that its first pass sees both jobs.
    until(lambda: len(pool.ads("JobStatus == 2")) == 2, "both jobs to run", 240, 1)
    assert (len(first.deleted) >= 2, first.instances, len(second.instances)) == (True, {}, 2)
    (pool.dir / "go").touch()
    assert ran_on(pool, short) == {"second"}
    until(lambda: second.deleted, "the idle VM to be deleted", 240)
    a_pass(product)
    (ad,) = pool.ads(f"ClusterId == {long}")
    assert (ad["JobStatus"], ad["NumShadowStarts"], list(second.instances)) == (
        2,
        1,
        [re.search(r"@(.*)\.", ad["RemoteHost"])[1]],
    )


def test_a_job_that_starts_while_the_pool_is_read_gets_no_second_vm(pool, groups, configure, monkeypatch):
    product, queue = configure("[sizing]"), PoolClient.queue
    groups[0].instances["first-0"] = None  # Created, and not yet in the pool.
    pool.submit("first", "request_cpus=2", run="sleep 900")

    def start_it_once_listed(client, *args, **options):
        rows = queue(client, *args, **options)
        if rows and not pool.ads("JobStatus == 2"):
            pool.boot("first-0", "first")
            until(lambda: pool.ads("JobStatus == 2"), "the job to start", every=1)
        return rows

    monkeypatch.setattr(PoolClient, "queue", start_it_once_listed)
    for name, value in product.env.items():
        monkeypatch.setenv(name, value)
    config = load(product.config)
    agent = build_agent(config, open_database(config.state_dir))
    agent.run_pass()
    assert (agent.problems, agent.report.rows[0].waiting, list(groups[0].instances)) == ([], 1, ["first-0"])


def test_sizing_grows_no_group_until_it_has_a_token_with_which_to_shrink_it(
    pool, groups, configure, run_agent
):
    product = configure("[sizing]\nidle_time = 2", token=False)
    job = pool.submit("first")
    run_agent(product).await_output("for want of HTCondor's ADMINISTRATOR level")
    assert (groups[0].instances, "would grow no group" in product.run("doctor").stdout) == (
        {},
        True,
    )
    pool.make_token(pool.dir / "tokens", "READ", "ADMINISTRATOR")
    assert ran_on(pool, job) == {"first"}
    until(lambda: groups[0].deleted, "the VM to be deleted", 240)


def test_without_that_token_even_root_cannot_retire_an_execute_point(pool):
    pool.boot("first-0", "first")
    until(lambda: pool.ads("true", "condor_status"), "the execute point", every=1)
    with pytest.raises(Problem):
        PoolClient(pool.box.bin).administer("condor_off", "-peaceful", "-startd", "-name", "first-0.lab")


def test_a_job_that_has_started_since_it_was_read_is_no_problem(pool, configure):
    pool.boot("first-0", "first")
    job = pool.submit("first", run="sleep 900")
    until(lambda: pool.ads("JobStatus == 2"), "the job to start", every=1)
    (move,) = edit_jobs("first", "first", "second", "", [(((job, 0), (job, 0)), 1)], 1)
    failover = PoolFailover(None, PoolClient(pool.box.bin).run, None)
    failover.apply(move)
    assert pins(pool) == [("first", None)]
    with pytest.raises(Problem):
        failover.apply(replace(move, which=(str(job),), settings=("Owner", '"someone"')))


def test_sizing_makes_one_vm_at_most_for_jobs_that_cannot_use_it(pool, groups, configure, run_agent):
    product = configure("[sizing]\nidle_time = 2")
    product.config.write_text(product.config.read_text().replace("memory = 2000", "memory = 2100"))
    pool.submit("first", "request_memory=2048")
    pool.submit("second", "+RequireSpot=true", number=5)
    pool.submit("second", "universe=local", "requirements=false", number=5)
    run_agent(product)
    until(lambda: groups[0].deleted, "the VM that is too small to be deleted", 240)
    a_pass(product)
    a_pass(product)
    assert [(len(one.deleted), one.instances) for one in groups] == [(1, {}), (0, {})]
    assert product.nodeset("first")["note"] == (
        "1 idle job cannot run on its standard VMs, which have 2 CPUs, 2,000 MiB and 0 GPUs"
    )
    assert "5 idle jobs cannot run" in product.ok("why", "second")


def test_a_vms_whole_size_is_read_whether_it_is_busy_and_however_its_slots_are_cut(pool):
    gpus = "MACHINE_RESOURCE_GPUs = 2\n"
    static = "NUM_SLOTS_TYPE_1 = 2\nSLOT_TYPE_1 = 1/2\nSLOT_TYPE_1_PARTITIONABLE = False\n"
    for group, extra in (("first", gpus), ("second", gpus + static)):
        pool.boot(f"{group}-0", group, extra=extra)
        pool.submit(group, "request_gpus=1", run="sleep 900")
    until(lambda: len(pool.ads('State == "Claimed"', "condor_status")) == 2, "both jobs to run", 240, 1)

    def sizes():
        machines = PoolClient(pool.box.bin).read(0).machines.values()
        return {(one.total[:3], one.total.disk > one.free.disk, one.free.gpus) for one in machines}

    until(lambda: sizes() == {((2, 2000, 2), True, 1)}, "the sizes", 30, 1)


def test_init_and_doctor(pool, groups, compute, configure):
    product = configure()
    product.ok("agent", "--once")
    assert (product.run("doctor").returncode, product.run("doctor").stdout) == (0, "")
    assert "ERROR [rights]" in product.run("doctor", user=1).stdout
    healthy = product.config.read_text()
    for change, said in (
        (("['second']", "[]"), "WARNING [fallback]"),
        (("first]", "typo]"), "ERROR [config] Cannot read instance group typo"),
    ):
        product.config.write_text(healthy.replace(*change))
        assert said in product.run("doctor").stdout

    link = "/projects/lab-project/global/instanceTemplates/t"
    common = {
        "instanceTemplate": link,
        "distributionPolicy": {"zones": [{"zone": f"zones/{ZONE_A}"}]},
        "region": "regions/us-central1",
    }
    found = [{"name": "first", "baseInstanceName": "ep", **common}, {"name": "unrelated", **common}]
    found.append(
        {"name": "second", "baseInstanceName": "second", "instanceTemplate": link, "zone": f"zones/{ZONE_B}"}
    )
    compute.routes["/projects/lab-project/aggregated/instanceGroupManagers"] = {
        "items": {"all": {"instanceGroupManagers": found}}
    }
    compute.routes[link] = {
        "properties": {"machineType": "c2-standard-4", "scheduling": {"preemptible": True}}
    }
    for zone in (ZONE_A, ZONE_B):
        compute.routes[f"/projects/lab-project/zones/{zone}/machineTypes/c2-standard-4"] = {
            "guestCpus": 4,
            "memoryMb": 16000,
        }
    product.config.unlink()
    product.ok("init", "--project", "lab-project")
    written = tomllib.loads(product.config.read_text())["nodesets"]
    shape = {"machine_type": "c2-standard-4", "spot": True, "cpus": 4, "memory": 15200}
    assert written == {
        "first": {"instance_prefix": "ep", "region": "us-central1", "zones": [ZONE_A], **shape},
        "second": {"instance_prefix": "second", "zones": [ZONE_B], **shape},
    }
    assert product.nodeset("first")


@pytest.mark.parametrize(
    ("broken", "reconciler"),
    [
        ("failover", "htcondor.failover.reconciler:PoolFailover"),
        ("sizing", "htcondor.sizing.reconciler:GroupSizing"),
    ],
)
def test_a_bug_in_one_reconciler_leaves_the_other_working_and_shows_in_status(
    pool, groups, configure, run_agent, tmp_path, broken, reconciler
):
    product = configure("[sizing]", with_a_bug_in(tmp_path, reconciler))
    product.ok("open", "first", "--for", "1h")
    stranded, other = pool.submit("first"), pool.submit("second")
    run_agent(product)
    if broken == "failover":
        assert ran_on(pool, other) == {"second"}
        assert pins(pool, f"ClusterId == {stranded}") == [("first", None)]
    else:
        until(
            lambda: pins(pool, f"ClusterId == {stranded}") == [("second", "first")],
            "the job to move",
            every=1,
        )
        a_pass(product)
        assert groups[1].instances == {}
    assert f"a bug in {broken}: ZeroDivisionError" in product.status()["agent"]["problem"]
