"""From labelled flows to a bundle."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dohwatch_models import features, manifest
from dohwatch_models.evidence import Evidence, weigh
from dohwatch_models.examples import Examples
from dohwatch_models.features import Ints
from dohwatch_models.manifest import Manifest, Thresholds
from dohwatch_models.training import fit
from dohwatch_models.training.calibration import Rates, calibrate
from dohwatch_models.training.holdout import cross_score
from dohwatch_models.training.learners import Learner
from dohwatch_models.training.store import pack

Figures = Callable[[Examples, Evidence, Thresholds], dict[str, float]]


def train(
    examples: Examples, out: Path, learner: Learner, fold: Ints, rates: Rates, figures: Figures
) -> Manifest:
    """A model for each fold sets the calibration and thresholds; one more, on all the flows, is kept.

    `figures` sums up the held-out evidence for the manifest.
    """
    everything = np.ones(len(examples), np.bool_)
    windows = features.windows(examples.flows)
    (scores,) = cross_score(examples, [windows], fold, learner.tcn, everything)
    calibration = calibrate(examples, windows, scores, everything, rates)
    held_out = weigh(windows, calibration.apply(scores), len(examples))

    model = learner.model(examples)
    model.calibrate(calibration.slope, calibration.shift)
    described = Manifest(
        format=manifest.FORMAT,
        kind="records",
        name=out.resolve().name,
        features=features.VERSION,
        thresholds=calibration.thresholds,
        architecture=learner.architecture,
        sources=sorted(set(examples.source)),
        training={
            "flows": dict(Counter(examples.label)),
            "steps": learner.steps,
            "simulated": learner.simulated_share,
            "seed": learner.seed,
            "folds": len(np.unique(fold)),
            "false_alarms_allowed": rates._asdict(),
            "held_out": figures(examples, held_out, calibration.thresholds),
        },
    )
    sample = learner.sampler(examples).draw(fit.SAMPLE).windows
    manifest.write(out, described, pack(model.network, sample) | model.boost.to_files())
    return described
