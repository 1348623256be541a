"""Pooled evidence over weeks."""

from dohwatch.detect.pooling import MOST_KEPT, Pool
from dohwatch.monitor.connections import DAY_S, UNDECIDED_KEPT_S
from tests.flows.traffic import START, tls_connection
from tests.flows.wire import merged, pcap
from tests.services.detect.test_pooling import ONE_POLL, ONE_QUERY, RULE, WEB, of_kind
from tests.services.monitor.following import DNS, Follower, by_size

HEALTH_CHECK = ONE_QUERY._replace(dns=RULE.leaning + 1)


def fill(pool, scores, count, kinds=1000):
    for number in range(count):
        pool.add("client", "server", of_kind(scores, number % kinds))
    return pool


def about(pool, scores):
    return pool.about("client", "server", scores, named=True)


def test_a_new_resolver_on_a_busy_web_address_shows_after_a_day():
    pool = fill(fill(Pool(RULE), WEB, 100_000), ONE_QUERY, MOST_KEPT)
    assert not about(pool, ONE_QUERY).resolver
    pool.fade(range(1))
    assert about(fill(pool, ONE_QUERY, MOST_KEPT), ONE_QUERY).resolver


def test_a_resolver_and_its_tunnel_last_a_quiet_week_and_are_gone_in_two_months():
    pool = fill(Pool(RULE), ONE_POLL, 5000)
    pool.fade(range(7))
    assert all(about(fill(pool, ONE_QUERY, 3), ONE_POLL))
    pool.fade(range(7, 60))
    assert pool.state() == Pool(RULE).state()


def test_a_health_check_does_not_inherit_the_variety_of_the_resolver_before_it():
    pool = fill(Pool(RULE), ONE_QUERY, 5000)
    assert about(pool, HEALTH_CHECK).resolver
    for day in range(7):
        pool.fade(range(day, day + 1))
        fill(pool, HEALTH_CHECK, 1000, kinds=1)
    assert not about(pool, HEALTH_CHECK).resolver


def test_a_few_look_ups_a_day_still_add_up():
    pool = Pool(RULE)
    for day in range(7):
        pool.fade(range(day, day + 1))
        for number in range(3):
            pool.add("client", "server", of_kind(ONE_QUERY, 3 * day + number))
    assert about(pool, ONE_QUERY).resolver


def look_ups(clients, start):
    def one(n):
        return tls_connection(DNS, client=(f"10.0.0.{n}", 1000), sni="a.example", start=start + n)

    return pcap(merged(*map(one, clients)))


def test_live_evidence_fades_with_the_days_and_not_when_the_clock_is_set_back():
    follower = Follower(by_size).follow(look_ups(range(1, 21), START)).wait(1)
    tracker, pool = follower.tracker, follower.tracker.detector.pool
    before = pool.state()
    for ts in (START, START + 1, START - 90 * DAY_S):
        tracker.age(ts)
    assert pool.state() == before
    tracker.age(START)
    assert pool.state() == Pool(RULE).state()


def test_a_new_resolver_does_not_condemn_the_connections_of_weeks_ago():
    follower, later = Follower(by_size).follow(look_ups([1, 2], START)).wait(1), START + 2 * UNDECIDED_KEPT_S
    for ts in (START, later):
        follower.tracker.age(ts)
    follower.follow(look_ups(range(3, 23), later)).wait(1)
    assert {row.client_ip for _, row in follower.alerts} == {f"10.0.0.{n}" for n in range(3, 23)}
