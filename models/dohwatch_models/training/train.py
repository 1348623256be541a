"""From labelled flows to a bundle."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from dohwatch_models import features, manifest
from dohwatch_models.evidence import Evidence, doubt, logit, weigh
from dohwatch_models.examples import Examples
from dohwatch_models.features import Ints
from dohwatch_models.manifest import Manifest, Thresholds
from dohwatch_models.training import fit
from dohwatch_models.training.calibration import Rates, calibrate
from dohwatch_models.training.holdout import cross_score
from dohwatch_models.training.learners import Learner
from dohwatch_models.training.sampling import Sampler
from dohwatch_models.training.store import pack


def train(
    examples: Examples, out: Path, learner: Learner, fold: Ints, rates: Rates, notice: Callable[[str], None]
) -> Manifest:
    """A model for each fold sets the calibration and thresholds; one more, on all the flows, is kept."""
    if not examples.is_tunnel.any():
        notice("no flow is labelled `tunnel`, so this model will never report one")
    everything = np.ones(len(examples), np.bool_)
    windows = features.windows(examples.flows)
    (scores,) = cross_score(examples, [windows], fold, learner.tcn, everything)
    calibration = calibrate(examples, windows, scores, everything, rates)
    held_out = weigh(windows, calibration.apply(scores), len(examples))

    network = learner.network(examples)
    with torch.no_grad():
        slope, shift = torch.from_numpy(calibration.slope), torch.from_numpy(calibration.shift)
        network.decide.weight.mul_(slope[:, None])
        network.decide.bias.mul_(slope).add_(shift)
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
            "seed": learner.seed,
            "folds": len(np.unique(fold)),
            "false_alarms_allowed": rates._asdict(),
            "held_out": _figures(examples, held_out, calibration.thresholds),
        },
    )
    manifest.write(out, described, pack(network, Sampler(examples, learner.seed).draw(fit.SAMPLE).windows))
    return described


def _figures(examples: Examples, evidence: Evidence, thresholds: Thresholds) -> dict[str, float]:
    """Of the flows long enough to judge, the share of each label that passed each bar."""
    dns = evidence["dns"] - list(map(doubt, evidence["records"])) >= logit(thresholds.dns)
    tunnel = evidence["tunnel"] >= logit(thresholds.tunnel)
    cases = {
        "dns called dns": (examples.is_dns, dns),
        "other called dns": (~examples.is_dns, dns),
        "tunnel called tunnel": (examples.is_tunnel, dns & tunnel),
        "dns called tunnel": (examples.label == "dns", dns & tunnel),
    }
    return {
        f"{case}{origin}": round(float(called[rows].mean()), 4)
        for origin, part in (("", ~examples.from_lab), (" (lab)", examples.from_lab))
        for case, (truth, called) in cases.items()
        if (rows := part & truth & examples.judged).any()
    }
