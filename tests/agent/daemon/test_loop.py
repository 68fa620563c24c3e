"""When passes run, on a clock that moves only when the agent waits."""

from unittest.mock import Mock

import pytest

from capacity_circuit.errors import Problem
from circuit_agent.base.reconciler import Plan, Reconciler
from circuit_agent.config import Config
from circuit_agent.daemon import loop
from circuit_agent.daemon.agent import Agent
from circuit_agent.daemon.database import open_database


class Idle(Reconciler):
    name = "idle"

    def plan(self, reading, decisions, now):
        return Plan()


class Clock:
    now = 1000.0

    def monotonic(self):
        return self.now

    def thread_time(self):
        return 0

    def sleep(self, seconds):
        self.now += seconds


@pytest.mark.parametrize(
    ("answers", "news", "pause"),
    [(True, True, 5), (False, True, loop.REST), (False, False, 5)],
    ids=["a slow pass rests", "a scheduler that is back is read at once", "a silent one is not hurried"],
)
def test_the_pause_after_a_pass_of_thirty_seconds(tmp_path, monkeypatch, answers, news, pause):
    clock, reads = Clock(), []

    def read(nodesets, now):
        reads.append(now)
        if len(reads) == 2:
            raise KeyboardInterrupt
        clock.sleep(30)
        if not answers:
            raise Problem("squeue did not answer in 30 s")

    monkeypatch.setattr(loop, "time", clock)
    monkeypatch.setattr(loop, "signal", Mock())
    scheduler = Mock(read=read, problem="", has_news=lambda: news, reconcilers=[Idle(Mock(), Mock())])
    agent = Agent(Config(cluster="hpc"), scheduler, open_database(tmp_path), clock.monotonic)
    with pytest.raises(KeyboardInterrupt):
        loop.run(agent, Mock(changed=lambda: False))
    assert reads[1] - reads[0] == 30 + pause
