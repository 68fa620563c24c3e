"""A benchmark's figure means something only if a broken product gets a worse one. So each is given a planted bug."""

import random
from dataclasses import replace
from math import inf

import pytest

from capacity_circuit.model import Circuit
from capacity_circuit.policy import decide
from circuit_agent.slurm.launches.choose import NoOffering, Verdict, Why, choose, weigh
from lab.bench import measure, replay, spot, traces, zones
from lab.bench.replayed import EPOCH, Zone, by_region

HOUR = 3600
WAITING_HELPS = "circuit_agent.slurm.launches.choose._waiting_helps"


def region(*rooms):
    """Each zone's room, hour by hour."""
    return [Zone(f"us-central1-{letter}", room, HOUR) for letter, room in zip("abc", rooms, strict=False)]


# Both zones are empty for some hours, and nobody has room for a large job in the hour after.
SHORTAGE = region([16, 0, 0, 0, 1, *[16] * 5], [0, 0, 0, 0, 0, *[16] * 5])


def through_the_shortage(*, interactive):
    job = zones.Job(EPOCH + 2.5 * HOUR, 1, interactive)
    zones.ours(SHORTAGE, [job], random.Random(1))
    return job


def room_returns():
    return SHORTAGE[0].next_time(EPOCH + 2.5 * HOUR, 1, has_room=True)


def test_zones_has_an_interactive_job_wait_on_its_nodes():
    job = through_the_shortage(interactive=True)
    assert (job.killed, job.requeues) == (False, 0)
    assert room_returns() < job.ready < room_returns() + 150


def test_zones_sends_a_batch_job_back_to_the_queue_until_a_probe_finds_room():
    job = through_the_shortage(interactive=False)
    assert (job.killed, job.requeues) == (False, 1)
    assert room_returns() < job.ready < room_returns() + 150


def test_zones_counts_the_jobs_that_a_chooser_which_never_waits_kills(monkeypatch):
    sound = zones.measure(zones.ours, [SHORTAGE])
    monkeypatch.setattr(WAITING_HELPS, lambda need, menu: False)
    broken = zones.measure(zones.ours, [SHORTAGE])
    assert (sound.killed, sound.never_started) == (0, 0)
    assert broken.killed > 0
    assert len(broken.batch_waits) == len(sound.batch_waits)
    assert through_the_shortage(interactive=True).killed


def test_zones_counts_the_jobs_that_a_chooser_keeps_waiting_for_ever(monkeypatch):
    def never_again(need, menu):
        return Verdict(NoOffering.WAIT, Why.NO_ROOM) if need.waits and need.tried else weigh(need, menu)

    monkeypatch.setattr(zones, "weigh", never_again)
    broken = zones.measure(zones.ours, [SHORTAGE])
    assert broken.killed == 0
    assert broken.never_started > 0
    assert max(broken.interactive_waits) == inf


def test_zones_counts_the_jobs_that_the_toolkit_kills():
    assert zones.measure(zones.toolkit, [SHORTAGE]).killed > 0


# Spot VMs last two hours or so.
CHURN = region([1, 1, 0, 0] * 20)
LONG_JOB = [spot.Job(CHURN, EPOCH, 6 * HOUR)]


def test_spot_shows_a_job_that_is_never_given_on_demand(monkeypatch):
    assert 1 < spot.measure(spot.ours, LONG_JOB).time < 3
    monkeypatch.setattr(spot, "choose", lambda need, menu: menu.offerings[0])
    assert spot.measure(spot.ours, LONG_JOB).time == inf


def test_spot_requeues_a_job_that_the_chooser_fails(monkeypatch):
    def fails_at_the_first_stockout(need, menu):
        assert not need.waits, "a job that can be requeued does not wait on its nodes"
        return NoOffering.FAIL if need.tried else choose(need, menu)

    empty = [spot.Job(region([0] * 60), EPOCH, HOUR)]
    sound = spot.ours(*empty[0])
    monkeypatch.setattr(spot, "choose", fails_at_the_first_stockout)
    assert spot.ours(*empty[0]).seconds >= sound.seconds + spot.REQUEUE


def test_spot_does_not_take_a_missing_price_for_a_free_vm(monkeypatch):
    monkeypatch.setattr(spot, "list_price", lambda machine, region, spot: None if spot else 11)
    with pytest.raises(SystemExit, match="price list lacks"):
        spot.measure(spot.ours, LONG_JOB)


def test_a_job_is_offered_no_zone_of_another_region():
    names = ["aws-us-east-1a", "aws-us-east-1d", "aws-us-east-2a", "us-east4-a", "us-east4-b", "us-east5-a"]
    regions = by_region([Zone(name, [1], HOUR) for name in names])
    assert [[zone.name for zone in its] for its in regions] == [names[:2], names[2:3], names[3:5], names[5:]]


def over_two_outages():
    edges = [EPOCH + seconds for seconds in (0, 900, 4500, 5400)]
    return traces.simulate(edges, traces.POLICIES["capacity-circuit"]())


def test_traces_counts_the_jobs_that_an_open_circuit_lets_through(monkeypatch):
    assert over_two_outages()["bounced"] == 2
    monkeypatch.setattr(traces, "decide", lambda circuit, now: replace(decide(circuit, now), allowance=None))
    assert over_two_outages()["bounced"] > 20


def test_traces_counts_capacity_as_unused_while_a_circuit_ignores_its_probes(monkeypatch):
    def deaf_to_success(circuit, now):
        decision = decide(Circuit(failure=circuit.failure), now)
        return replace(decision, allowance=0, next_probe=now + 30) if decision.out else decision

    assert over_two_outages()["unused"] < 120
    monkeypatch.setattr(traces, "decide", deaf_to_success)
    assert over_two_outages()["unused"] > HOUR


def test_a_job_counts_as_killed_whichever_way_it_died():
    assert measure.killed(["COMPLETED", "PENDING", "CONFIGURING", "RUNNING"]) == 0
    assert measure.killed(["NODE_FAIL", "FAILED", "CANCELLED", "BOOT_FAIL"]) == 4


def test_replay_gives_no_time_for_a_command_that_skips_the_entries(monkeypatch, tmp_path):
    (command := tmp_path / "replay").write_text("#!/bin/sh\necho 'Read 3 events'\n")
    command.chmod(0o755)
    monkeypatch.setattr(replay, "COMMAND", command)
    with pytest.raises(RuntimeError, match="read 3 of 10 entries"):
        replay.run([10])
