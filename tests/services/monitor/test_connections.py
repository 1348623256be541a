"""Live judging against a scan's, and what only live judging has to get right."""

from collections import Counter
from ipaddress import ip_network

import pytest

from dohwatch.detect.allow import AllowList
from dohwatch.detect.matching import Selector
from dohwatch.monitor.connections import CONFIRM_AFTER_S
from dohwatch_common.errors import InputError
from dohwatch_flows.slices import Flag
from dohwatch_models.evidence import logit
from harness.live_link import DEMO
from tests.flows.traffic import START, quic_connection, tls_connection
from tests.flows.wire import merged, pcap
from tests.services.monitor.following import (
    DNS,
    TUNNEL,
    WEB,
    Follower,
    by_size,
    compact,
    ends_of,
    findings,
    findings_of_scan,
    look_ups,
    scanned,
)

BARELY = 1.5


def said(follower):
    return [(event, row.verdict) for event, row in follower.alerts]


@pytest.mark.parametrize("names", [True, False])
def test_the_demo_gives_the_findings_of_its_scan_with_the_same_probabilities(names):
    pairs, rows = Follower(names=names).follow(DEMO).finish().findings.ranked(), scanned(DEMO, names)
    assert findings(pairs) == findings_of_scan(rows)
    assert pairs[0].example.verdict == "tunnel"
    scores = {row.community_id: (row.records, row.p_dns, row.p_tunnel) for row in rows}
    for row in (pair.example for pair in pairs):
        assert (row.records, row.p_dns, row.p_tunnel) == scores[row.community_id]


def test_public_captures_give_the_findings_of_their_scans(shared):
    counts, differing = Counter(), []
    for capture in sorted((shared / "data/captures").rglob("*.pcap*")):
        try:
            expected = findings_of_scan(scanned(capture))
        except InputError:
            continue
        follower = Follower().follow(capture).finish()
        if findings(follower.findings.ranked()) != expected:
            differing.append(capture.name)
        lasting = {(ends, each) for ends, (verdict, _) in expected.items() for each in (verdict, "dns")}
        early = sum((ends_of(row), row.verdict) not in lasting for _, row in follower.alerts)
        counts.update(captures=1, connections=follower.tracker.connections, pairs=len(expected), early=early)
    print(counts)
    assert (counts["pairs"] > 20, differing) == (True, [])


def test_a_name_decides_before_any_record():
    follower = Follower().follow(pcap(tls_connection([], sni="dns.google", closes=False)))
    assert [(row.basis, row.records) for _, row in follower.alerts] == [("name", 0)]


def test_a_slow_tunnel_that_starts_late_escalates_while_the_connection_is_open():
    sizes = DNS * 300 + TUNNEL * 20
    times = [10 * n for n in range(600)] + [10_000 + 3000 * n for n in range(40)]
    follower = Follower(by_size).follow(pcap(tls_connection(sizes, times, closes=False)))
    assert said(follower) == [("new", "dns"), ("escalated", "tunnel")]
    (pair,) = follower.findings.ranked()
    assert (pair.connections, pair.example.records) == (1, 640)
    row = pair.row()
    assert (row.records, row.sizes[:2], row.sizes[-2:]) == (640, DNS, TUNNEL)
    assert row.times_ms[-1] == pytest.approx(times[-1], abs=20)


def test_a_connection_that_only_began_like_dns_is_taken_back_when_it_ends():
    packets = tls_connection(DNS * 10 + WEB, [*range(20), 5000, 5001])
    follower = Follower(by_size).follow(pcap(packets)).wait(1)
    assert (said(follower), follower.findings.ranked()) == ([("new", "dns"), ("retracted", "other")], [])


def test_earlier_short_connections_become_findings_when_the_pool_tips():
    follower = Follower(by_size).follow(look_ups([1, 2], START)).wait(CONFIRM_AFTER_S + 1)
    assert said(follower) == []
    follower.follow(look_ups(range(3, 21), START + 20)).wait(CONFIRM_AFTER_S + 1)
    assert sorted(findings(follower.findings.ranked()).values()) == [("dns", 1)] * 20


def test_connections_that_never_close_are_pooled_and_counted_once():
    short = [quic_connection(DNS * 2, client=("10.0.0.1", 1000 + n), sni="a.example") for n in range(20)]
    follower = Follower(by_size).follow(pcap(merged(*short))).wait(CONFIRM_AFTER_S)
    assert said(follower) == [("new", "dns")]
    assert follower.finish().findings.ranked()[0].connections == 20


@pytest.mark.parametrize(("rest", "alerts"), [([], [("new", "dns")]), (WEB, [])])
def test_a_verdict_near_the_threshold_raises_an_alert_only_if_it_holds(rest, alerts):
    def barely(slices):
        evidence = by_size(slices)
        evidence["dns"] = evidence["dns"].clip(max=logit(compact().card.thresholds.dns) + BARELY)
        return evidence

    sizes = [size for n in range(10) for size in (80 + n, -200 - 3 * n)] + rest
    times = [*range(20), 5000, 5001][: len(sizes)]
    follower = Follower(barely).follow(pcap(tls_connection(sizes, times, closes=False)))
    assert said(follower) == []
    assert said(follower.wait(CONFIRM_AFTER_S)) == alerts


def test_an_api_that_a_scan_finds_nothing_in_raises_no_alert(shared):
    (capture,) = (shared / "cases").glob("api-live.*")
    assert (scanned(capture), said(Follower().follow(capture).finish())) == ([], [])


def test_the_allow_list_silences_dns_but_not_a_tunnel():
    allow = AllowList([Selector(ip_network("10.0.0.0/8"), ip_network("192.0.2.1"))])
    follower = Follower(by_size, allow=allow).follow(pcap(tls_connection(DNS * 20, closes=False)))
    assert said(follower) == []
    follower.follow(pcap(tls_connection(TUNNEL * 20, client=("10.0.0.2", 1), start=START + 5)))
    assert said(follower) == [("new", "tunnel")]


def test_missing_packets_and_a_missing_direction_are_counted():
    lossy, lone = tls_connection(DNS * 20), tls_connection(DNS * 20, client=("10.0.0.2", 1))
    packets = merged(lossy[:20] + lossy[22:], [packet for packet in lone if packet.source[1] == 1])
    tracker = Follower(by_size).follow(pcap(packets)).wait(5).wait(1).tracker
    assert (tracker.connections, +tracker.flawed) == (2, {Flag.GAPS: 1, Flag.ONE_WAY: 1})
