"""Pooled evidence over weeks."""

from dohwatch.detect.pooling import Pool
from dohwatch.monitor.connections import CONFIRM_AFTER_S, DAY_S, KEPT_S
from tests.flows.traffic import START
from tests.models.exchanges.traffic import UNSURE, Lookup, browsing, exfiltration
from tests.services.detect.deciding import pooled, rows_of
from tests.services.detect.test_pooling import one_query_each
from tests.services.monitor.following import Follower, by_size, look_ups


def verdict(detector, group):
    return rows_of(detector, group)[0].verdict


def test_a_resolver_and_its_tunnel_last_a_quiet_week_and_are_gone_in_two_months():
    tunnel = one_query_each(exfiltration(500), tunnel=UNSURE, sni="dns.google")
    detector = pooled(tunnel)
    detector.pool.fade(7)
    assert verdict(detector, tunnel) == "tunnel"
    detector.pool.fade(53)
    assert detector.pool.state() == Pool().state()


def test_a_health_check_does_not_inherit_the_variety_of_the_resolver_before_it():
    checks = one_query_each([Lookup(1, 20)] * 1000, 0)
    detector = pooled(one_query_each(browsing(5000)))
    assert verdict(detector, checks) == "dns"
    for _ in range(7):
        detector.pool.fade(1)
        detector.observe(checks)
    assert verdict(detector, checks) == "undecided"


def test_a_few_look_ups_a_day_still_add_up():
    detector, days = pooled(), [one_query_each(browsing(3, day)) for day in range(7)]
    for day in days:
        detector.pool.fade(1)
        detector.observe(day)
    assert verdict(detector, days[-1]) == "dns"


def test_live_evidence_fades_with_the_days_and_not_when_the_clock_is_set_back():
    follower = Follower(by_size).follow(look_ups(range(1, 21), START)).wait(CONFIRM_AFTER_S + 1)
    tracker, pool = follower.tracker, follower.tracker.detector.pool
    before = pool.state()
    for ts in (START, START + 1, START - 90 * DAY_S):
        tracker.age(ts)
    assert pool.state() == before
    tracker.age(START)
    assert pool.state() == Pool().state()


def test_a_new_resolver_does_not_condemn_the_connections_of_weeks_ago():
    follower, later = (
        Follower(by_size).follow(look_ups([1], START)).wait(CONFIRM_AFTER_S + 1),
        START + 2 * KEPT_S,
    )
    for ts in (START, later):
        follower.tracker.age(ts)
    follower.follow(look_ups(range(3, 23), later)).wait(CONFIRM_AFTER_S + 1)
    assert {row.client_ip for _, row in follower.alerts} == {f"10.0.0.{n}" for n in range(3, 23)}
