"""Which of a host's new connections followed an answer."""

import io

import pytest

from dohwatch_flows.meter import Meter
from tests.flows.traffic import CLIENT, tls_connection
from tests.flows.wire import merged, pcap

LOOKUPS = 8
RESOLVER = tls_connection([80, -200] * LOOKUPS, [1000 * (n // 2) + 30 * (n % 2) for n in range(2 * LOOKUPS)])
ANSWERS = [each.ts_us / 1e6 for each in RESOLVER if len(each.payload) == 200]


def context(delay_s, client="10.0.0.1", server=lambda n: f"198.51.100.{n}"):
    """The resolver's counts, with a connection this long after each of its first five answers."""
    visits = [
        tls_connection([], client=(client, 2000 + n), server=(server(n), 443), start=ts + delay_s)
        for n, ts in enumerate(ANSWERS[:5])
    ]
    meter = Meter()
    (slices,) = [*meter.read(io.BytesIO(pcap(merged(RESOLVER, *visits)))), *meter.finish()]
    return slices.facts[slices.facts["client_port"] == CLIENT[1]][["new_connections", "followed"]].item()


@pytest.mark.parametrize(("delay_s", "followed"), [(0.002, 5), (0.3, 0)])
def test_a_connection_follows_an_answer_only_if_it_comes_at_once(delay_s, followed):
    assert context(delay_s) == (5, followed)


def test_another_hosts_connections_do_not_count():
    assert context(0.002, client="10.0.0.2") == (0, 0)


def test_only_the_first_connection_to_an_address_counts():
    assert context(0.002, server=lambda _: "198.51.100.1") == (1, 1)
