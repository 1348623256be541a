import logging
import os
import socket
from pathlib import Path
from time import monotonic

import pytest

from dohwatch.monitor.alerts import sinks
from dohwatch.monitor.alerts.records import json_line, webhook_body
from dohwatch.monitor.alerts.sinks import Appender, Sink
from dohwatch.monitor.alerts.webhook import Webhook, webhook_url
from dohwatch_common.errors import InputError
from harness.processes import wait_for
from tests.services.monitor.alerts.receiver import SECRET, receiver
from tests.services.monitor.alerts.samples import alert


@pytest.fixture(autouse=True)
def no_secret_is_logged(caplog, monkeypatch):
    monkeypatch.setattr(sinks, "FIRST_RETRY_S", 0.01)
    caplog.set_level(logging.INFO)
    yield
    assert not any(SECRET in record.getMessage() for record in caplog.get_records("call"))


def clients(server):
    return [int(body["client_ip"].rpartition(".")[2]) for body in server.bodies]


def test_passing_trouble_is_retried_in_order_and_a_refusal_is_counted(caplog):
    with receiver(503, 429, 200, 404, 302) as server:
        sink = Sink("webhook", webhook_body, Webhook(server.url))
        for client in range(4):
            sink.offer(alert(client=client))
        sink.close(monotonic() + 30)
    assert (clients(server), sink.sent, sink.dropped, sink.waiting) == ([0, 3], 2, 2, 0)
    assert "it answered 404; the alert is dropped" in caplog.text


def test_a_hanging_receiver_holds_nothing_up_and_room_is_kept_for_tunnels():
    with receiver() as server:
        server.awake.clear()
        sink = Sink("webhook", webhook_body, Webhook(server.url), capacity=10)
        for client in range(50):
            sink.offer(alert(client=client))
        sink.offer(alert("tunnel", client=99))
        assert (sink.waiting, sink.dropped) == (9, 42)
        server.awake.set()
        sink.close(monotonic() + 30)
    assert clients(server) == [*range(8), 99]


def test_stopping_does_not_wait_for_a_dead_receiver_and_says_what_is_lost(caplog):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        sink = Sink("webhook", webhook_body, Webhook(f"http://127.0.0.1:{deaf.getsockname()[1]}/{SECRET}"))
        sink.offer(alert())
        wait_for(lambda: "no answer (ConnectError); alerts wait" in caplog.text, "a warning", 30)
        sink.close(monotonic())
    assert "stopping with 1 alerts undelivered" in caplog.text


@pytest.mark.parametrize(
    "url",
    [
        f"http://hooks.example/{SECRET}",
        f"ftp://localhost/{SECRET}",
        SECRET,
        f"https://a:{SECRET}/",
        "http://localhost:99999/",
        "https://a..b/",
        "",
    ],
)
def test_a_bad_or_unencrypted_url_is_refused_without_being_shown(url):
    with pytest.raises(InputError, match="webhook's URL") as refused:
        Webhook(url)
    assert SECRET not in str(refused.value)


def test_the_url_comes_from_a_file_or_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("DOHWATCH_WEBHOOK", "https://b.example/")
    (tmp_path / "url").write_bytes(b"\xef\xbb\xbfhttps://a.example/\r\n")
    assert (webhook_url(tmp_path / "url"), webhook_url(None)) == ("https://a.example/", "https://b.example/")
    with pytest.raises(InputError, match="cannot be read") as refused:
        webhook_url(Path(f"https://a.example/{SECRET}"))
    assert SECRET not in str(refused.value)


def test_a_file_can_be_rotated_and_its_folder_can_go_missing(tmp_path, caplog):
    path = tmp_path / "log" / "alerts"
    path.parent.mkdir()
    sink = Sink("jsonl", json_line, Appender(path))
    sink.offer(alert(client=1))
    wait_for(lambda: sink.sent, "the line", 30)
    path.parent.rename(tmp_path / "old")
    sink.offer(alert(client=2))
    wait_for(lambda: "cannot write" in caplog.text, "a warning", 30)
    path.parent.mkdir()
    sink.close(monotonic() + 30)
    assert (tmp_path / "old/alerts").read_bytes() == json_line(alert(client=1))
    assert (path.read_bytes(), path.stat().st_mode & 0o007) == (json_line(alert(client=2)), 0)


def test_a_pipe_waits_for_its_reader_and_an_unwritable_place_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    sink = Sink("jsonl", json_line, Appender(tmp_path / "pipe"))
    sink.offer(alert())
    assert (tmp_path / "pipe").read_bytes() == json_line(alert())
    with pytest.raises(InputError, match="cannot write alerts"):
        Appender(tmp_path / "missing" / "alerts")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ALL_PROXY", f"gopher://user:{SECRET}@127.0.0.1:1"),
        ("HTTPS_PROXY", f"http://user:{SECRET}/x@127.0.0.1:1"),
        ("SSL_CERT_FILE", "/missing"),
    ],
)
def test_an_unusable_variable_is_named_but_not_shown(monkeypatch, name, value):
    monkeypatch.delenv(name.lower(), raising=False)
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=name) as refused:
        Webhook("https://localhost/")
    assert SECRET not in str(refused.value)
