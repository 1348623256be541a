"""What the exchanges with a server say about whether it is a resolver, beside the model's scores."""

import numpy as np
from numpy.typing import NDArray

from dohwatch_models.exchanges.counts import as_counts
from dohwatch_models.features.common import Floats

STRUCTURE_NAMES = ("answer_variety", "padded_queries", "padded_answers")
_PRIOR_MESSAGES = 2  # unpadded ones, since a message or two can have a padded size by chance


def structure_features(rows: Floats) -> NDArray[np.float64]:
    """For each row of sums, such as an `ExchangeTally`'s, the values of `STRUCTURE_NAMES`, from 0 to 1.

    The variety is the chance that two answers differ in size. It is a half until there are two.
    """
    counts = as_counts(rows)
    sizes, answers = counts["answer_sizes"].astype(np.float64), counts["answers"].astype(np.float64)
    equal_pairs, pairs = np.maximum(sizes * (sizes - 1), 0).sum(1), np.maximum(answers * (answers - 1), 0)
    columns = (
        1 - (equal_pairs + 0.5) / (pairs + 1),
        counts["padded_queries"] / (counts["queries"] + _PRIOR_MESSAGES),
        counts["padded_answers"] / (answers + _PRIOR_MESSAGES),
    )
    return np.stack(columns, 1)
