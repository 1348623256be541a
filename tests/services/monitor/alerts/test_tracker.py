from collections import Counter

import pytest

from dohwatch.detect.finding import Counted, finding_id
from dohwatch.detect.marks import FindingMarking, Marks
from dohwatch.monitor.alerts.tracker import KEPT_S, AlertTracker
from tests.services.monitor.alerts.samples import NOW, row

QUIET_S = 3600


def add(tracker, verdict="dns", **changes):
    tracker.note(row(verdict, **changes), None)


def counts(tracker):
    return Counter(finding.severity for finding in tracker.ranked())


def alerts(tracker, now=NOW):
    return [(alert.event, alert.severity, alert.row.client_ip) for _, alert in tracker.release(now)]


def test_a_pair_alerts_once_whatever_its_ports_names_and_transports():
    tracker = AlertTracker(QUIET_S, 100)
    for port in range(5):
        add(tracker, port=port, sni=f"{port}.example", transport=("tcp", "quic")[port % 2])
        assert alerts(tracker) == ([] if port else [("new", "medium", "10.0.0.1")])
    assert [pair.connections for pair in tracker.ranked()] == [5]


def test_ids_never_change_and_tell_apart_vlans_and_what_lies_behind_a_proxy():
    assert finding_id(row()) == "eb082a603930a698"
    assert len(set(map(finding_id, [row(), row(vlan=10), row(target="b.example:443")]))) == 3


def test_becoming_a_tunnel_breaks_the_quiet_period_and_ordinary_use_does_not_hide_it():
    tracker = AlertTracker(QUIET_S, 100)
    add(tracker, listed=True)
    assert alerts(tracker) == [("new", "low", "10.0.0.1")]
    tracker.note(row("tunnel", at=NOW + 1), Counted("dns", 3000, 6000))
    assert alerts(tracker, NOW + 1) == [("escalated", "high", "10.0.0.1")]
    add(tracker, port=2, at=NOW + 2 * QUIET_S)
    assert alerts(tracker, NOW + 2 * QUIET_S) == []
    assert [(pair.severity, pair.connections, pair.period.last_ts) for pair in tracker.ranked()] == [
        ("high", 2, NOW + 1)
    ]


def test_a_pair_alerts_again_only_for_traffic_after_the_quiet_period():
    tracker = AlertTracker(QUIET_S, 100)
    add(tracker, records=500)
    alerts(tracker)
    add(tracker, port=2, at=NOW + QUIET_S - 1)
    assert alerts(tracker, NOW + 5 * QUIET_S) == []
    add(tracker, port=3, at=NOW + 5 * QUIET_S)
    ((_, alert),) = tracker.release(NOW + 5 * QUIET_S)
    assert (alert.event, alert.row.client_port) == ("repeated", 3)


def test_over_the_rate_cap_alerts_wait_and_tunnels_go_first():
    tracker = AlertTracker(QUIET_S, 6)
    for client in range(20):
        add(tracker, client=client)
    assert (len(alerts(tracker)), tracker.waiting) == (6, 14)
    add(tracker, "tunnel", client=99)
    assert alerts(tracker, NOW + 9) == []
    assert alerts(tracker, NOW + 11) == [("new", "high", "10.0.0.99")]
    later = [alert for minute in (1, 2, 3) for alert in alerts(tracker, NOW + 11 + 60 * minute)]
    assert [client for _, _, client in later] == [f"10.0.0.{client}" for client in range(6, 20)]


def test_an_alert_whose_finding_does_not_last_is_retracted():
    tracker = AlertTracker(QUIET_S, 100)
    counted = tracker.note(row("tunnel"), None)
    alerts(tracker)
    counted = tracker.note(row("dns"), counted)
    assert (alerts(tracker), counts(tracker)) == ([("retracted", "high", "10.0.0.1")], {"medium": 1})
    tracker.note(row("other"), counted)
    assert (alerts(tracker), tracker.ranked()) == ([("retracted", "medium", "10.0.0.1")], [])
    add(tracker, port=2)
    assert alerts(tracker) == [("new", "medium", "10.0.0.1")]


def test_a_live_finding_counts_every_connection_and_its_bytes_as_they_grow():
    tracker = AlertTracker(QUIET_S, 100)
    add(tracker, at=NOW - 60, port=1)
    counted = tracker.note(row("tunnel"), None)
    tracker.note(row("tunnel", bytes_up=50_000, last_ts=NOW + 9), counted)
    add(tracker, "tunnel", port=2)
    shown = tracker.ranked()[0].row()
    assert (shown.connections, shown.bytes_up, shown.bytes_down, shown.bytes) == (2, 53_000, 12_000, 65_000)
    assert (shown.first_ts, shown.last_ts) == (NOW, NOW + 9)
    assert [(period.verdict, period.connections) for period in shown.timeline] == [("dns", 1), ("tunnel", 2)]


def test_what_is_taken_back_before_its_alert_gives_none():
    tracker = AlertTracker(QUIET_S, 100)
    add(tracker)
    tracker.note(row("other"), Counted("dns", 3000, 6000))
    assert alerts(tracker) == []


def test_a_flood_of_pairs_pushes_out_no_tunnel_and_is_counted():
    tracker = AlertTracker(QUIET_S, 1, capacity=10)
    add(tracker, "tunnel", client=99)
    for client in range(30):
        add(tracker, client=client)
    assert counts(tracker) == {"high": 1, "medium": 10}
    assert (tracker.evictions, tracker.lost_alerts, tracker.waiting) == (20, 20, 11)


@pytest.mark.parametrize(
    "verdicts", [("dns", "dns"), ("tunnel", "dns"), ("tunnel", "tunnel"), ("dns", "tunnel")]
)
def test_the_rest_of_a_connection_after_a_restart_is_not_counted_again_and_keeps_its_name(verdicts):
    tracker = AlertTracker(QUIET_S, 100)
    add(tracker, verdicts[0], listed=True)
    rest = row(verdicts[1], sni=None, records=500)
    tracker.note(rest, None, mid_stream=True)
    (pair,) = tracker.ranked()
    assert (pair.connections, pair.verdict == "tunnel") == (1, "tunnel" in verdicts)
    assert pair.severity == ("high" if "tunnel" in verdicts else "low")


def test_quiet_findings_expire_but_a_tunnel_only_once_it_is_marked():
    tracker = AlertTracker(QUIET_S, 100)
    add(tracker, "dns", client=1)
    add(tracker, "tunnel", client=2)
    tracker.expire(NOW + KEPT_S - 1)
    assert counts(tracker) == {"high": 1, "medium": 1}
    tracker.expire(NOW + KEPT_S + 1)
    (tunnel,) = tracker.ranked()
    tracker.marks = Marks([FindingMarking(status="handled").own_mark(tunnel, tracker.marks.proxies, NOW + 1)])
    tracker.expire(NOW + KEPT_S + 1)
    assert (tunnel.severity, tracker.ranked()) == ("high", [])


def test_behind_the_rate_cap_only_a_tunnel_is_urgent():
    tracker = AlertTracker(QUIET_S, 2)
    urgent = [tracker.is_urgent(NOW)]
    for client, verdict in enumerate(["dns", "dns", "dns", "tunnel"]):
        add(tracker, verdict, client_ip=f"10.0.0.{client}")
        urgent.append(tracker.is_urgent(NOW))
    assert urgent == [False, True, True, False, True]
