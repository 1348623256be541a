import pytest

from dohwatch.lists.files import ListSources, read_lists
from dohwatch_common.errors import InputError
from tests.services.monitor.alerts.samples import row


@pytest.fixture
def allow(tmp_path):
    (tmp_path / "allow.csv").write_text("client,server\n10.0.0.0/8,10.0.0.9\n10.0.0.0/8,9.9.9.9\n")
    return tmp_path / "allow.csv"


def test_allowing_a_proxy_allows_nothing_through_it(allow):
    lists = read_lists(ListSources(allow=allow, proxies=["10.0.0.8/29"]))
    targets = "rogue.example:853", "8.8.8.8:443", "9.9.9.9:443"
    assert [lists.allows(row(server_ip="10.0.0.9", target=each)) for each in targets] == [False, False, True]


@pytest.mark.parametrize("proxies", [[], ["10.0.0.9"]])
def test_a_target_is_believed_only_through_a_named_proxy(allow, proxies):
    lists = read_lists(ListSources(allow=allow, proxies=proxies, own_resolvers=["9.9.9.9"]))
    assert not lists.allows(row(server_ip="203.0.113.66", target="9.9.9.9:443"))


def test_the_networks_own_resolver_is_sanctioned_but_a_tunnel_through_it_is_not():
    lists = read_lists(ListSources(own_resolvers=["192.0.2.0/24, 2001:db8::53"]))
    rows = row(), row(server_ip="2001:db8::53"), row("tunnel"), row(server_ip="9.9.9.9")
    assert list(map(lists.allows, rows)) == [True, True, False, False]


@pytest.mark.parametrize("text", ["proxy.example", "192.0.2.11/2", "10.0.0.1:3128"])
def test_what_is_no_range_is_refused(text):
    with pytest.raises(InputError, match="--proxy takes addresses"):
        read_lists(ListSources(proxies=[text]))
