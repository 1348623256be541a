"""Weighs all the evidence about one client and one server: is the server a resolver?

It is a logistic regression on a handful of features. `python -m lab.pair_model` fits it, on the scores that
networks gave to sources which they had not been trained on.
"""

from math import log1p
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import Rows, Struct, compiled, kernel
from dohwatch_models.evidence import SURE
from dohwatch_models.exchanges.counts import Counts, as_counts
from dohwatch_models.exchanges.sameness import fits_an_api, variety
from dohwatch_models.features import MIN_JUDGED
from dohwatch_models.features.common import Floats

_MOST_MARGIN = 6.0
_NO_WEIGHT = 0.01  # what rounding leaves of connections that were withdrawn
_ENOUGH_RECORDS = 400  # more of the same add nothing
# The log-likelihood ratios of a new connection that follows an answer, and of one that does not, if 60% of
# them follow a resolver's answers and 6% another server's.
_FOLLOWED, _NOT_FOLLOWED = 2.3, -0.85
_LEAST_CONTEXT, _MOST_CONTEXT = -2.0, 8.0
_FEWEST_FOLLOWED = 2


class Features(Struct):
    bias: float
    margin: float  # by which the network's mean DNS logit passes its bundle's threshold
    variety: float  # answers that differ in size, over many records; a poller's answers do not
    context: float  # from the host's new connections that followed an answer, and those that did not


FEATURE_NAMES = Features.dtype.names or ()


class PairModel(NamedTuple):
    weights: dict[str, float]  # they give the log-odds that the server is a resolver
    threshold: float

    @property
    def vector(self) -> NDArray[np.float64]:
        """The weights in the order of the features, such that a score of 0 is the threshold."""
        return np.array(
            [self.weights.get(name, 0) - self.threshold * (name == "bias") for name in FEATURE_NAMES]
        )


FITTED = PairModel({"bias": 0.218, "margin": 1.42, "variety": 2.038, "context": 0.383}, 1.251)
# DoHLyzer's columns show no exchanges, so such a model's own score is all that there is.
MARGIN_ALONE = PairModel({"margin": 1.0}, 0.0)


class Described(NamedTuple):
    features: NDArray[np.float64]  # a row of `Features` for each tally
    ambiguous: NDArray[np.bool_]  # its shape fits an API as well as DNS, and no context speaks for it


def describe_pairs(tallies: Floats, threshold: float) -> Described:
    """`threshold` is the bundle's for DNS, as a logit."""
    features, ambiguous = np.empty((len(tallies), len(FEATURE_NAMES))), np.empty(len(tallies), np.bool_)
    rows = cast(Rows[Features], features.view(Features.dtype).ravel())
    _describe(cast(Rows[Counts], as_counts(tallies)), np.array([threshold]), rows, ambiguous)
    return Described(features, ambiguous)


def pair_scores(tallies: Floats, threshold: float, weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Logits beyond the pair model's threshold, which an ambiguous pair never passes."""
    features, ambiguous = describe_pairs(tallies, threshold)
    scores = (features * weights).sum(1)
    return np.asarray(np.minimum(scores, -1e-6, out=scores, where=ambiguous))


def without_coincidences(tallies: Floats) -> Floats:
    """Connections' tallies as they count for their server's other clients.

    An application that connects somewhere after one reply does so on every host that runs it. Summed over a
    network, that single event would pass for a resolver's many.
    """
    shared = tallies.copy()
    counts = as_counts(shared)
    lone = np.where(counts["followed"] < _FEWEST_FOLLOWED, counts["followed"], 0)
    counts["followed"] -= lone
    counts["new_connections"] = np.maximum(counts["new_connections"] - lone, 0)
    return shared


@compiled
def context_speaks(followed: float, new_connections: float) -> bool:
    """Whether more of a host's new connections followed an answer than chance would explain."""
    return followed >= _FEWEST_FOLLOWED and _context(followed, new_connections) > 0


@compiled
def _context(followed: float, new_connections: float) -> float:
    return _FOLLOWED * followed + _NOT_FOLLOWED * (new_connections - followed)


@kernel
def _describe(
    tallies: Rows[Counts], threshold: NDArray[np.float64], out: Rows[Features], ambiguous: NDArray[np.bool_]
) -> int:
    for row in range(len(out)):
        counts, own = tallies[row], out[row]
        own.bias = 1
        mean_logit = counts.dns_logits / counts.weight if counts.weight > _NO_WEIGHT else 0.0
        own.margin = min(max(mean_logit - threshold[0], -SURE), _MOST_MARGIN)
        amount = log1p(min(max(counts.records, 0), _ENOUGH_RECORDS) / MIN_JUDGED)
        own.variety = variety(counts) * amount / log1p(_ENOUGH_RECORDS / MIN_JUDGED)
        context = _context(counts.followed, counts.new_connections)
        own.context = min(max(context, _LEAST_CONTEXT), _MOST_CONTEXT)
        unsettled = not context_speaks(counts.followed, counts.new_connections)
        ambiguous[row] = unsettled and (counts.records < MIN_JUDGED or fits_an_api(counts))
    return 0
