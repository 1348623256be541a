"""An export stops the findings, and nothing that the network needs."""

import pytest

from dohwatch.detect.lists import Sanctions
from dohwatch.detect.marks import WideMarking
from dohwatch.detect.names import Resolvers
from dohwatch.lists.block_formats import FORMATS
from dohwatch.lists.blocks import Blocker, Domain, Endpoint, Name, NameAt, Pair
from tests.services.lists.found import finding, plain_tunnel

CDN, PROXY = "203.0.113.7", "10.0.0.80"
GOOGLE = finding("8.8.8.8", "dns.google")


def planned(*findings, to="suricata", others=(), marks=(), resolvers=None, trust_names=False, **sanctions):
    known, resolvers = [*findings, *others], resolvers or Resolvers()
    blocker = Blocker(known, [Sanctions(**sanctions)], marks, resolvers, trust_names=trust_names)
    return blocker.plan(findings, FORMATS[to].kinds)


def blocks(*findings, **options):
    return planned(*findings, **options).blocks


def refusal(*findings, **options):
    """Why nothing at all is blocked."""
    plan = planned(*findings, **options)
    assert (plan.blocks, plan.blocked) == ([], 0)
    return "; ".join(plan.left_out)


def test_a_resolvers_own_address_is_blocked_on_the_encrypted_ports_but_not_on_53():
    assert blocks(GOOGLE) == [Endpoint("8.8.8.8", 443), Endpoint("8.8.8.8", 853), Name("dns.google")]


def test_a_shared_address_is_blocked_by_name_only():
    shared = finding(CDN, "dns.google")
    assert blocks(shared) == blocks(shared, to="rpz") == [Name("dns.google")]
    assert "by name only" in refusal(shared, to="nftables")
    assert "by name only" in refusal(finding(CDN), resolvers=Resolvers(shared_addresses=[CDN]))
    assert Endpoint(CDN, 443) in blocks(shared, resolvers=Resolvers(addresses=[CDN]))


def test_port_853_is_blocked_by_itself_on_any_address():
    assert blocks(finding(CDN, port=853)) == [Endpoint(CDN, 853)]
    assert "no name" in refusal(finding(CDN, port=853), to="rpz")


def test_plain_dns_is_blocked_for_its_client_alone():
    assert blocks(finding("8.8.8.8", port=53)) == [Pair("10.0.0.1", "8.8.8.8", 53)]


def test_a_name_that_may_be_forged_is_blocked_only_where_it_was_seen():
    forged = finding(CDN, "www.wikipedia.org", verdict="tunnel")
    assert blocks(forged) == [NameAt("www.wikipedia.org", CDN)]
    assert "--trust-names" in refusal(forged, to="rpz")
    assert "--trust-names" in refusal(finding(CDN, looked_up="www.wikipedia.org"))
    assert blocks(forged, to="rpz", trust_names=True) == [Name("www.wikipedia.org")]
    assert blocks(finding(CDN, "doh.unlisted.example"), to="rpz") == [Name("doh.unlisted.example")]


@pytest.mark.parametrize("name", ["cloudflare-ech.com", "ech.cdn.example"])
def test_an_ech_cover_name_is_never_blocked(name):
    assert "ECH" in refusal(finding(CDN, name), trust_names=True)


def test_a_plain_tunnel_is_blocked_by_its_domain_and_never_by_its_resolver():
    tunnel = plain_tunnel("t.example")
    assert blocks(tunnel) == blocks(tunnel, to="rpz") == [Domain("t.example")]
    assert blocks(plain_tunnel("t.example", "10.0.0.53"), own_resolvers=["10.0.0.53"]) == [
        Domain("t.example")
    ]
    assert "by its domain" in refusal(tunnel, to="nftables")
    for domain in (".", None):
        assert "no domain" in refusal(plain_tunnel(domain))


@pytest.mark.parametrize("verdict", ["dns", "tunnel"])
@pytest.mark.parametrize(
    ("sanctions", "reason"),
    [
        ({"own_resolvers": ["8.8.8.0/24"]}, "own resolver"),
        ({"own_resolvers": ["10.0.0.1"]}, "forwards to it"),
        ({"servers": ["8.8.8.8"]}, "sanctioned"),
        ({"names": ["dns.google"]}, "sanctioned"),
        ({"names": ["*.google"]}, "sanctioned"),
    ],
)
def test_an_own_or_sanctioned_resolver_stays_open_by_address_and_by_name(verdict, sanctions, reason):
    assert reason in refusal(finding("8.8.8.8", "dns.google", verdict=verdict), **sanctions)


