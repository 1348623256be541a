from pathlib import Path

import httpx
import pytest

from dohwatch.monitor.alerts import sinks
from dohwatch.monitor.alerts.webhook import Webhook, asked_pause_s, webhook_url
from dohwatch_common.errors import InputError
from tests.services.monitor.alerts.receiver import SECRET, receiver
from tests.services.monitor.alerts.samples import alert, clients, counts, settled


def test_alerts_outlast_trouble_and_a_wrong_url_in_order_and_a_refused_one_is_counted(delivering, caplog):
    with receiver(503, 429, 200, 400, 403, 404, 401, 302) as server:
        delivery = delivering(webhook=server.url)
        delivery.send([alert(client=client) for client in range(4)])
        settled(delivery)
    assert (clients(server.bodies), counts(delivery, "webhook")) == ([0, 3], (2, 2, 0))
    assert "it answered 400; the alert is dropped" in caplog.text


@pytest.mark.parametrize("asked", ["1", "9" * 400, "Fri, 31 Dec 2100 23:59:59 GMT"], ids=len)
def test_a_receiver_is_left_alone_for_as_long_as_it_asks_up_to_a_limit(delivering, monkeypatch, asked):
    monkeypatch.setattr(sinks, "LONGEST_ASKED_PAUSE_S", 0.3)
    with receiver(429, retry_after=asked) as server:
        delivery = delivering(webhook=server.url)
        delivery.send([alert()])
        settled(delivery)
    first, second = server.arrivals
    assert second - first >= 0.3


@pytest.mark.parametrize(
    ("value", "date", "seconds"),
    [
        ("120", "", 120),
        ("1.5", "", 1.5),
        ("Tue, 14 Nov 2023 22:14:20 GMT", "", 60),
        ("Tuesday, 14-Nov-23 22:14:20 GMT", "", 60),
        ("Tue Nov 14 22:14:20 2023", "", 60),
        ("Mon, 01 Jan 2001 00:00:30 GMT", "Mon, 01 Jan 2001 00:00:00 GMT", 30),  # its clock is wrong
        ("Mon, 01 Jan 2001 00:00:30 GMT", "", 0),
        ("Mon, 01 Jan 99999999999 00:00:30 GMT", "", 0),
        *((nonsense, "", 0) for nonsense in ("", "-5", "nan", "inf", "soon")),
    ],
)
def test_retry_after_is_read_in_each_of_its_forms(value, date, seconds):
    assert asked_pause_s(httpx.Headers({"Retry-After": value, "Date": date}), 1_700_000_000) == seconds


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
