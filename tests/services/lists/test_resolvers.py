from base64 import urlsafe_b64encode

import pytest

from dohwatch.lists.resolvers import read_resolvers
from dohwatch_common.errors import InputError
from dohwatch_flows.addresses import packed


def listed(resolvers, name=None, address=None, port=443):
    return resolvers.evidence(name, (), port, False, address and packed(address)).listed


def stamp(kind, *fields, properties=bytes(8)):
    """Text gets its length in front; bytes stand as they are."""
    body = b"".join(
        each if isinstance(each, bytes) else bytes([len(each)]) + each.encode() for each in fields
    )
    return "sdns://" + urlsafe_b64encode(bytes([kind]) + properties + body).decode().rstrip("=")


TWO_HASHES = b"\xa0" + bytes(32) + b"\x20" + bytes(32)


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
        ("a.example\nsdns://not*base64\n", "line 2: .* not base64"),
        ("sdns://YwAAAAAAAAAAAA\n", "protocol, 0x63, is unknown"),
        ("## a\nA fine resolver.\nsdns://AgcAAAAAAAAA\n", "line 3: .* cut short"),
        ("! Title\n||a.example^\n||com^\n", "line 3"),
        ("||doh*.a.example^\n", "wildcard"),
        ("0.0.0.0 a.example\n0.0.0.0 <b>.example\n", "line 2"),
        ("192.0.2.1 192.0.2.2\n", "several addresses"),
        ("2001:db8::1 2001:db8::2\n", "several addresses"),
        ("a.example at 192.0.2.1\n", "NAME:PORT at ADDRESS"),
        ("# Resolvers\nnot found\n", "no server name"),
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


def test_a_hosts_file_lists_its_names_but_not_their_subdomains_or_the_sinkhole(saved):
    text = """# Title: resolvers
127.0.0.1 localhost localhost.localdomain
255.255.255.255 broadcasthost
fe80::1%lo0 localhost
0.0.0.0 0.0.0.0
0.0.0.0 a.example
192.168.1.2\tB.example c.example # two
:: d.example
"""
    resolvers = read_resolvers(saved(text))
    assert all(listed(resolvers, f"{each}.example") for each in "abcd")
    assert not any(listed(resolvers, name) for name in ("www.a.example", "localhost.localdomain"))
    assert not any(listed(resolvers, address=address) for address in ("0.0.0.0", "192.168.1.2"))


def test_adblock_rules_with_headers_modifiers_and_exceptions(saved):
    text = """[Adblock Plus 2.0]
! Homepage: https://lists.example/
||a.example^
||b.example^$important,dnstype=A|AAAA
|c.example^
||192.0.2.7^
@@||shop.a.example^
||d.example^
||d.example^$badfilter
"""
    resolvers = read_resolvers(saved(text))
    assert all(listed(resolvers, name) for name in ("a.example", "x.a.example", "b.example", "c.example"))
    assert listed(resolvers, address="192.0.2.7")
    for name in ("x.c.example", "shop.a.example", "www.shop.a.example", "d.example", "lists.example"):
        assert not listed(resolvers, name)


@pytest.mark.parametrize(
    ("text", "name", "address"),
    [
        (stamp(2, "192.0.2.1", TWO_HASHES, "r.example:8443", "/dns-query"), "r.example", "192.0.2.1"),
        (stamp(2, "", "", "192.0.2.1", "/dns-query"), None, "192.0.2.1"),
        (stamp(3, "[2001:db8::1]:853", "", "r.example"), "r.example", "2001:db8::1"),
        (stamp(4, ":8853", "", "r.example"), "r.example", None),
        (stamp(5, "r.example", "/dns-query"), "r.example", None),
        (stamp(0x85, "", "", "r.example", "/proxy"), "r.example", None),
        (stamp(1, "192.0.2.1:5443", "k" * 32, "2.dnscrypt-cert.r.example"), None, "192.0.2.1"),
        (stamp(0x81, "192.0.2.1:443", properties=b""), None, "192.0.2.1"),
    ],
)
def test_each_kind_of_stamp(saved, text, name, address):
    resolvers = read_resolvers(saved(text))
    assert listed(resolvers, "r.example") == bool(name)
    assert listed(resolvers, address=address) == bool(address)


def test_the_address_in_a_doh_stamp_says_nothing_of_other_sites_on_it(saved):
    resolvers = read_resolvers(saved(stamp(2, "192.0.2.1", "", "r.example", "/dns-query")))
    assert not listed(resolvers, "shop.example", "192.0.2.1")


def test_only_the_stamps_of_a_markdown_list_count(saved):
    doh = stamp(2, "", "", "r.example", "/dns-query")
    text = f"# Resolvers\n\n    urls = ['https://a.example/']\n\n--\n\n## one\n\nIt keeps no logs.\nhttps://b.example\n\n{doh}\n"
    resolvers = read_resolvers(saved(text))
    assert [listed(resolvers, f"{each}.example") for each in "rab"] == [True, False, False]


def test_lists_joined_to_a_markdown_list_are_not_lost(saved):
    dot = stamp(3, "", "", "r.example")
    markdown = f"# Resolvers\n\nTo use it:\n    a = 'b.c'\n--\n## one\nIt is fast.\n{dot}\n"
    resolvers = read_resolvers(
        saved(f"# ours\na.example\n{markdown}0.0.0.0 b.example\n{markdown}c.example\n")
    )
    assert all(listed(resolvers, f"{each}.example") for each in "rabc")


def test_a_plain_list_with_stamps_and_double_hashes_is_not_markdown(saved):
    text = f"## our own\na.example  # in the office\n0.0.0.0 b.example\n{stamp(3, '', '', 'r.example')}\n"
    assert all(listed(read_resolvers(saved(text)), f"{each}.example") for each in "rab")


def test_a_name_at_an_address_counts_only_there(saved):
    resolvers = read_resolvers(saved("bank.example:8443 at 192.0.2.1\n"))
    assert resolvers.evidence("bank.example", (), 8443, False, packed("192.0.2.1")).decides == "name"
    assert not listed(resolvers, "bank.example", "192.0.2.2", 8443)
    assert not listed(resolvers, "bank.example", "192.0.2.1", 443)
    assert not listed(resolvers, "shop.example", "192.0.2.1", 8443)


def test_comments_alone_are_an_empty_list(saved):
    assert listed(read_resolvers(saved("# Nothing yet\n")), "dns.google")
