import weakref

import numpy as np
import pytest
from msgspec import DecodeError, msgpack

from dohwatch.detect.detector import Detector
from dohwatch.detect.pooling import NOWHERE, Pool, Tallies
from dohwatch_flows.addresses import packed
from dohwatch_flows.flow import Flow
from dohwatch_models.bundle import load
from dohwatch_models.exchanges import WIDTH
from tests.models.exchanges.traffic import UNSURE, Lookup, browsing, exfiltration
from tests.services.detect.deciding import FITS, PAGE, WEB, connections, pooled, rows_of, verdicts


def one_query_each(lookups, dns=FITS, **options):
    return connections(lookups, dns, each=1, framing="dot", **options)


def test_twenty_one_query_connections_make_a_finding_and_one_does_not():
    assert verdicts(one_query_each(browsing(20))) == ["dns"]
    assert verdicts(one_query_each(browsing(1))) == ["undecided"]


def test_a_health_check_proves_nothing_by_repeating_itself():
    assert verdicts(one_query_each([Lookup(1, 20)] * 500, 0)) == ["undecided"]
    assert verdicts(one_query_each(browsing(500), 0)) == ["dns"]


def test_a_resolver_is_one_for_its_other_clients_but_its_pages_are_not_dns():
    groups = (
        connections(browsing(40)),
        one_query_each(browsing(1), client="10.0.0.2"),
        connections([PAGE], WEB),
    )
    assert verdicts(*groups) == ["dns", "dns", "other"]


@pytest.mark.parametrize(("followed", "verdict"), [(1, "undecided"), (2, "dns")])
def test_one_coincidence_on_every_host_makes_no_resolver(followed, verdict):
    context = {"new_connections": followed, "followed": followed}
    hosts = [connections(browsing(5), -1.5, client=f"10.0.1.{host}", **context) for host in range(40)]
    assert set(verdicts(*hosts)) == {verdict}


def test_connections_to_different_servers_or_names_do_not_add_up():
    by_address = [one_query_each(browsing(1, n), server=f"192.0.2.{n}") for n in range(20)]
    by_name = [one_query_each(browsing(1, n), sni=f"site{n}.example") for n in range(20)]
    assert set(verdicts(*by_address, *by_name)) == {"undecided"}


def test_a_tunnel_spread_over_short_connections_condemns_only_its_own_client():
    tunnel = one_query_each(exfiltration(30), tunnel=UNSURE)
    neighbour = one_query_each(browsing(20) + exfiltration(1), client="10.0.0.2")
    same_address_in_another_vlan = one_query_each(browsing(20) + exfiltration(1), vlan=7)
    assert verdicts(tunnel, neighbour, same_address_in_another_vlan) == ["tunnel", "dns", "dns"]


def test_hosts_behind_one_address_neither_hide_a_tunnel_nor_share_its_verdict():
    tunnel = one_query_each(exfiltration(30), tunnel=UNSURE)
    assert verdicts(tunnel, one_query_each(browsing(200))) == ["tunnel", "dns"]


def test_a_busy_clients_few_long_names_are_no_tunnel():
    assert verdicts(one_query_each(browsing(2000) + exfiltration(12))) == ["dns"]


def test_a_resolver_and_web_sites_on_one_address_and_name_keep_their_own_verdicts():
    pages, queries = connections([PAGE] * 100, WEB), one_query_each(browsing(20))
    assert verdicts(pages, queries) == ["other", "dns"]


def test_withdrawing_connections_undoes_observing_them():
    first, more = one_query_each(browsing(1)), one_query_each(browsing(20))
    detector = pooled(first, more)
    detector.withdraw(more)
    assert np.allclose(detector.pool.pairs.sums[:3], pooled(first).pool.pairs.sums[:3], atol=1e-3)
    assert rows_of(detector, first)[0].verdict == "undecided"


def test_a_full_pool_forgets_the_quietest_and_counts_it():
    tallies = Tallies(5)
    for quiet in range(20):
        tallies.add([b"busy", b"%d" % quiet], np.ones((2, WIDTH), np.float32), np.ones((2, 2)))
    busy, forgotten, last = tallies.rows_of([b"busy", b"0", b"19"])
    assert (tallies.sums[busy, 0], forgotten, tallies.sums[last, 0], tallies.evictions) == (
        20,
        NOWHERE,
        1,
        16,
    )


def test_a_saved_pool_gives_the_same_verdicts():
    tunnel, later = one_query_each(exfiltration(30) + browsing(20), tunnel=UNSURE), pooled()
    later.pool.restore(pooled(tunnel).pool.state())
    assert rows_of(later, tunnel) == rows_of(pooled(tunnel), tunnel)
    assert rows_of(later, tunnel)[0].verdict == "tunnel"


@pytest.mark.parametrize("change", [{"format": 3}, {"pairs": {"keys": [b"1"], "sums": b"", "spans": b""}}])
def test_a_pool_of_another_format_or_size_is_refused(change):
    with pytest.raises(DecodeError):
        Pool().restore(msgpack.encode(msgpack.decode(Pool().state()) | change))


def test_a_resolver_that_release_0_3_0_had_pooled_is_still_one():
    server, client = (packed("192.0.2.1"), 443, False, None, None), (packed("10.0.0.1"), 0)
    tally = {"near": 40, "near_total": 40 * 3.0, "kinds": 0xFFFF, "answers": 0xFFFF}
    query, detector = connections([Flow(sizes=[90, -130])], FITS), pooled()
    detector.pool.restore(msgpack.encode(({server: tally}, {(client, server): {"near": 40}})))
    detector.observe(query)
    assert (rows_of(detector, query)[0].verdict, verdicts(query)) == ("dns", ["undecided"])


def test_a_pool_is_freed_with_its_detector_and_does_not_wait_for_the_collector():
    detector = Detector(load().card)
    pool = weakref.ref(detector.pool)
    del detector
    assert pool() is None
