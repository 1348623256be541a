"""Fits boosted trees to f_local."""

import numpy as np
from xgboost import XGBClassifier

from dohwatch_models.boost import FILES, Boost
from dohwatch_models.training.columns.ensembles import from_xgboost, joined
from dohwatch_models.training.sampling import Statistics

_DEPTH = 7
_SHRINKAGE = 30  # times the learning rate and the number of trees


def fit_boost(drawn: Statistics, count: int, seed: int) -> Boost:
    """`count` trees for each decision whose two answers both occur."""
    trees = {}
    for output in FILES:
        known = drawn.weights[:, output] > 0
        if len(np.unique(targets := drawn.targets[known, output])) == 2:
            fitted = XGBClassifier(
                n_estimators=count,
                max_depth=_DEPTH,
                learning_rate=min(_SHRINKAGE / count, 0.3),
                colsample_bynode=0.2,
                min_child_weight=5,
                max_bin=64,
                base_score=0.5,
                random_state=seed,
            ).fit(drawn.local[known], targets, sample_weight=drawn.weights[known, output])
            trees[output] = joined(from_xgboost(fitted), votes=False)
    return Boost(trees)
