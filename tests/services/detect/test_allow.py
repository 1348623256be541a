from ipaddress import ip_address, ip_network

from hypothesis import given
from hypothesis import strategies as st

from dohwatch.detect.allow import AllowList
from dohwatch.detect.matching import Selector
from tests.services.monitor.alerts.samples import row

ADDRESSES = st.sampled_from(["10.0.0.1", "10.0.0.130", "10.9.0.1", "0.0.0.1", "::1", "::a00:1", "fd00::1"])
RANGES = st.builds(lambda host, bits: ip_network((host, bits), strict=False), ADDRESSES, st.integers(0, 32))


@given(st.lists(st.tuples(RANGES, RANGES), max_size=8), ADDRESSES, ADDRESSES)
def test_the_index_allows_what_some_rule_covers(rules, client, server):
    covered = any(
        ip_address(client) in clients and ip_address(server) in servers for clients, servers in rules
    )
    assert (
        AllowList(Selector(*rule) for rule in rules).allows(row(client_ip=client, server_ip=server))
        == covered
    )
