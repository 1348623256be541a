import pytest

from dohwatch.lists.allow import read_allow_list
from dohwatch.lists.resolvers import read_resolvers
from dohwatch_common.errors import InputError
from dohwatch_flows.addresses import packed


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "list").write_bytes(text.encode())
        return tmp_path / "list"

    return save


@pytest.mark.parametrize(
    "text",
    [
        "r.example\n",
        "\ufeffOur resolvers\r\n\r\nR.Example.  # the office\r\n",
        "*.r.example",
        "https://r.example:8443/dns-query\n",
        'name\n"r.example";\n;\n',
    ],
)
def test_resolver_names_as_people_write_them(saved, text):
    resolvers = read_resolvers(saved(text))
    assert [resolvers.evidence(name, (), 443, False).listed for name in ("a.r.example", "example")] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.example b.example\n", "line 1: .* write one a line"),
        ("https://a.example/dns-query,https://b.example/dns-query\n", "line 1"),
        ("a.example:443 b.example:443\n", "line 1"),
        ("192.0.2.0/24\n", "line 1"),
        ("2001:db8::/32\n", "line 1"),
        ("a.example\n192.0.2.1@853#b.example\n", "line 2"),
        ("sdns://AgcAAAAAAAAA\na.example\n", "line 1"),
        ("a.example\ncom\n", "line 2"),
        ("", "no server name"),
    ],
)
def test_a_bad_resolver_list_names_the_line(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        read_resolvers(saved(text))


def test_a_listed_address_suggests_dns(saved):
    resolvers = read_resolvers(saved("https://192.0.2.53/dns-query\n2001:db8::53\n"))
    for address in ("192.0.2.53", "2001:db8::53"):
        assert resolvers.evidence(None, (), 443, False, packed(address)).suggests


def test_an_allow_list_needs_both_ends_to_match(saved):
    allow = read_allow_list(
        saved("Sanctioned\n\nServer;Client;Note\n9.9.9.9;10.0.0.0/8;office\n2620:fe::fe;fd00::/8;\n")
    )
    assert allow.allows("10.1.2.3", "9.9.9.9")
    assert allow.allows("fd00::1", "2620:fe::fe")
    assert not allow.allows("192.168.0.1", "9.9.9.9")
    assert not allow.allows("10.1.2.3", "8.8.8.8")


@pytest.mark.parametrize("row", ["10.0.0.0/8,dns.quad9.net", ",9.9.9.9"])
def test_an_allow_list_takes_only_addresses(saved, row):
    with pytest.raises(InputError, match=r"line 2: .* is not an address or a CIDR range"):
        read_allow_list(saved(f"client,server\n{row}\n"))
