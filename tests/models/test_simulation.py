from itertools import islice, pairwise
from random import Random

import numpy as np
import pytest

from dohwatch_models.features import STEP_NAMES
from dohwatch_models.simulation import lookups, tunnels
from dohwatch_models.simulation.datagrams import quic
from dohwatch_models.simulation.flows import simulated
from dohwatch_models.simulation.framing import Headers, stream
from dohwatch_models.simulation.resolving import Name, Resolving
from dohwatch_models.training.sampling import Sampler
from tests.models.samples import examples

FLOWS = simulated(1500, 0)


def test_a_seed_gives_the_same_flows_and_another_seed_others():
    again, other = simulated(50, 0).flows.sizes, simulated(50, 1).flows.sizes
    assert np.array_equal(again, FLOWS.flows.sizes[: len(again)])
    assert not np.array_equal(again[:100], other[:100])


@pytest.mark.parametrize("label", ["other", "dns", "tunnel"])
def test_neither_transport_nor_length_gives_a_label_away(label):
    own = FLOWS[FLOWS.label == label]
    assert own.flows.quic.mean() == pytest.approx(FLOWS.flows.quic.mean(), abs=0.06)
    assert 0.5 < own.judged.mean() < 1


def test_times_start_at_zero_and_never_step_back():
    flows = FLOWS.flows
    assert not flows.times_ms[flows.offsets[:-1]].any()
    steps_back = np.flatnonzero(np.diff(flows.times_ms) < 0) + 1
    assert np.isin(steps_back, flows.offsets).all()


def test_padded_dot_has_the_record_sizes_seen_on_real_networks():
    """Android's resolver on TLS 1.2 writes 159 bytes, and Google answers with 499."""
    seen = set()
    for seed in range(300):
        rng = Random(seed)
        lookup = Resolving(rng, http=False, padded=1).lookup(0, False, Name(rng, 20), "A")
        seen.add(tuple(size for _, size in stream([lookup], rng))[:2])
    assert (159, -499) in seen


@pytest.mark.parametrize("share", [0.25, 0.75])
def test_simulated_flows_take_their_share_of_the_draws(share):
    over_quic = FLOWS[FLOWS.flows.quic]  # the samples are all TCP
    steps = Sampler(examples(), 0, over_quic, share).draw(4000).windows.steps
    assert steps[:, -1, STEP_NAMES.index("quic")].mean() == pytest.approx(share, abs=0.03)


def test_a_browser_over_http3_has_the_datagrams_seen_on_real_networks():
    """Chrome asks Google in about 190 bytes. An answer of 508 follows, then the stream's end alone."""
    seen = 0
    for seed in range(1000):
        rng = Random(seed)
        talk = islice(lookups.probing(Resolving(rng, True, 1, browser=True), rng), 10)
        sizes = [size for _, size in quic(talk, rng, Headers.draw(rng, False))]
        answered = any(500 < -answer < 535 and 20 < -end < 25 for answer, end in pairwise(sizes))
        seen += answered and any(170 < size < 215 for size in sizes)
    assert seen >= 10


def test_slow_exfiltration_has_longer_names_than_its_hard_negatives():
    def queries(workload):
        rngs = map(Random, range(100))
        return [each.body for rng in rngs for each in islice(workload(Resolving(rng, False, 0), rng), 20)]

    shortest = np.quantile(queries(tunnels.slow), 0.05)
    for workload in (lookups.block_lists, lookups.reverse, lookups.validating, lookups.cloud):
        assert np.quantile(queries(workload), 0.9) < shortest
