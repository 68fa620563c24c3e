"""What people are told, and how often."""

import json
import socket
import sys

from capacity_circuit.model import Circuit
from capacity_circuit.policy import decide
from capacity_circuit.report import AlternativeRow, Report, Row
from capacity_circuit.sqlite_store import SqliteStore
from circuit_agent.config import AlternativeConfig, Notify
from circuit_agent.daemon.database import Database
from circuit_agent.notify import news
from circuit_agent.notify.outbox import Outbox
from circuit_agent.platforms.toolkit.alternatives import Original, resolve
from lab.wait import until
from tests.helpers import CONFIG, T, cli, failed, nodeset, succeeded, webhook


def messages(evidence, seconds, report=lambda rows, _: {"rows": rows}):
    """`evidence` is by nodeset. A pass is made every 5 s."""
    told, sent = news.Told(), []
    for now in range(T, T + seconds, 5):
        rows = [
            Row(nodeset(name), decide(Circuit.of(*its).as_of(now), now)) for name, its in evidence.items()
        ]
        its_report = Report(cluster="hpc", time=now, **report(rows, now - T))
        told, changes = news.advance(told, its_report, now)
        sent += [news.message(its_report, changes, now)] if changes else []
    return sent


def kinds(sent):
    return [[one["kind"] for one in message["transitions"]] for message in sent]


def test_a_regional_event_is_one_short_message():
    (message,) = messages({f"n{n}": [failed(n % 8)] for n in range(40)}, 200)
    assert (len(message["transitions"]), message["text"].count("\n")) == (40, 11)


def test_a_flapping_pool_does_not_flood():
    flaps = [one for start in range(0, 3000, 300) for one in (failed(start), succeeded(start + 100))]
    assert kinds(messages({"a": flaps}, 6000)) == [["opened"], ["closed"], ["opened"], ["closed"]]


def test_a_partition_with_nothing_left_and_a_dearer_alternative_are_each_told_once():
    (dearer,) = resolve(Original(nodeset(spot=True)), [AlternativeConfig(spot=False)])

    def report(rows, seconds):
        in_use = AlternativeRow(
            dearer, rows[0].decision, "hpc-a-0" if seconds > 200 and seconds % 100 < 50 else ""
        )
        row = Row(rows[0].nodeset, rows[0].decision, alternatives=(in_use,))
        return {"rows": [row], "stranded": ["p"] if seconds % 100 < 60 else []}

    sent = messages({"a": [failed(n) for n in range(0, 900, 40)]}, 900, report)
    assert kinds(sent) == [["opened", "stranded"], ["dearer"]]


def test_htcondor_has_groups_and_no_partitions():
    def report(rows, _):
        return {"rows": [Row(nodeset(nodes="", instance_prefix="a-"), rows[0].decision)], "stranded": ["a"]}

    assert "Group a has no capacity left for its jobs." in messages({"a": [failed()]}, 60, report)[0]["text"]


def test_outside_text_stays_text():
    (message,) = messages({"a": [failed(text="<!channel> <users/all>\nCluster x:")]}, 60)
    assert "<" not in message["text"]
    assert message["text"].count("\n") == 1


def opened(now):
    return Report(cluster="hpc", time=now, rows=[Row(nodeset(), decide(Circuit.of(failed()), T))])


def test_a_dead_receiver_is_retried_across_a_restart_and_delays_no_other(tmp_path):
    database, clock = Database(SqliteStore()), iter(range(T, T + 10**6, 20))
    script = f"import sys; open({str(tmp_path / 'got')!r}, 'a').write(sys.stdin.read())"
    with webhook() as (url, received, answers):
        answers.append(500)
        (tmp_path / "url").write_text(f"\ufeff{url}secret\r\n")
        settings, outbox = (
            Notify(webhook_file=tmp_path / "url", command=[sys.executable, "-c", script]),
            Outbox(database),
        )
        (problem,) = until(lambda: outbox.update(settings, opened(now := next(clock)), now), "the problem")
        assert ("HTTP 500" in problem, "secret" in problem) == (True, False)
        outbox.finish()
        database.save(T)
        answers.clear()
        received.clear()
        outbox = Outbox(Database(database.store))
        until(
            lambda: (
                not outbox.update(settings, opened(now := next(clock)), now) and received and not outbox.busy
            ),
            "the retry",
        )
    assert [list(one) for one in received] == [["text"]]
    assert json.loads((tmp_path / "got").read_text())["transitions"][0]["cause"] == "stockout"


def test_a_receiver_that_never_answers_delays_no_pass_and_is_reported():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings, outbox = (
            Notify(webhook=f"http://127.0.0.1:{silent.getsockname()[1]}/"),
            Outbox(Database(SqliteStore())),
        )
        problems = [outbox.update(settings, opened(T + at), T + at) for at in (0, 15, 60)]
    assert problems[:2] == [[], []]
    assert "no answer for 45s" in problems[2][0]


def test_doctor_sends_a_test_only_when_asked(tmp_path):
    with webhook() as (url, received, _):
        (tmp_path / "c.toml").write_text(CONFIG.format(dir=tmp_path) + f'[notify]\nwebhook = "{url}"\n')
        cli("doctor", "--config", tmp_path / "c.toml")
        assert received == []
        assert (
            "Sent a test to notify.webhook"
            in cli("doctor", "--notify", "--config", tmp_path / "c.toml").stdout
        )
    assert "this is a test" in received[0]["text"]
