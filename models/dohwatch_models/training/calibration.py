"""Turns held-out scores into probabilities, and into thresholds with a known false-alarm rate."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from sklearn.linear_model import LogisticRegression

from dohwatch_models.evidence import DNS, OUTPUTS, SURE, TUNNEL, Evidence, doubt, sigmoid, weigh
from dohwatch_models.examples import Examples, Mask
from dohwatch_models.features import Floats, Windows
from dohwatch_models.manifest import Thresholds
from dohwatch_models.training.sampling import chances

_TAIL_SHARE, _TAIL_LEAST = 0.02, 10  # the highest scores, to which an exponential tail is fitted
_ENOUGH_REAL = 300  # with this many real flows, the lab's, which are hard on purpose, are not counted
REAL_DNS_SHARE = 0.03  # of a real network's connections; the laptops that `compact` learned from have 2.4%
_SLOPES = 0.25, 2.0  # beyond these, too few flows were held out to trust the fit


class Rates(NamedTuple):
    """The false alarms to allow: other flows called DNS, and ordinary DNS called a tunnel."""

    dns: float = 0.001
    tunnel: float = 0.003


class Calibration(NamedTuple):
    """A calibrated logit is `slope * raw + shift`."""

    slope: Floats
    shift: Floats
    thresholds: Thresholds
    prior_shift: float = 0.0  # as in the manifest

    def apply(self, scores: Floats) -> Floats:
        return scores * self.slope + self.shift


def calibrate(examples: Examples, windows: Windows, scores: Floats, used: Mask, rates: Rates) -> Calibration:
    """From the `used` examples, whose `scores` must come from models that never saw their sources."""
    used = used & examples.judged
    slope, shift = np.ones(OUTPUTS, np.float32), np.zeros(OUTPUTS, np.float32)
    raw, weights = weigh(windows, scores, len(examples)), chances(examples) * len(examples)
    for output, field, rows, truth in (
        (DNS, "dns", used, examples.is_dns),
        (TUNNEL, "tunnel", used & examples.is_dns, examples.is_tunnel),
    ):
        if len(np.unique(truth[rows])) == 2:
            fitted = LogisticRegression().fit(raw[field][rows, None], truth[rows], weights[rows])
            slope[output] = np.clip(fitted.coef_.item(), *_SLOPES)
            # Scaled with the slope, so that clipping it leaves the even-odds point where it was.
            shift[output] = fitted.intercept_.item() * slope[output] / max(fitted.coef_.item(), _SLOPES[0])
    evidence = weigh(windows, scores * slope + shift, len(examples))
    thresholds = _thresholds(examples, evidence, used, rates)
    return Calibration(slope, shift, thresholds, _prior_shift(examples, evidence, used, weights))


def _prior_shift(examples: Examples, evidence: Evidence, used: Mask, weights: NDArray[np.float64]) -> float:
    """The log-odds that make the probabilities average `REAL_DNS_SHARE`, where DNS has that share."""
    sides = [_preferring_real(examples, used & side) for side in (examples.is_dns, ~examples.is_dns)]
    if not all(side.any() for side in sides):
        return 0.0

    def excess(shift: float) -> float:
        dns, other = (
            np.average(sigmoid(evidence["dns"][side] + shift), weights=weights[side]) for side in sides
        )
        return float(REAL_DNS_SHARE * (dns - 1) + (1 - REAL_DNS_SHARE) * other)

    if excess(-SURE) * excess(SURE) > 0:  # the scores are so sure that no shift moves them
        return 0.0
    return round(float(brentq(excess, -SURE, SURE)), 3)


def _preferring_real(examples: Examples, rows: Mask) -> Mask:
    real = rows & ~examples.from_lab
    return real if real.sum() >= _ENOUGH_REAL else rows


def _thresholds(examples: Examples, evidence: Evidence, used: Mask, rates: Rates) -> Thresholds:
    other = _preferring_real(examples, used & ~examples.is_dns)
    dns = _threshold(evidence["dns"][other] - list(map(doubt, evidence["records"][other])), rates.dns)
    tunnel = _threshold(evidence["tunnel"][used & (examples.label == "dns")], rates.tunnel)
    return Thresholds(dns, tunnel if examples.is_tunnel.any() else 1.0)


def _threshold(negatives: NDArray[np.float64], rate: float) -> float:
    """The probability that `rate` of these would pass, and never one below a half.

    At one in a thousand, a plain quantile would hang on a flow or two, so the tail is modelled.
    """
    top = max(int(_TAIL_SHARE * len(negatives)), _TAIL_LEAST)
    if top >= len(negatives):
        level = negatives.max(initial=0)
    elif rate >= top / len(negatives):
        level = np.quantile(negatives, 1 - rate)
    else:
        floor, *tail = np.sort(negatives)[-top - 1 :]
        level = floor + (np.mean(tail) - floor) * np.log(top / len(negatives) / rate)
    return round(float(sigmoid(np.clip(level, 0, SURE - 1))), 6)
