"""The learners that the two papers compare. Each takes scaled inputs and gives a logit."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from dohwatch_models.training.columns import ensembles
from dohwatch_models.training.columns.graphs import INPUTS, LOGIT, ML, Sketch
from dohwatch_models.training.columns.inputs import Matrix
from dohwatch_models.trees import Trees

Truth = NDArray[np.bool_]

TREE_COUNT = 31  # odd, so that few votes are even
_TIE_BREAK = 1e-6  # scikit-learn says no to an even vote, where a threshold of 0.5 would say yes
_SVM_ROWS = 8000  # its training time grows with their square


class Fitted(NamedTuple):
    model: Trees | GraphProto
    estimator: Any  # the library's own object, to compare answers and speed with


def new_forest(seed: int, **settings: Any) -> Any:
    return RandomForestClassifier(TREE_COUNT, criterion="entropy", random_state=seed, **settings)


def forest(inputs: Matrix, truth: Truth, seed: int) -> Fitted:
    # Every tree sees every row, of which under-sampling leaves few; the features drawn keep them apart.
    estimator = new_forest(seed, bootstrap=False, max_features=0.25, min_samples_split=8).fit(inputs, truth)
    trees = [
        ensembles.from_sklearn(each, (each.tree_.value[:, 0, 1] - _TIE_BREAK) / TREE_COUNT)
        for each in estimator
    ]
    return Fitted(ensembles.joined(trees, votes=True), estimator)


def adaboost(inputs: Matrix, truth: Truth, seed: int) -> Fitted:
    # Boosting stops at a tree that makes no error, so keep each from fitting single rows.
    base = DecisionTreeClassifier(max_leaf_nodes=21, min_samples_leaf=5, max_features=0.5)
    estimator = AdaBoostClassifier(base, n_estimators=TREE_COUNT, random_state=seed).fit(inputs, truth)
    trees = [
        ensembles.from_sklearn(each, np.where(each.tree_.value[:, 0].argmax(1), weight, -weight))
        for each, weight in zip(estimator, estimator.estimator_weights_, strict=False)  # it may stop early
    ]
    return Fitted(ensembles.joined(trees, votes=False), estimator)


def svm(inputs: Matrix, truth: Truth, seed: int) -> Fitted:
    rows = np.random.default_rng(seed).permutation(len(truth))[:_SVM_ROWS]
    gamma = 4 / max(float(inputs.var(0).sum()), 1e-6)
    estimator = SVC(C=30, gamma=gamma).fit(inputs[rows], truth[rows])
    sketch = Sketch(INPUTS, inputs.shape[1])
    margin = sketch.op(
        "SVMRegressor",
        INPUTS,
        domain=ML,
        kernel_type="RBF",
        kernel_params=[gamma, 0.0, 0.0],
        n_supports=len(estimator.support_),
        support_vectors=estimator.support_vectors_.ravel().tolist(),
        coefficients=estimator.dual_coef_.ravel().tolist(),
        rho=estimator.intercept_.tolist(),
    )
    return Fitted(sketch.finish(margin, LOGIT, 1), estimator)


def new_xgboost(seed: int, **settings: Any) -> Any:
    from xgboost import XGBClassifier

    # One thread, so that the trees do not depend on the machine.
    return XGBClassifier(base_score=0.5, random_state=seed, n_jobs=1, **settings)


def xgboost(inputs: Matrix, truth: Truth, seed: int) -> Fitted:
    estimator = new_xgboost(seed).fit(inputs, truth)
    return Fitted(ensembles.joined(ensembles.from_xgboost(estimator), votes=False), estimator)


def _network(kind: str) -> Callable[[Matrix, Truth, int], Fitted]:
    def fit(inputs: Matrix, truth: Truth, seed: int) -> Fitted:
        from dohwatch_models.training.columns import networks

        network = networks.fit(kind, inputs, truth, seed)
        return Fitted(networks.graph_of(network, inputs.shape[1]), network)

    return fit


class Algorithm(NamedTuple):
    title: str
    fit: Callable[[Matrix, Truth, int], Fitted]
    smooth: bool = False
    selects: bool = False  # reads only the columns that PCA selects, as the second paper's do


LEARNERS = {
    "forest": Algorithm("Random forest", forest, selects=True),
    "adaboost": Algorithm("AdaBoost", adaboost, selects=True),
    "svm": Algorithm("SVM", svm, smooth=True, selects=True),
    "xgboost": Algorithm("XGBoost", xgboost),
    "tcn": Algorithm("TCN", _network("tcn"), smooth=True),
    "lstm": Algorithm("LSTM", _network("lstm"), smooth=True),
}
DOUBLE_STAGE = {"dns": "forest", "tunnel": "adaboost"}
