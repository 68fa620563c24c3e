"""What the agent answers a script, from the last pass's picture."""

import pytest

from capacity_circuit.decision import Decision
from capacity_circuit.model import Cause
from capacity_circuit.offering import OWN, Offering
from circuit_agent.config import AlternativeConfig
from circuit_agent.platforms.toolkit.alternatives import Original, resolve
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import Telling
from circuit_agent.slurm.launches.dispatch import Dispatcher
from circuit_agent.slurm.launches.needs import choices
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.ledger.records import Attempt
from circuit_agent.slurm.snapshot import Job, Needs, Snapshot
from tests.helpers import T, nodeset


@pytest.mark.parametrize(("age", "answers"), [(80, True), (100, False), (-100, False)])
def test_an_agent_that_has_not_read_slurm_lately_leaves_the_toolkit_to_itself(age, answers):
    dispatcher = Dispatcher(Ledger(), T)
    dispatcher.picture = Picture(Snapshot(T, [], {}), [nodeset()], {}, {})
    assert (dispatcher.answer(Telling("request"), T + age) is not None) == answers


@pytest.mark.parametrize(("budget", "bought"), [(50, 0), (250, 2), (1000, 5)])
def test_a_burst_of_jobs_shares_what_is_left_of_the_budget(budget, bought):
    own, ledger = nodeset(spot=True), Ledger()
    (on_demand,) = resolve(Original(own), [AlternativeConfig(spot=False)])
    offerings = [Offering.own_choice(own), on_demand.model_copy(update={"extra": 100})]
    jobs = [
        Job(str(n), "CONFIGURING", "main", started=T, nodes=f"hpc-a-{n}", needs=Needs(time_limit=3600))
        for n in range(5)
    ]
    for job in jobs:
        failure = Attempt(job.id, "a", OWN, job.nodes, T, answered=T + 1, cause=Cause.STOCKOUT)
        ledger.set("attempts", job.id, failure)
        ledger.load(job.nodes, Launch(T, Stage.WANTED, job=job.id, hooked=True, attempts=(job.id,)))
    decisions = {one.name: Decision() for one in offerings}
    picture = Picture(Snapshot(T + 2, [], {}, jobs), [own], {"a": offerings}, decisions, budget)
    assert [one.outcome for one in choices(picture, ledger, T + 2)].count(offerings[1]) == bought
