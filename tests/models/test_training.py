import json

import numpy as np
import pytest
from msgspec.structs import replace

from dohwatch_common.errors import InputError
from dohwatch_models import bundle, features
from dohwatch_models.evidence import logit, weigh
from dohwatch_models.examples import Examples
from dohwatch_models.training import holdout
from dohwatch_models.training.calibration import REAL_DNS_SHARE, Rates, calibrate
from dohwatch_models.training.learners import Learner
from dohwatch_models.training.network import ARCHITECTURES
from dohwatch_models.training.sampling import SHARES, Sampler, chances
from dohwatch_models.training.train import LEFT_OUT_FILE, train
from tests.models.samples import example, examples, rows


def test_classes_keep_their_shares_and_a_huge_source_does_not_drown_the_rest():
    random = np.random.default_rng(0)
    data = Examples.of(rows() + [example("dns", random, source="huge", server=at) for at in range(5000)])
    chance = chances(data)
    assert {label: chance[data.label == label].sum() for label in SHARES} == pytest.approx(SHARES)
    assert chance[data.source == "huge"].sum() < 0.6 * SHARES["dns"]


def test_draws_are_repeatable_and_give_one_window_each():
    data = Examples.of(
        rows() + [example("dns", np.random.default_rng(0), records) for records in (1, 2, 3)] * 20
    )
    first, again, other = (Sampler(data, seed).draw(3000) for seed in (1, 1, 2))
    assert first.windows.owner.tolist() == list(range(3000))
    assert np.isfinite(first.windows.local).all()
    assert np.array_equal(first.windows.steps, again.windows.steps)
    assert not np.array_equal(first.windows.steps, other.windows.steps)


def test_no_model_scores_a_source_that_it_learned():
    data = examples(sources=7)
    windows, learned = features.windows(data.flows), []

    def learn(training):
        learned.append(set(training.source))
        return lambda scored: np.full((len(scored), 3), len(learned) - 1, np.float32)

    fold = holdout.by_source(data, 3, pytest.fail)
    (scores,) = holdout.cross_score(data, [windows], fold, learn, np.ones(len(data), bool))
    assert len(learned) == 3
    for source, model in zip(data.source[windows.owner], scores[:, 0], strict=True):
        assert source not in learned[int(model)]


def test_each_tool_is_left_out_whole():
    data = examples()
    fold = holdout.by_tool(data)
    assert sorted(sorted(set(fold[data.tool == tool])) for tool in ("tool-0", "tool-1")) == [[0], [1]]


def test_one_source_is_split_by_server_and_says_so():
    data, said = examples(sources=1), []
    fold = holdout.by_source(data, 3, said.append)
    assert len(set(fold)) == 3
    assert "too few sources" in said[0]


def test_one_class_is_refused():
    data = examples()
    with pytest.raises(InputError, match="both DNS and other traffic"):
        holdout.by_source(data[data.is_dns], 3, lambda _: None)


@pytest.mark.parametrize("rate", [0.002, 0.05])
def test_a_threshold_gives_its_false_alarm_rate_on_fresh_scores(rate):
    random = np.random.default_rng(0)
    data = Examples.of([example("other", random, 16)] * 20_000 + [example("dns", random, 16)] * 2000)
    windows = features.windows(data.flows)

    def scores():
        return (random.logistic(-2, 1, (len(data), 3)) + 4 * data.is_dns[:, None]).astype(np.float32)

    fitted = calibrate(data, windows, scores(), np.ones(len(data), bool), Rates(dns=rate))
    fresh = weigh(windows, fitted.apply(scores()), len(data))["dns"][~data.is_dns]
    assert (fresh >= logit(fitted.thresholds.dns)).mean() == pytest.approx(rate, rel=0.4)
    assert fitted.thresholds.tunnel == 1  # it saw no tunnel


def test_the_prior_shift_suits_a_network_with_little_dns():
    random = np.random.default_rng(0)
    data = Examples.of([example("other", random, 16)] * 5000 + [example("dns", random, 16)] * 5000)
    windows = features.windows(data.flows)
    scores = (random.normal(-1.5, 1, (len(data), 3)) + 3 * data.is_dns[:, None]).astype(np.float32) * 3
    fitted = calibrate(data, windows, scores, np.ones(len(data), bool), Rates())
    # Normal scores calibrate exactly, so the shift is that between the two priors.
    trained_on = SHARES["dns"] / (SHARES["dns"] + SHARES["other"])
    assert fitted.prior_shift == pytest.approx(logit(REAL_DNS_SHARE) - logit(trained_on), abs=0.15)


def test_fold_bundles_give_the_held_out_scores_and_name_the_sources_left_out(tmp_path):
    data, seen = examples(), []
    fold = holdout.by_source(data, 2, pytest.fail)

    def figures(_examples, evidence, _thresholds):
        seen.append(evidence)
        return {}

    learner = Learner(replace(ARCHITECTURES["compact"], trees=10), 40)
    kept = train(data, tmp_path / "kept", learner, fold, Rates(), figures, tmp_path / "folds")
    left_out = json.loads((tmp_path / "folds" / LEFT_OUT_FILE).read_text())
    assert sorted(source for sources in left_out.values() for source in sources) == kept.sources
    for number, sources in left_out.items():
        model, own = bundle.load(tmp_path / "folds" / number), np.isin(data.source, sources)
        assert not set(sources) & set(model.manifest.sources)
        assert (model.manifest.thresholds, model.manifest.prior_shift) == (kept.thresholds, kept.prior_shift)
        windows = model.windows(data[own].flows)
        scored = weigh(windows, model.score(windows), own.sum())
        assert scored["dns"] == pytest.approx(seen[0]["dns"][own], abs=0.3)  # the bundle runs in int8
