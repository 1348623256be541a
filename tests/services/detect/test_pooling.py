from collections import Counter

import pytest
from msgspec import msgpack

from dohwatch.detect.pooling import Pool
from dohwatch.detect.verdicts import Rule
from dohwatch_models.card import ModelCard
from dohwatch_models.evidence import Scores
from dohwatch_models.manifest import Thresholds
from tests.services.detect.deciding import decided

RULE = Rule(ModelCard("", Thresholds(dns=0.95, tunnel=0.95)))  # a logit of 2.9
ONE_QUERY, ONE_POLL = Scores(4, 2.7, -4, 1), Scores(4, 2.7, 4, 1)
BORDERLINE, WEB = Scores(20, 3.2, -5, 1), Scores(60, -9, 0, 0)


def of_kind(scores, kind):
    return scores._replace(asked=kind, answered=kind)


def verdicts(*connections, named=True, kinds=1000):
    """Each connection is (client, server, scores); the verdicts come counted by their scores."""
    pool = Pool(RULE)
    for number, (client, server, scores) in enumerate(connections):
        pool.add(client, server, of_kind(scores, number % kinds))
    return Counter(
        (
            scores,
            decided(RULE, scores, pooled=pool.about(client, server, scores, named=named)).verdict,
        )
        for client, server, scores in connections
    )


def test_twenty_one_query_connections_make_a_finding_and_three_do_not():
    assert verdicts(*[("a", "s", ONE_QUERY)] * 20) == {(ONE_QUERY, "dns"): 20}
    assert verdicts(*[("a", "s", ONE_QUERY)] * 3) == {(ONE_QUERY, "undecided"): 3}


def test_a_health_check_proves_nothing_by_repeating_itself():
    probe = Scores(4, 1.5, -4, 1)
    assert verdicts(*[("a", "s", probe)] * 500, kinds=2) == {(probe, "undecided"): 500}
    assert verdicts(*[("a", "s", probe)] * 20) == {(probe, "dns"): 20}


@pytest.mark.parametrize("varied", ["asked", "answered"])
def test_an_api_whose_requests_or_answers_alone_vary_is_no_resolver(varied):
    pool, call = Pool(RULE), Scores(4, 1.5, -4, 1)
    for number in range(500):
        pool.add("a", "s", call._replace(**{varied: number}))
    assert not pool.about("a", "s", call, named=True).resolver


def test_a_resolver_stays_one_in_a_state_that_kept_no_answers():
    pool, query = Pool(RULE), Scores(4, 1.5, -4, 1)
    for number in range(20):
        pool.add("a", "s", of_kind(query, number))
    servers, pairs = msgpack.decode(pool.state())
    del servers["s"]["answers"]
    pool.restore(msgpack.encode((servers, pairs)))
    assert pool.about("a", "s", query, named=True).resolver


def test_a_clear_connection_vouches_for_its_own_clients_short_ones_only():
    clear = Scores(40, 5, -5, 1)
    found = verdicts(("a", "s", clear), ("a", "s", ONE_QUERY), ("a", "s", WEB), ("b", "s", ONE_POLL))
    assert found == {(clear, "dns"): 1, (ONE_QUERY, "dns"): 1, (WEB, "other"): 1, (ONE_POLL, "undecided"): 1}
    assert (ONE_QUERY, "dns") not in verdicts(("a", "s", BORDERLINE), ("a", "s", ONE_QUERY))


def test_connections_to_different_servers_do_not_add_up():
    assert verdicts(*[("a", server, ONE_QUERY) for server in range(20)]) == {(ONE_QUERY, "undecided"): 20}


def test_a_tunnel_spread_over_short_connections_condemns_only_its_own_client():
    found = verdicts(*[("a", "s", ONE_POLL)] * 20, *[("b", "s", ONE_QUERY)] * 20, ("b", "s", ONE_POLL))
    assert found == {(ONE_POLL, "tunnel"): 20, (ONE_QUERY, "dns"): 20, (ONE_POLL, "dns"): 1}


def test_hosts_behind_one_address_neither_hide_a_tunnel_nor_share_its_verdict():
    found = verdicts(*[("nat", "s", ONE_POLL)] * 30, *[("nat", "s", ONE_QUERY)] * 200)
    assert found == {(ONE_POLL, "tunnel"): 30, (ONE_QUERY, "dns"): 200}


def test_a_few_tunnel_connections_count_only_where_they_are_a_third_of_the_clients():
    resolver = [("b", "s", ONE_QUERY)] * 20
    assert verdicts(*resolver, *[("a", "s", ONE_POLL)] * 3)[ONE_POLL, "tunnel"] == 3
    assert verdicts(*resolver, *[("b", "s", ONE_POLL)] * 3)[ONE_POLL, "tunnel"] == 0


def test_a_busy_clients_few_odd_queries_are_no_tunnel():
    assert (ONE_POLL, "tunnel") not in verdicts(*[("a", "s", ONE_POLL)] * 12, *[("a", "s", ONE_QUERY)] * 2000)


def test_a_web_server_hides_no_dns_and_its_small_requests_do_not_add_up():
    found = verdicts(*[("a", "s", WEB)] * 30, ("a", "s", BORDERLINE), *[("a", "s", ONE_QUERY)] * 20)
    assert found == {(WEB, "other"): 30, (BORDERLINE, "dns"): 1, (ONE_QUERY, "undecided"): 20}


def test_a_resolver_and_web_sites_on_one_nameless_address_keep_their_own_verdicts():
    found = verdicts(*[("a", "s", WEB)] * 100, *[("a", "s", ONE_QUERY)] * 20, named=False)
    assert found == {(WEB, "other"): 100, (ONE_QUERY, "dns"): 20}


def test_a_full_pool_forgets_the_quietest_and_counts_it():
    pool = Pool(RULE, capacity=5)
    for quiet in range(20):
        pool.add("a", "busy", of_kind(ONE_QUERY, quiet))
        pool.add("a", quiet, WEB)
    assert pool.about("a", "busy", ONE_QUERY, named=True).resolver.startswith("20 connections")
    assert pool.evictions == 16
