import pytest

from dohwatch.detect.names import NO_NAME_EVIDENCE, Resolvers
from dohwatch.detect.verdicts import Rule
from dohwatch_flows.addresses import packed
from dohwatch_flows.slices import Flag
from dohwatch_models.card import ModelCard
from dohwatch_models.evidence import Scores
from dohwatch_models.manifest import Thresholds
from tests.services.detect.deciding import decided

RULE = Rule(ModelCard("", Thresholds(dns=0.9, tunnel=0.9)))  # a logit of 2.2


def decide(records, dns, tunnel=-5.0, sni=None, http=1.0, quic=False):
    names = Resolvers().evidence(sni, (), None, quic) if sni else NO_NAME_EVIDENCE
    return decided(RULE, Scores(records, dns, tunnel, http), names, quic=quic)


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [
        ((14, 3), "dns"),
        ((14, 2), "other"),
        ((8, 2.8), "other"),  # an exchange or two must be surer
        ((8, 4), "dns"),
        ((14, 3, 3), "tunnel"),
        ((50_000, 3, 3), "dns"),  # among so many stretches, one scores that by chance
        ((50_000, 3, 6), "tunnel"),
        ((8, -5, 9), "other"),
        ((7, 9), "undecided"),
        ((7, -9), "undecided"),
        ((0, 0), "undecided"),
    ],
)
def test_the_model_alone(scores, verdict):
    assert decide(*scores).verdict == verdict


def test_an_ordinary_name_does_not_veto_the_model():
    assert decide(20, 3, sni="www.google.com").verdict == "dns"


def test_a_known_name_adds_an_alarm_and_does_not_hide_a_tunnel():
    assert verdict_and_basis(decide(20, -8, sni="dns.google")) == ("dns", "name")
    assert verdict_and_basis(decide(20, 3, 3, sni="dns.google")) == ("tunnel", "model")


def test_a_download_from_a_resolvers_web_site_is_no_tunnel():
    download = decide(20, -8, 9, sni="dns.google")
    assert download.verdict == "dns"
    assert download.p_tunnel < 0.01


def test_a_telling_name_lowers_the_bar_but_does_not_decide():
    assert [decide(20, dns, sni="doh.a.example").verdict for dns in (-1, -3)] == ["dns", "other"]
    assert decide(4, 0, sni="doh.a.example").verdict == "dns"
    assert decide(0, 0, sni="doh.a.example").verdict == "undecided"


def test_a_resolvers_address_lowers_the_bar_less_since_sites_share_it():
    names = Resolvers().evidence("www.example", (), 443, False, packed("1.1.1.1"))
    verdicts = [decided(RULE, Scores(20, dns, -5, 1), names).verdict for dns in (0, -2)]
    assert verdicts == ["dns", "other"]


def test_without_names_the_model_says_which_protocol():
    protocols = [decide(20, 3, http=http, quic=quic).protocol for http in (1, -1) for quic in (False, True)]
    assert protocols == ["doh", "doh", "dot", "doq"]
    assert decide(20, -3).protocol is None


def test_what_is_not_dns_is_unlikely_to_be_a_tunnel():
    assert decide(20, -6, 6).p_tunnel < 0.01
    assert (decide(0, 0).p_dns, decide(0, 0).p_tunnel) == (None, None)


def verdict_and_basis(result):
    return result.verdict, result.basis


def test_a_page_load_is_not_dns_under_a_resolvers_name():
    names = Resolvers().evidence("dns.google", (), None, False)
    page, idle = Scores(20, -11, 0, 1, 400, 40_000), Scores(20, -11, 0, 1, 0, 600)
    assert [decided(RULE, each, names).verdict for each in (page, idle)] == ["other", "dns"]


def test_what_the_capture_shows_in_part_is_never_cleared_but_can_still_be_dns():
    verdicts = [decided(RULE, Scores(20, dns, -5, 1), flags=Flag.ONE_WAY.value).verdict for dns in (-9, 9)]
    assert verdicts == ["undecided", "dns"]


def test_the_prior_of_a_real_network_lowers_the_probability_and_changes_no_verdict():
    rule = Rule(RULE.model._replace(prior_shift=-3.0))
    result = decided(rule, Scores(20, 3, -5, 1))
    assert (result.verdict, result.p_dns) == ("dns", 0.5)
