from ipaddress import ip_network

import pytest

from dohwatch.detect.lists import Lists, Ranges
from dohwatch_flows.flow import Flow
from dohwatch_flows.slices import Flag
from tests.models.exchanges.traffic import FLAGGED, Lookup, browsing, exfiltration
from tests.services.detect.deciding import (
    CARD,
    CLEAR,
    FITS,
    PAGE,
    UNLIKE,
    WEB,
    connections,
    decided,
    pooled,
    rows_of,
)

SESSION, NOTHING = browsing(20), [Flow(sizes=[])]


def verdict_and_basis(group):
    row = decided(group)
    return row.verdict, row.basis


@pytest.mark.parametrize(
    ("lookups", "scores", "verdict"),
    [
        (SESSION, (CLEAR,), "dns"),
        (SESSION, (UNLIKE,), "other"),
        (SESSION + exfiltration(30), (CLEAR, FLAGGED), "tunnel"),
        (exfiltration(30), (CLEAR, FLAGGED), "undecided"),  # posts of some JSON have the same sizes
        (exfiltration(30), (UNLIKE, 9), "other"),  # a tunnel needs DNS
        (exfiltration(3), (CLEAR, 9), "dns"),  # and an amount that matters
        ([Flow(sizes=[90, -130] * 3)], (9,), "undecided"),
        ([Flow(sizes=[90, -130] * 3)], (-9,), "undecided"),
        (NOTHING, (0,), "undecided"),
    ],
)
def test_without_a_name(lookups, scores, verdict):
    assert decided(connections(lookups, *scores)).verdict == verdict


def test_a_shape_that_fits_an_api_as_well_is_undecided_and_offered_for_a_probe():
    rows = [decided(connections([Lookup(1, 20)] * 30, dns / 2)) for dns in range(-16, 24)]
    verdicts = [row.verdict for row in rows]
    assert list(dict.fromkeys(verdicts))[:2] == ["other", "undecided"]
    assert [row.suspected for row in rows] == [verdict == "undecided" for verdict in verdicts]
    assert "dohwatch probe" in rows[verdicts.index("undecided")].reason


def test_the_hosts_other_connections_settle_such_a_shape_and_the_reason_says_so():
    assert decided(connections(SESSION, -2)).verdict != "dns"
    row = decided(connections(SESSION, -2, new_connections=91, followed=75))
    assert row.verdict == "dns"
    assert row.reason.endswith("75 of this host's 91 new connections followed an answer from this server")


@pytest.mark.parametrize(("followed", "new"), [(1, 1), (3, 90)])
def test_a_coincidence_is_not_given_as_the_reason(followed, new):
    row = decided(connections(SESSION, new_connections=new, followed=followed))
    assert row.reason == "its sizes and timing are those of DNS: 20 requests got 20 answers in 1 connection"
    assert row.evidence == ("20 requests got 20 answers in 1 connection",)


def test_where_other_clients_decide_the_reason_gives_their_figures():
    brief, busy = connections(browsing(1), FITS, framing="dot"), connections(SESSION, client="10.0.0.2")
    assert decided(brief).verdict == "undecided"
    (row,), (other,) = (rows_of(pooled(brief, busy), each) for each in (brief, busy))
    assert row.verdict == "dns"
    assert row.reason.startswith("the traffic of all this server's clients is that of DNS: 21 requests")
    assert row.evidence == (row.reason, "1 request got 1 answer in 1 connection")
    assert other.reason.endswith("20 requests got 20 answers in 1 connection")


def test_a_tunnels_reason_and_evidence_give_its_measurements():
    row = decided(connections(exfiltration(81, 185), framing="dot", server_port=853))
    assert row.reason == "81 queries in 4 minutes had names of about 190 characters: roughly 8.7 kB sent"
    assert row.evidence[:2] == (row.reason, "81 requests got 81 answers in 1 connection")


def test_an_ordinary_name_does_not_veto_the_model():
    assert decided(connections(SESSION, sni="www.google.com")).verdict == "dns"


def test_a_known_name_adds_an_alarm_and_does_not_hide_a_tunnel():
    assert verdict_and_basis(connections(browsing(5), UNLIKE, sni="dns.google")) == ("dns", "name")
    assert verdict_and_basis(connections(exfiltration(30), -3, sni="dns.google")) == ("tunnel", "model")


def test_a_page_load_is_not_dns_under_a_resolvers_name():
    page, idle = (decided(connections(each, WEB, 9, sni="dns.google")) for each in ([PAGE], []))
    assert (page.verdict, idle.verdict) == ("other", "dns")
    assert max(page.p_tunnel, idle.p_tunnel) < 0.01


@pytest.mark.parametrize("hint", [{"sni": "doh.a.example"}, {"server": "1.1.1.1", "sni": "www.example"}])
def test_a_telling_name_or_address_lowers_the_bar_but_does_not_decide(hint):
    def least(**names):
        return min(
            dns for dns in range(-12, 12) if decided(connections(SESSION, dns, **names)).verdict == "dns"
        )

    assert UNLIKE < least(**hint) < least()
    assert decided(connections(NOTHING, 0, **hint)).verdict == "undecided"


def test_the_networks_own_resolver_is_known_to_resolve():
    lists = Lists(own_resolvers=Ranges([ip_network("192.0.2.0/24")]))
    assert decided(connections(exfiltration(30), -1), lists=lists).verdict == "tunnel"


def test_without_names_the_model_says_which_protocol():
    protocols = [
        decided(connections(SESSION, framing=each, server_port=8443)).protocol
        for each in ("h1-get", "h3", "dot", "doq")
    ]
    assert protocols == ["doh", "doh", "dot", "doq"]
    assert decided(connections(SESSION, UNLIKE)).protocol is None


def test_what_is_not_dns_is_unlikely_to_be_a_tunnel():
    assert decided(connections(SESSION, -6, 6)).p_tunnel < 0.01
    row = decided(connections(NOTHING, 0))
    assert (row.p_dns, row.p_tunnel) == (None, None)


def test_what_the_capture_shows_in_part_is_never_cleared_but_can_still_be_dns():
    rows = [decided(connections(SESSION, dns, flags=Flag.ONE_WAY.value)) for dns in (-9, 9)]
    assert [row.verdict for row in rows] == ["undecided", "dns"]


def test_the_prior_of_a_real_network_lowers_the_probability_and_changes_no_verdict():
    row = decided(connections(SESSION), card=CARD._replace(prior_shift=-CLEAR))
    assert (row.verdict, row.p_dns) == ("dns", 0.5)
