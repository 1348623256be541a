from ipaddress import ip_address, ip_network

import pytest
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


QUAD9, NAME, PROXY = ip_network("9.9.9.9"), "dns.quad9.net", "10.0.0.9"
BY_NAME, AT_ADDRESS = Selector(name=NAME), Selector(server=QUAD9, name=NAME)


@pytest.mark.parametrize(
    ("rule", "connection", "allowed"),
    [
        (BY_NAME, {"sni": NAME}, False),
        (BY_NAME, {"sni": NAME, "looked_up": NAME}, True),
        (BY_NAME, {"sni": None, "looked_up": NAME}, True),
        (BY_NAME, {"sni": "other.example", "looked_up": NAME}, False),
        (BY_NAME, {"sni": f"x.{NAME}", "looked_up": f"x.{NAME}"}, False),
        (BY_NAME, {"sni": NAME, "looked_up": NAME, "verdict": "tunnel"}, False),
        (BY_NAME, {"sni": NAME, "target": f"{NAME}:443", "server_ip": PROXY}, True),
        (BY_NAME, {"sni": NAME, "target": "rogue.example:443", "server_ip": PROXY}, False),
        (BY_NAME, {"sni": NAME, "target": f"{NAME}:443"}, False),
        (Selector(name="*.quad9.net"), {"sni": NAME, "looked_up": NAME}, True),
        (Selector(name="*.quad9.net"), {"sni": "notquad9.net", "looked_up": "notquad9.net"}, False),
        (AT_ADDRESS, {"sni": NAME, "server_ip": "9.9.9.9"}, True),
        (AT_ADDRESS, {"sni": "other.example", "server_ip": "9.9.9.9"}, False),
        (AT_ADDRESS, {"sni": NAME, "looked_up": NAME}, False),
        (Selector(server=QUAD9, port=853), {"server_ip": "9.9.9.9", "server_port": 853}, True),
        (Selector(server=QUAD9, port=853), {"server_ip": "9.9.9.9"}, False),
        (Selector(server=QUAD9, port=853), {"server_ip": PROXY, "target": "9.9.9.9:853"}, True),
    ],
)
def test_a_name_counts_only_with_an_address_behind_it(rule, connection, allowed):
    assert AllowList([rule]).allows(row(**connection), [PROXY]) == allowed
