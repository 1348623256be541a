import pytest
from msgspec import DecodeError, msgpack

from dohwatch_models.exchanges import STRUCTURE_NAMES, ExchangeTally, measure_tunnel, structure_features
from tests.models.exchanges import traffic
from tests.models.exchanges.traffic import UNSURE, Lookup


def features(tally):
    return dict(zip(STRUCTURE_NAMES, structure_features(tally.row[None])[0], strict=True))


def test_a_saved_tally_goes_on_adding():
    tally = traffic.tally("dot", traffic.exfiltration(30), UNSURE)
    restored = msgpack.decode(msgpack.encode(tally), type=ExchangeTally)
    assert restored == tally
    restored.add(tally.row, 100.0, 500.0)
    assert (restored.counts.long, restored.seconds) == (60, 500)


@pytest.mark.parametrize("saved", [[1, bytes(8), 0.0, 1.0], [2, bytes(ExchangeTally().sums), 0.0, 1.0]])
def test_a_tally_of_another_size_or_format_is_refused(saved):
    with pytest.raises(DecodeError):
        msgpack.decode(msgpack.encode(saved), type=ExchangeTally)


def test_fading_keeps_means_and_rates_until_too_little_is_left():
    tally = traffic.tally("dot", traffic.exfiltration(80), UNSURE)
    before = measure_tunnel(tally)
    tally.fade(0.5)
    after = measure_tunnel(tally)
    assert (after.is_tunnel, after.long_queries, after.name_chars) == (True, 40, before.name_chars)
    assert after.seconds == pytest.approx(before.seconds / 2)
    tally.fade(0.1)
    assert not measure_tunnel(tally).is_tunnel


def test_flows_without_timestamps_give_their_own_length():
    tally = ExchangeTally()
    tally.add(traffic.rows("dot", [traffic.connection("dot", [Lookup(2.0, 20)] * 11)], UNSURE)[0])
    assert tally.seconds == 20


def test_a_resolver_answers_variously_and_a_poller_does_not():
    assert features(traffic.tally("h2-apart", traffic.browsing(40), UNSURE))["answer_variety"] > 0.85
    assert features(traffic.tally("h2-apart", [Lookup(1.0, 20)] * 40, UNSURE))["answer_variety"] < 0.05
    assert features(ExchangeTally()) == {"answer_variety": 0.5, "padded_queries": 0, "padded_answers": 0}


def test_padding_shows_in_both_directions():
    found = features(traffic.tally("dot", traffic.browsing(40), UNSURE, padded=True))
    assert found["padded_queries"] > 0.9
    assert found["padded_answers"] > 0.9