def test_a_tunnel_through_what_may_be_an_own_resolver_waits_for_the_list_of_those():
    tunnel = finding("10.0.0.53", "doh.corp.example", verdict="tunnel", port=853)
    assert "--own-resolvers" in refusal(tunnel)
    assert len(blocks(tunnel, own_resolvers=["10.0.0.54"])) == 2


@pytest.mark.parametrize(
    "fields", [{"status": "false"}, {"status": "sanctioned"}, {"allowed": True}, {"client": "10.0.0.53"}]
)
def test_what_one_client_may_use_is_not_blocked_for_another(fields):
    other = finding("8.8.8.8", "dns.google", **{"client": "10.0.0.2"} | fields)
    options = {"others": [other], "own_resolvers": ["10.0.0.53"]}
    assert refusal(GOOGLE, **options)
    assert refusal(finding("8.8.8.8"), **options)
    assert refusal(finding("8.8.4.4", "dns.google"), **options)
    assert len(blocks(finding("9.9.9.9", "dns.quad9.net"), **options)) == 3


@pytest.mark.parametrize("about", [{"server": "8.8.8.8", "name": "dns.google"}, {"name": "dns.google"}])
def test_a_false_mark_counts_though_its_finding_is_gone(about):
    assert "false" in refusal(GOOGLE, marks=[WideMarking(status="false", **about).mark(0)])


def test_a_handled_finding_is_still_blocked_and_a_client_that_may_use_anything_changes_nothing():
    assert blocks(finding("8.8.8.8", "dns.google", status="handled"), servers=["0.0.0.0/0"]) == blocks(GOOGLE)


def test_an_address_that_may_serve_a_sanctioned_name_is_blocked_by_its_other_names_only():
    ours = {"names": ["ours.dns.nextdns.io"]}
    assert blocks(finding("45.90.28.0", "theirs.dns.nextdns.io"), **ours) == [Name("theirs.dns.nextdns.io")]
    assert refusal(finding("45.90.28.0"), **ours)
    assert blocks(GOOGLE, **ours) == blocks(GOOGLE)


@pytest.mark.parametrize(
    "sanctions", [{"domains": ["t.example"]}, {"domains": ["a.b.t.example"]}, {"names": ["doh.b.t.example"]}]
)
def test_a_domain_stays_open_if_anything_in_it_is_sanctioned(sanctions):
    assert "sanctioned" in refusal(plain_tunnel("b.t.example"), **sanctions)
    assert blocks(plain_tunnel("b.not.example"), **sanctions) == [Domain("b.not.example")]


@pytest.mark.parametrize("proxies", [[], [PROXY]])
def test_a_proxys_address_is_never_blocked(proxies):
    through = finding(PROXY, "dns.google", port=853, target="dns.google:443")
    direct = finding(PROXY, "cdn.example", port=853)
    assert blocks(through, direct, proxies=proxies) == [Name("dns.google")]


def test_only_a_named_proxy_vouches_for_its_target():
    named, numbered = finding(PROXY, target="cdn.example:443"), finding(PROXY, target="8.8.8.8:443")
    assert refusal(named, numbered)
    assert blocks(named, proxies=[PROXY]) == [Name("cdn.example")]
    assert Endpoint("8.8.8.8", 443) in blocks(numbered, proxies=[PROXY])


@pytest.mark.parametrize(
    "name",
    [
        *("com", "co.uk", "github.io", "duckdns.org", "in-addr.arpa", "localhost", "a.kawasaki.jp"),
        *(
            'a";sid:1;).example',
            "a.example\n* CNAME .",
            r"a\x20b.example",
            "*.example.org",
            "$INCLUDE.example",
        ),
        *(
            "a..example",
            " a.example",
            "é.example",
            "192.0.2.1",
            "a" * 64 + ".example",
            "a." * 120 + "example",
        ),
        *("1.0.0.0.0.rpz-ip", "1.0.0.0.0.rpz-client-ip", "com.rpz-nsdname"),
    ],
)
def test_no_public_suffix_and_no_invalid_name_is_ever_written(name):
    for each in (finding(CDN, name), plain_tunnel(name)):
        reasons = refusal(each, trust_names=True)
        assert "public suffix" in reasons or "not a valid host name" in reasons
