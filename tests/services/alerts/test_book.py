import pytest

from dohwatch.alerts.book import Book, pair_id
from tests.services.alerts.samples import NOW, sighting

QUIET_S = 3600


def add(book, verdict="dns", **changes):
    book.note(sighting(verdict, **changes), None, verdict)


def alerts(book, now=NOW):
    return [(event, pair.severity, pair.telling.client_ip) for pair, event in book.release(now)]


def test_a_pair_alerts_once_whatever_its_ports_names_and_transports():
    book = Book(QUIET_S, 100)
    for port in range(5):
        add(book, port=port, sni=f"{port}.example", transport=("tcp", "quic")[port % 2])
        assert alerts(book) == ([] if port else [("new", "medium", "10.0.0.1")])
    assert [pair.connections for pair in book.ranked()] == [5]


def test_ids_never_change_and_tell_apart_vlans_and_what_lies_behind_a_proxy():
    row = sighting().row
    assert pair_id(row, 0) == "eb082a603930a698"
    assert len({pair_id(row, 0), pair_id(row, 10), pair_id(sighting(target="b.example:443").row, 0)}) == 3


def test_becoming_a_tunnel_breaks_the_quiet_period_and_ordinary_use_does_not_hide_it():
    book = Book(QUIET_S, 100)
    add(book, listed=True)
    assert alerts(book) == [("new", "low", "10.0.0.1")]
    book.note(sighting("tunnel", at=NOW + 1), "dns", "tunnel")
    assert alerts(book, NOW + 1) == [("escalated", "high", "10.0.0.1")]
    add(book, port=2, at=NOW + 2 * QUIET_S)
    assert alerts(book, NOW + 2 * QUIET_S) == []
    assert [(pair.severity, pair.connections, pair.last_ts) for pair in book.ranked()] == [
        ("high", 2, NOW + 1)
    ]


def test_a_pair_alerts_again_only_for_traffic_after_the_quiet_period():
    book = Book(QUIET_S, 100)
    add(book, records=500)
    alerts(book)
    add(book, port=2, at=NOW + QUIET_S - 1)
    assert alerts(book, NOW + 5 * QUIET_S) == []
    add(book, port=3, at=NOW + 5 * QUIET_S)
    ((pair, event),) = book.release(NOW + 5 * QUIET_S)
    assert (event, pair.telling.client_port) == ("repeated", 3)


def test_over_the_rate_cap_alerts_wait_and_tunnels_go_first():
    book = Book(QUIET_S, 6)
    for client in range(20):
        add(book, client=client)
    assert (len(alerts(book)), book.waiting) == (6, 14)
    add(book, "tunnel", client=99)
    assert alerts(book, NOW + 9) == []
    assert alerts(book, NOW + 11) == [("new", "high", "10.0.0.99")]
    later = [alert for minute in (1, 2, 3) for alert in alerts(book, NOW + 11 + 60 * minute)]
    assert [client for _, _, client in later] == [f"10.0.0.{client}" for client in range(6, 20)]


def test_a_finding_that_is_taken_back_stays_quiet_if_it_returns():
    book = Book(QUIET_S, 100)
    add(book, "tunnel")
    alerts(book)
    book.note(sighting("dns"), "tunnel", "dns")
    assert book.counts() == {"medium": 1}
    book.note(sighting("other"), "dns", None)
    assert book.ranked() == []
    add(book, port=2)
    assert (alerts(book), len(book.ranked())) == ([], 1)


def test_what_is_taken_back_before_its_alert_gives_none():
    book = Book(QUIET_S, 100)
    add(book)
    book.note(sighting("other"), "dns", None)
    assert alerts(book) == []


def test_a_flood_of_pairs_pushes_out_no_tunnel_and_is_counted():
    book = Book(QUIET_S, 1, capacity=10)
    add(book, "tunnel", client=99)
    for client in range(30):
        add(book, client=client)
    assert book.counts() == {"high": 1, "medium": 10}
    assert (book.evictions, book.lost_alerts, book.waiting) == (20, 20, 11)


@pytest.mark.parametrize(
    "verdicts", [("dns", "dns"), ("tunnel", "dns"), ("tunnel", "tunnel"), ("dns", "tunnel")]
)
def test_the_rest_of_a_connection_after_a_restart_is_not_counted_again_and_keeps_its_name(verdicts):
    book = Book(QUIET_S, 100)
    add(book, verdicts[0], listed=True)
    rest = sighting(verdicts[1], sni=None, records=500)
    rest.mid_stream = True
    book.note(rest, None, verdicts[1])
    (pair,) = book.ranked()
    assert (pair.connections, pair.tunnels) == (1, "tunnel" in verdicts)
    assert pair.severity == ("high" if "tunnel" in verdicts else "low")
