import numpy as np
import pytest

from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.flow import MAX_RECORD_BYTES, Flow
from dohwatch_models.exchanges import WIDTH, count_exchanges
from dohwatch_models.exchanges.counts import as_counts, unpacked
from tests.models.exchanges import traffic
from tests.models.exchanges.traffic import BARE, FRAMINGS, UNSURE, Lookup


def summed(*arguments, **options):
    return unpacked(traffic.tally(*arguments, **options)[0])


def counts(sizes, http=True):
    rows = count_exchanges(FlowBatch.of([Flow(sizes=sizes)]), np.array([http]), np.zeros(1))
    return as_counts(rows)[0]


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("framing", FRAMINGS)
def test_headers_control_frames_and_tickets_are_not_messages(framing, timed):
    found = summed(framing, traffic.browsing(40), UNSURE, timed=timed)
    assert found.queries == 40
    assert found.answers in (39, 40)  # a short first answer is like a server's settings
    assert (found.long, found.misfits, found.padded_answers) == (0, 0, 0)


@pytest.mark.parametrize("framing", BARE)
def test_names_are_measured_where_a_query_has_a_record_to_itself(framing):
    lookups = traffic.browsing(40)
    found = summed(framing, lookups, UNSURE)
    assert found.measured == 40
    assert found.measured_chars / 40 == pytest.approx(np.mean([each.name for each in lookups]), abs=14)


@pytest.mark.parametrize("framing", FRAMINGS)
def test_long_names_among_ordinary_ones_are_counted_and_measured(framing):
    found = summed(framing, traffic.mixed(20), UNSURE, each=40)
    assert found.long == 20
    assert found.long_chars / 20 == pytest.approx(190, abs=15)


@pytest.mark.parametrize("framing", BARE)
def test_a_second_block_of_padding_shows_a_long_name(framing):
    found = summed(framing, traffic.mixed(20), UNSURE, each=40, padded=True)
    assert (found.padded_queries, found.long, found.measured) == (160, 20, 0)


def test_padding_that_leaves_out_edns_is_still_padding():
    found = counts([93, 100, 181, 38, -69, -38, -345, -38] + [45, 181, 38, -42, -210, -38] * 10)
    assert (found["queries"], found["padded_queries"], found["long"], found["suspect"]) == (11, 11, 0, 0)


def test_padded_queries_that_share_a_record_are_no_long_name():
    assert counts([152, -492] * 5 + [282, -492, -492] * 5, http=False)["long"] == 0


def test_a_large_first_request_is_not_taken_for_headers():
    assert counts([86, 259, 188, 187, 187, 188, 188, -52, 31, -246, -344, -187, -229, -208])["long"] == 0


def test_answers_of_a_tickets_size_are_kept():
    assert counts([-271, -271] + [255, -271] * 10, http=False)["answers"] == 10


def test_an_answer_that_cannot_repeat_its_question_is_a_misfit():
    found = counts([240, -60] * 10, http=False)
    assert (found["misfits"], found["echoed"]) == (10, 0)


def test_steady_queries_are_polls_and_random_ones_are_not():
    steady = summed("h2-together", [Lookup(1.0, 50)] * 40, 0.0)
    assert (steady.flagged_polls, steady.flagged_poll_seconds) == (38, 38)
    random = summed("h2-together", traffic.browsing(400), 0.0)
    assert random.flagged_polls < 0.1 * random.flagged_gaps


def test_any_records_give_finite_rows_that_do_not_depend_on_the_batch():
    random = np.random.default_rng(0)
    flows = []
    for _ in range(1500):
        count, largest = (
            random.choice([0, 1, 2, 5, 40, 256]),
            random.choice([50, 300, 1500, MAX_RECORD_BYTES]),
        )
        sizes = random.integers(1, largest, count) * random.choice([1, -1], count)
        times = random.normal(0, 500, count).tolist() if random.random() < 0.7 else None
        flows.append(Flow(sizes=sizes.tolist(), times_ms=times, transport=random.choice(["tcp", "quic"])))
    batch, http, margins = FlowBatch.of(flows), random.random(1500) < 0.7, random.normal(0, 3, 1500)
    sizes = batch.sizes.copy()
    rows = count_exchanges(batch, http, margins)
    order = random.permutation(1500)
    assert np.isfinite(rows).all()
    assert np.array_equal(batch.sizes, sizes)
    assert np.array_equal(count_exchanges(batch.take(order), http[order], margins[order]), rows[order])


def test_an_empty_batch_gives_no_rows():
    assert count_exchanges(FlowBatch.of([]), np.zeros(0, bool), np.zeros(0)).shape == (0, WIDTH)


def test_columns_of_another_length_are_refused():
    with pytest.raises(ValueError, match="each of the 1 flows"):
        count_exchanges(FlowBatch.of([Flow(sizes=[80])]), np.zeros(2, bool), np.zeros(1))


def test_no_name_is_estimated_beyond_the_longest():
    found = counts([250, -200, -90] * 5 + [900, -200, -930] * 5)
    assert (found["long"], found["long_chars"]) == (5, 5 * 253)
