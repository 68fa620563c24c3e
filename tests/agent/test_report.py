"""The report's figures, and its advice."""

import re

import pytest

from capacity_circuit.history import Record, What
from capacity_circuit.keys import CircuitKey
from capacity_circuit.sqlite_store import SqliteStore, hourly_history
from circuit_agent.history_page import render
from circuit_agent.history_page.advice import Saving, advise
from circuit_agent.history_page.history import History
from circuit_agent.history_page.zones import zone_rows
from lab.sim.month import live
from tests.helpers import ZONE_A, ZONE_B, ZONE_C, T, nodeset

HOUR, DAY = 3600, 86400
ZONE_F = "us-central1-f"


def key(name):
    return CircuitKey.of_nodeset("hpc", name)


def outage(name, start, end, zone=ZONE_A, cause="stockout", text=""):
    return Record(T + start, key(name), What.OUTAGE, T + end, cause=cause, zone=zone, text=text)


def tally(name, what, seconds, number=1):
    return Record(T + seconds, key(name), what, count=number)


def history(*records, **offerings):
    offerings = {
        key(name.replace("_", " ")): offering for name, offering in ({"a": nodeset()} | offerings).items()
    }
    return History("hpc", T, T + DAY, records, offerings, [ZONE_A, ZONE_B, ZONE_C, ZONE_F], has_jobs=True)


def titles(*records, **offerings):
    return [change.title for change in advise(history(*records, **offerings))]


SHORTAGE = [outage("a", 0, 2 * HOUR), tally("a", What.WAITED, HOUR, 5 * HOUR)]


def test_one_shortage_is_one_outage_however_many_alternatives_were_empty():
    found = history(
        outage("a", 0, 180),
        outage("a on c", 15, 2 * HOUR, ZONE_C),
        outage("a on b", 30, 2 * HOUR, ZONE_B),
        outage("a on b on-demand", 45, 2 * HOUR, ZONE_B),
        a_on_b=nodeset(zones=[ZONE_B]),
    )
    page = render(found)
    assert re.findall(r"<b>(.*?)</b>", page)[:2] == ["1", "3m00s"]
    assert page.count('class="lane"') == 1
    assert zone_rows(found) == [
        (ZONE_A, 1, 180, 0),
        (ZONE_B, 1, 180, 0),
        (ZONE_C, 1, 180, 0),
        (ZONE_F, 0, 0, 0),
    ]
    assert re.search(rf"{ZONE_F}</td><td[^>]*>unknown", page)


def test_a_zone_is_advised_only_if_it_was_seen_to_have_room_meanwhile():
    b = nodeset("b", zones=[ZONE_B])
    assert titles(*SHORTAGE, b=b) == []
    assert titles(*SHORTAGE, tally("b", What.WORKED, 9 * HOUR), b=b) == []
    worked = tally("b", What.WORKED, HOUR)
    assert titles(*SHORTAGE, worked, b=b) == [f"Let hpc/a use {ZONE_B} too"]
    assert titles(*SHORTAGE, worked, outage("b", 600, 900, ZONE_B), b=b) == []
    assert titles(*SHORTAGE, worked, b=nodeset("b", zones=[ZONE_B], machine_type="c2-standard-4")) == []
    assert titles(*SHORTAGE, worked, b=nodeset("b", zones=["us-east1-b"])) == []
    assert titles(*SHORTAGE, tally("a on b", What.WORKED, HOUR), a_on_b=b) == [f"Move hpc/a to {ZONE_B}"]


def test_a_stockout_in_which_nobody_tried_the_other_zone_counts_at_the_rate_of_the_rest():
    b, seen = nodeset("b", zones=[ZONE_B]), [*SHORTAGE, tally("b", What.WORKED, HOUR)]
    later = [outage("a", 9 * HOUR, 11 * HOUR), tally("a", What.WAITED, 10 * HOUR, 4 * HOUR)]
    assert advise(history(*seen, *later, b=b))[0].saving == Saving(hours=5 + 4 / 2)
    out_too = outage("b", 9 * HOUR, 10 * HOUR, ZONE_B)
    assert advise(history(*seen, *later, out_too, b=b))[0].saving == Saving(hours=5)


