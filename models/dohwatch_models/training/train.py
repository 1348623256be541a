"""From labelled flows to a bundle."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np

from dohwatch_models import features, manifest
from dohwatch_models.evidence import Evidence, weigh
from dohwatch_models.examples import Examples
from dohwatch_models.features import Ints
from dohwatch_models.manifest import Manifest, Thresholds
from dohwatch_models.training import fit
from dohwatch_models.training.calibration import Rates, calibrate
from dohwatch_models.training.holdout import cross_score
from dohwatch_models.training.learners import Learner, Predictor
from dohwatch_models.training.model import Trained
from dohwatch_models.training.store import pack

Figures = Callable[[Examples, Evidence, Thresholds], dict[str, float]]

LEFT_OUT_FILE = "sources.json"


def train(
    examples: Examples,
    out: Path,
    learner: Learner,
    fold: Ints,
    rates: Rates,
    figures: Figures,
    fold_bundles: Path | None = None,
) -> Manifest:
    """A model for each fold sets the calibration and thresholds; one more, on all the flows, is kept.

    `figures` sums up the held-out evidence for the manifest. `fold_bundles` is a folder for the folds' own
    models, each named by its number, and for a file that lists the sources that each never saw.
    """
    numbers = np.unique(fold).tolist()
    fold_folders = {number: fold_bundles / str(number) for number in numbers} if fold_bundles else {}
    for folder in fold_folders.values():
        manifest.check_target(folder)
    fold_models: list[Trained] = []

    def learn(part: Examples) -> Predictor:
        fold_models.append(learner.model(part))
        return fold_models[-1].predict

    everything = np.ones(len(examples), np.bool_)
    windows = features.windows(examples.flows)
    (scores,) = cross_score(examples, [windows], fold, learn, everything)
    calibration = calibrate(examples, windows, scores, everything, rates)
    held_out = figures(
        examples, weigh(windows, calibration.apply(scores), len(examples)), calibration.thresholds
    )

    def write(model: Trained, learned: Examples, folder: Path) -> Manifest:
        model.calibrate(calibration.slope, calibration.shift)
        described = Manifest(
            format=manifest.FORMAT,
            kind="records",
            name=folder.resolve().name,
            features=features.VERSION,
            thresholds=calibration.thresholds,
            prior_shift=calibration.prior_shift,
            architecture=learner.architecture,
            sources=sorted(set(learned.source)),
            training={
                "flows": dict(Counter(learned.label)),
                "steps": learner.steps,
                "pretraining_steps": learner.pretraining,
                "simulated": learner.simulated_share,
                "seed": learner.seed,
                "folds": len(numbers),
                "false_alarms_allowed": rates._asdict(),
                "held_out": held_out,
            },
        )
        sample = learner.sampler(learned).draw(fit.SAMPLE).windows
        manifest.write(folder, described, pack(model.network, sample) | model.boost.to_files())
        return described

    if fold_bundles:
        left_out = {}
        for number, model in zip(numbers, fold_models, strict=True):
            written = write(model, examples[fold != number], fold_folders[number])
            left_out[number] = sorted(set(examples.source) - set(written.sources))
        (fold_bundles / LEFT_OUT_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(left_out)) + b"\n")
    return write(learner.model(examples), examples, out)
