from ipaddress import IPv6Address

import pytest

from dohwatch.detect.names import Resolvers

QUAD_NINE = IPv6Address("::ffff:9.9.9.9").packed


def clue(sni=None, alpn=(), port=443, quic=False, address=None):
    return Resolvers(["dns.corp.example"]).evidence(sni, alpn, port, quic, address)


@pytest.mark.parametrize(
    ("given", "basis", "protocol"),
    [
        ({"sni": "dns.google"}, "name", "doh"),
        ({"sni": "Mozilla.Cloudflare-DNS.com."}, "name", "doh"),
        ({"sni": "dns.corp.example", "port": 853}, "name", "dot"),
        ({"alpn": ("dot",), "port": 443}, "alpn", "dot"),
        ({"alpn": ("doq-i02",), "port": 784, "quic": True}, "alpn", "doq"),
        ({"port": 853, "quic": True}, "port", "doq"),
    ],
)
def test_what_decides(given, basis, protocol):
    assert (clue(**given).decides, clue(**given).protocol) == (basis, protocol)


@pytest.mark.parametrize(
    "sni", ["notdns.google", "dns.google.example", "google", "www.cloudflare.com", "", None]
)
def test_a_look_alike_is_not_a_known_resolver(sni):
    assert not clue(sni).decides
    assert not clue(sni).listed


@pytest.mark.parametrize(
    "given", [{"address": QUAD_NINE}, {"sni": "doh.example.org"}, {"alpn": ("h2", "dot")}]
)
def test_an_address_or_a_telling_name_only_suggests(given):
    assert clue(**given).suggests
    assert not clue(**given).decides


@pytest.mark.parametrize(
    "sni", ["www.dotnet.example", "e1.akadns.net", "home.duckdns.org", "www.dot.gov", "cdns.a.example"]
)
def test_a_name_that_merely_holds_such_letters_suggests_nothing(sni):
    assert not clue(sni).suggests


def test_relays_and_oblivious_doh_are_named():
    assert clue("mask.icloud.com").relay == "iCloud Private Relay"
    assert "oblivious DoH" in clue("odoh.cloudflare-dns.com").reason
