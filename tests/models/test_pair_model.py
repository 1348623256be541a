import numpy as np
import pytest

from dohwatch_models.exchanges import WIDTH
from dohwatch_models.exchanges.counts import as_counts
from dohwatch_models.pair_model import FEATURE_NAMES, FITTED, describe_pairs, pair_scores
from tests.models.exchanges import traffic
from tests.models.exchanges.traffic import UNSURE, Lookup


def features(framing, lookups, **options):
    sums, _ = traffic.tally(framing, lookups, UNSURE, **options)
    as_counts(sums)["records"] = 400
    return dict(zip(FEATURE_NAMES, describe_pairs(sums[None], 0.0).features[0], strict=True))


def score(records, margin, new_connections=0, followed=0):
    tally = np.zeros((1, WIDTH), np.float32)
    as_counts(tally)[["records", "weight", "dns_logits", "new_connections", "followed"]] = (
        records,
        records,
        records * margin,
        new_connections,
        followed,
    )
    return pair_scores(tally, 0.0, FITTED.vector)[0]


def test_a_resolver_answers_variously_and_a_poller_does_not():
    assert features("h2-apart", traffic.browsing(40))["variety"] > 0.85
    assert features("h2-apart", [Lookup(1.0, 20)] * 40)["variety"] < 0.05
    assert features("h2-apart", [])["variety"] == 0.5


def test_a_higher_score_from_the_network_never_counts_against_a_pair():
    for records in (2, 8, 50, 5000):
        scores = [score(records, margin) for margin in range(-12, 12)]
        assert scores == sorted(scores)
        assert scores[0] < scores[-1]


def test_connections_that_follow_answers_speak_for_a_resolver_and_others_against():
    assert score(40, -1, 20, 15) > 0 > score(40, -1) > score(40, -1, 20, 0)


def test_a_few_records_are_never_enough_by_themselves():
    assert score(4, 12, 1, 1) < 0 < score(4, 12, 2, 2)


def ambiguous(lookups, framing="h2-apart", margin=UNSURE, **options):
    sums, _ = traffic.tally(framing, lookups, margin, **options)
    as_counts(sums)["records"] = 400
    return describe_pairs(sums[None], 0.0).ambiguous[0]


@pytest.mark.parametrize("framing", traffic.FRAMINGS)
def test_look_ups_are_not_ambiguous_whether_padded_or_not(framing):
    assert not ambiguous(traffic.browsing(40), framing)
    # Base64 and headers hide the padding of a GET over HTTP/1.1, which leaves large, equal requests.
    assert ambiguous(traffic.browsing(40), framing, padded=True) == (framing == "h1-get")


def test_equal_large_posts_are_ambiguous_but_a_tunnel_that_logs_in_is_not():
    assert ambiguous(traffic.exfiltration(40))
    assert not ambiguous([Lookup(1, 20)] * 8 + [Lookup(1, 90)] + traffic.exfiltration(40))


def test_answers_that_do_not_follow_their_questions_are_ambiguous():
    assert ambiguous([Lookup(1, 10 + n % 30, 150 - n % 30) for n in range(40)])
    assert ambiguous([Lookup(1, 20, 100 + n) for n in range(40)])
