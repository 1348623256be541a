import pytest

from dohwatch.lists.allow import read_allow_list
from dohwatch_common.errors import InputError
from tests.services.monitor.alerts.samples import row


def test_an_allow_list_needs_both_ends_to_match(saved):
    allow = read_allow_list(
        saved("Sanctioned\n\nServer;Client;Note\n9.9.9.9;10.0.0.0/8;office\n2620:fe::fe;fd00::/8;\n")
    )
    assert allow.allows(row(client_ip="10.1.2.3", server_ip="9.9.9.9"))
    assert allow.allows(row(client_ip="fd00::1", server_ip="2620:fe::fe"))
    assert not allow.allows(row(client_ip="192.168.0.1", server_ip="9.9.9.9"))
    assert not allow.allows(row(client_ip="10.1.2.3", server_ip="8.8.8.8"))


@pytest.mark.parametrize("row", ["10.0.0.0/8,dns.quad9.net", ",9.9.9.9"])
def test_an_allow_list_takes_only_addresses(saved, row):
    with pytest.raises(InputError, match=r"line 2: .* is not an address or a CIDR range"):
        read_allow_list(saved(f"client,server\n{row}\n"))
