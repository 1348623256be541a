from functools import reduce
from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dohwatch.detect.excerpt import pack_each, pack_records
from dohwatch.detect.sample import (
    RUN_RECORDS,
    SAMPLE_RECORDS,
    join_samples,
    records_behind,
    records_of,
    sample_of,
    samples_of,
)
from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.flow import Flow


def numbered(first, end):
    """A slice in which record n has the size n + 1, and comes after n seconds."""
    return sample_of(np.arange(first, end) + 1, 1000.0 * np.arange(end - first))


@given(st.lists(st.sampled_from([256, 64]) | st.integers(0, 300), min_size=1, max_size=40))
def test_slices_of_any_lengths_give_runs_from_the_whole_course(lengths):
    sample, count = b"", sum(lengths)
    for first, end in pairwise(np.cumsum([0, *lengths]).tolist()):
        sample = join_samples(sample, numbered(first, end))
    sizes, _ = records_of(sample)
    assert (records_behind(sample), len(sizes)) == (count, min(count, SAMPLE_RECORDS))
    assert sizes[:1] + sizes[-1:] == ([1, count] if count else [])
    for at, step in enumerate(np.diff(sizes), 1):
        assert step == 1 or (at % RUN_RECORDS == 0 and 1 < step < count / 3)


def test_a_very_long_connection_is_still_sampled_evenly():
    sample = reduce(join_samples, (numbered(first, first + 256) for first in range(0, 256_000, 256)))
    assert np.diff(records_of(sample)[0]).max() < 256_000 / 3
    assert len(sample) < 600


def test_a_slices_times_follow_those_of_the_one_before():
    assert records_of(join_samples(numbered(0, 2), numbered(2, 4)))[1] == [0, 1000, 1000, 2000]


def test_a_stored_sample_of_64_pairs_is_read():
    stored = np.array([(size, size * 2) for size in range(64)], "<i4").tobytes()
    assert records_of(stored) == (list(range(64)), list(range(0, 128, 2)))


def test_flows_in_one_batch_get_the_samples_and_excerpts_that_each_would_alone():
    flows = [
        Flow(sizes=list(range(1, count + 1)), times_ms=[7.0 * at + count for at in range(count)])
        for count in (0, 3, 64, 65, 0, 200, 0)
    ]
    batch = FlowBatch.of([*flows, Flow(sizes=[5, -6])])
    alone = [(own.sizes, own.times_ms) for own in (batch.part(at, at + 1) for at in range(len(batch)))]
    assert samples_of(batch) == [sample_of(*own) for own in alone]
    assert pack_each(batch) == [pack_records(*own) for own in alone]
    assert [records_of(samples_of(batch)[at]) for at in (1, 7)] == [
        ([1, 2, 3], [0, 7, 14]),
        ([5, -6], [0, 0]),
    ]
