import json
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from dohwatch.monitor.alerts.outbox import FILE, Outbox
from dohwatch_common.errors import InputError
from harness.processes import ROOT, free_port, wait_for
from tests.services.monitor.alerts.receiver import SECRET, receiver
from tests.services.monitor.alerts.samples import alert, clients, counts, settled

SEND_AND_DIE = """
import os, pathlib, sys
from dohwatch.monitor.alerts.delivery import Delivery, Receivers
from tests.services.monitor.alerts.samples import alert
folder, url, client = pathlib.Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
delivery = Delivery(Receivers(alerts=folder / "alerts.jsonl", webhook=url), folder)
delivery.send([alert(client=client), alert(client=client + 1)])
os.kill(os.getpid(), 9)
"""


@pytest.fixture
def dead():
    return f"http://127.0.0.1:{free_port()}/{SECRET}"


def written(folder):
    return clients(map(json.loads, (folder / "alerts.jsonl").read_text().splitlines()))


@contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_alerts_outlast_kills_and_arrive_in_order(delivering, tmp_path, dead):
    for client in (1, 3):
        command = [sys.executable, "-c", SEND_AND_DIE, tmp_path, dead, str(client)]
        assert subprocess.run(command, cwd=ROOT, check=False).returncode == -signal.SIGKILL
    assert {path.stat().st_mode & 0o077 for path in tmp_path.glob(f"{FILE}*")} == {0}
    with receiver() as server:
        delivery = delivering(webhook=server.url)
        delivery.send([alert(client=5)])
        settled(delivery)
    assert clients(server.bodies) == list(dict.fromkeys(written(tmp_path))) == [1, 2, 3, 4, 5]


def test_each_receiver_gets_only_what_it_has_not_taken(delivering, tmp_path, dead, caplog):
    delivery = delivering(webhook=dead)
    delivery.send([alert(client=1), alert(client=2)])
    wait_for(lambda: counts(delivery, "jsonl") == (2, 0, 0), "the lines", 30)
    wait_for(lambda: "no answer (ConnectError); alerts wait" in caplog.text, "a warning", 30)
    assert counts(delivery, "webhook") == (0, 0, 2)
    delivering()
    assert "webhook: 2 alerts are kept for the next start" in caplog.text
    assert "webhook: 2 alerts are kept until this receiver is configured again" in caplog.text
    with receiver() as server:
        for _ in range(2):
            settled(delivering(webhook=server.url))
    assert clients(server.bodies) == written(tmp_path) == [1, 2]


def test_an_alert_that_was_posted_but_not_answered_is_posted_again(delivering):
    with receiver() as hanging, receiver() as server:
        hanging.awake.clear()
        delivering(webhook=hanging.url).send([alert(client=1)])
        wait_for(lambda: hanging.arrivals, "the request", 30)
        settled(delivering(webhook=server.url))
    assert clients(server.bodies) == [1]


def test_the_bound_holds_across_restarts_and_room_is_kept_for_tunnels(delivering, dead):
    delivery = delivering(10, webhook=dead)
    delivery.send([alert(client=client) for client in range(50)])
    assert counts(delivery, "webhook") == (0, 42, 8)
    delivery = delivering(10, webhook=dead)
    delivery.send([alert(client=50), *(alert("tunnel", client=client) for client in (97, 98, 99))])
    assert counts(delivery, "webhook") == (0, 2, 10)
    with receiver() as server:
        settled(delivering(10, webhook=server.url))
    assert clients(server.bodies) == [*range(8), 97, 98]


def test_a_full_disk_stops_no_alert_and_the_file_catches_up(tmp_path, caplog):
    outbox = Outbox(tmp_path)
    outbox.add([("webhook", b"1")])
    with full_disk():
        outbox.add([("webhook", b"2"), ("webhook", b"3")])
        for expected in (b"1", b"2"):
            assert outbox.first("webhook") == expected
            outbox.remove_first("webhook")
    assert caplog.text.count("alerts wait in memory") == 1
    outbox.catch_up()
    with full_disk():
        outbox.add([("webhook", b"4")])
        outbox.close(["webhook"], 0)
        outbox = Outbox(tmp_path)
    assert "webhook: 1 alerts are lost" in caplog.text
    assert (outbox.waiting(), outbox.first("webhook")) == ({"webhook": 1}, b"3")


def test_a_damaged_alert_is_counted_and_holds_up_no_other(delivering, tmp_path):
    outbox = Outbox(tmp_path)
    outbox.add([("eve", b"{cut"), ("eve", b"{}"), ("eve", json.dumps(alert()).encode())])
    outbox.close([], 0)
    settled(delivery := delivering(eve=tmp_path / "eve.json"))
    assert counts(delivery, "eve") == (1, 2, 0)


def test_a_later_format_or_a_damaged_file_is_refused_and_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE)) as database:
        database.executescript("CREATE TABLE later (x); PRAGMA user_version = 2")
    for content, words in [
        ((tmp_path / FILE).read_bytes(), "has format 2"),
        (b"junk" * 99, "cannot be used"),
    ]:
        (tmp_path / FILE).write_bytes(content)
        with pytest.raises(InputError, match=words):
            Outbox(tmp_path)
        assert (tmp_path / FILE).read_bytes() == content