def test_on_demand_is_advised_with_a_budget():
    (change,) = advise(
        history(*SHORTAGE, tally("b", What.WORKED, HOUR), a=nodeset(spot=True), b=nodeset("b"))
    )
    assert (change.saving, "[budget]" in change.edit) == (Saving(hours=5), True)


def test_a_quota_is_raised_by_what_the_waiting_jobs_needed_and_the_larger_saving_comes_first():
    text = "Quota 'NVIDIA_A100_GPUS' exceeded. Limit: 8.0 in region us-central1."
    records = [outage("b", 0, 2 * HOUR, cause="quota", text=text), tally("b", What.WAITED, HOUR, 6 * HOUR)]
    records += [*SHORTAGE, tally("c", What.WORKED, HOUR)]
    first, second = titles(
        *records, b=nodeset("b", machine_type="a2-highgpu-2g"), c=nodeset("c", zones=[ZONE_C])
    )
    assert re.fullmatch(r"Raise the quota NVIDIA_A100_GPUS .* to at least 14", first)
    assert ZONE_C in second


@pytest.mark.parametrize(("busy_hours", "advised"), [(24, ["Reserve 2 VMs for hpc/a"]), (6, [])])
def test_a_reservation_is_advised_only_if_it_would_have_paid(busy_hours, advised):
    """Two VMs are wanted, and for six hours they cost $3 an hour more each."""
    records = [outage("a", 0, 6 * HOUR)]
    for start in range(60, 6 * HOUR, HOUR):
        records += [
            tally("a on b", What.ALTERNATIVE, start, 2 * HOUR),
            tally("a on b", What.EXTRA, start, 600),
        ]
    records += [
        tally("a", What.VM_TIME, start, 2 * HOUR) for start in range(6 * HOUR, busy_hours * HOUR, HOUR)
    ]
    assert titles(*records) == advised


def test_a_trial_is_told_what_acting_would_have_saved():
    watch = Record(T, key("-"), What.OBSERVING, T + DAY)
    (change,) = advise(
        history(watch, *SHORTAGE, tally("a", What.KILLED, 60, 3), tally("a", What.REQUEUED, 60, 41))
    )
    assert (change.edit, change.saving) == ("observe_only = false", Saving(killed=3, requeues=40))


def test_a_change_that_has_been_made_is_not_advised():
    watches = [
        Record(T, key("-"), What.OBSERVING, T + 3 * HOUR),
        Record(T + 3 * HOUR, key("-"), What.ACTING, T + DAY),
    ]
    assert titles(*watches, *SHORTAGE, tally("a", What.KILLED, 60, 3)) == []
    moved = {name: nodeset(name, zones=[ZONE_B]) for name in "ab"}
    assert titles(*SHORTAGE, tally("b", What.WORKED, HOUR), **moved) == []


def test_an_hours_tallies_are_read_as_one_and_nothing_else_is_merged(tmp_path):
    store = SqliteStore(tmp_path / "state.db")
    store.index_history_by_end()
    outages = [outage("a", 0, 60), outage("a", 100, 160)]
    tallies = [tally(name, What.WAITED, seconds, 2) for seconds in range(-DAY, 3 * DAY, 600) for name in "ab"]
    store.record([*outages, *tallies], T)
    records = hourly_history(tmp_path / "state.db", T, T + 2 * DAY)
    assert sorted((record for record in records if record.end), key=lambda record: record.time) == outages
    assert [record.count for record in records if not record.end] == [12] * 2 * 72


def test_on_a_simulated_cluster_the_first_change_saves_about_what_it_said():
    before, after = live(1, 2), live(1, 2, other_zone=True)
    first = advise(before.history)[0]
    assert first.title == f"Let hpc/a use {ZONE_C} too"
    assert (before.waited - after.waited) / HOUR == pytest.approx(first.saving.hours, rel=0.25)
    assert advise(live(1, 1, trouble=False).history) == []
