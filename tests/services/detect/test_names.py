from ipaddress import IPv6Address

import pytest

from dohwatch.detect.names import Resolvers

QUAD_NINE = IPv6Address("::ffff:9.9.9.9").packed


def evidence(sni=None, alpn=(), port=443, quic=False, address=None):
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
    assert (evidence(**given).decides, evidence(**given).protocol) == (basis, protocol)


@pytest.mark.parametrize(
    "sni", ["notdns.google", "dns.google.example", "google", "www.cloudflare.com", "", None]
)
def test_a_look_alike_is_not_a_known_resolver(sni):
    assert not evidence(sni).decides
    assert not evidence(sni).listed


@pytest.mark.parametrize(
    "given", [{"address": QUAD_NINE}, {"sni": "doh.example.org"}, {"alpn": ("h2", "dot")}]
)
def test_an_address_or_a_resolver_like_name_only_suggests(given):
    assert evidence(**given).suggests
    assert not evidence(**given).decides


@pytest.mark.parametrize(
    "sni", ["www.dotnet.example", "e1.akadns.net", "home.duckdns.org", "www.dot.gov", "cdns.a.example"]
)
def test_a_name_that_merely_holds_such_letters_suggests_nothing(sni):
    assert not evidence(sni).suggests


def test_relays_and_oblivious_doh_are_named():
    assert evidence("mask.icloud.com").relay == "iCloud Private Relay"
    assert "oblivious DoH" in evidence("odoh.cloudflare-dns.com").reason


@pytest.mark.parametrize(
    "sni",
    """
    doh-01.spectrum.com dot.cox.net dns.sb dot.quickline.ch chromium.dns.nextdns.io firefox.dns.nextdns.io
    private.canadianshield.cira.ca protective.joindns4.eu common.dot.dns.yandex.net ams01.dnscry.pt
    phone-abc123.dns.nextdns.io 9y65g5srsm.cloudflare-gateway.com 1a2b3c4d.d.adguard-dns.com
    p2.freedns.controld.com
    1dot1dot1dot1.cloudflare-dns.com family.dns.mullvad.net de-fra.doh.sb any.depth.dns.corp.example
    """.split(),  # noqa: SIM905
)
def test_resolvers_and_the_names_that_they_issue_are_known(sni):
    assert evidence(sni).decides == "name"


@pytest.mark.parametrize(
    "sni",
    """
    abc.proxy.cloudflare-gateway.com proxy.cloudflare-gateway.com policy.public.dns.iij.jp www.dnscry.pt
    www.dns.sb www.dns0.eu www.alidns.com my.nextdns.io api.mullvad.net doh.wa.gov dot.ca.gov doh.gov.ph
    doh.state.fl.us doh.go.th dns.googleapis.com dns-prefetch.cdn.example dns.hetzner.com dns.he.net
    dns.console.aliyun.com dns-manager.registrar.example api.dns.registrar.example dns.com.cn www.doh.co.uk
    resolver.library.college.edu polka-dot.shop.example dns-leak.tools.example
    """.split(),  # noqa: SIM905
)
def test_a_web_site_with_a_misleading_name_gives_no_evidence(sni):
    assert evidence(sni) == evidence("www.example")


@pytest.mark.parametrize(
    "sni",
    ["dns.a.example", "eu-dns2.a.example", "doh-ch.a.co.uk", "fi.doh.a.example", "resolver-eu.a.example"],
)
def test_a_resolver_like_name_suggests(sni):
    assert evidence(sni, ("h2",)).suggests == "name"


def test_dot_names_a_resolver_only_where_the_client_does_not_speak_http():
    assert evidence("dot.a.example").suggests
    assert not evidence("dot.a.example", ("h2",)).suggests


def test_a_listed_domain_does_not_cover_its_known_web_services():
    resolvers = Resolvers(["cloudflare-gateway.com", "public.dns.iij.jp"])
    for name in ("abc.proxy.cloudflare-gateway.com", "policy.public.dns.iij.jp"):
        assert not resolvers.evidence(name, (), 443, False).listed


@pytest.mark.parametrize("sni", ["Cloudflare-ECH.com", "cover.defo.ie", "ech.a.example", "a-ech.example"])
def test_an_ech_cover_name_is_no_name(sni):
    for given in ({}, {"address": QUAD_NINE}, {"port": 853}):
        assert evidence(sni, **given) == evidence(None, **given)._replace(cover=True)


def test_a_cover_name_on_a_block_list_is_still_no_resolver():
    assert not Resolvers(["cloudflare-ech.com"]).evidence("cloudflare-ech.com", (), 443, False).listed


@pytest.mark.parametrize("sni", ["tech.example", "echo.a.example", "speech-api.example", None])
def test_other_names_are_no_covers(sni):
    assert not evidence(sni).cover
