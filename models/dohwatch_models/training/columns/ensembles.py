"""Puts scikit-learn's and XGBoost's trees into one form, and writes that as ONNX."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto

from dohwatch_models.training.columns.graphs import INPUTS, LOGIT, ML, Sketch
from dohwatch_models.trees import LANES, LEAST_SHARE, Node, Trees


class Tree(NamedTuple):
    """Parents come before their children; a leaf's children are negative."""

    left: NDArray[Any]  # taken where the feature is at most the threshold
    right: NDArray[Any]
    feature: NDArray[Any]
    threshold: NDArray[Any]
    value: NDArray[Any]


_NOTHING = Tree(*np.array([[-1], [-1], [0], [0], [0]]))


def from_sklearn(estimator: Any, value: NDArray[Any]) -> Tree:
    tree = estimator.tree_
    # It compares 32-bit features with 64-bit thresholds, so round these down.
    nearest = tree.threshold.astype(np.float32)
    threshold = np.where(nearest > tree.threshold, _just_below(nearest), nearest)
    return Tree(tree.children_left, tree.children_right, tree.feature, threshold, value)


def from_xgboost(estimator: Any) -> list[Tree]:
    """It must start from a probability of 0.5."""
    trees, saved = [], json.loads(estimator.get_booster().save_raw("json"))
    for tree in saved["learner"]["gradient_booster"]["model"]["trees"]:
        left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
        feature = np.array(tree["split_indices"])
        numbers = np.array(tree["split_conditions"], np.float32)  # a leaf's is its value
        trees.append(Tree(left, right, feature, _just_below(numbers), numbers))  # it tests "less than"
    return trees


def joined(trees: Sequence[Tree], *, votes: bool) -> Trees:
    parts, roots, count = [], [], 0
    for tree in [*trees, *[_NOTHING] * (-len(trees) % LANES)]:
        parents = np.flatnonzero(tree.left >= 0)
        # The children of the n-th parent move to 2n + 1 and 2n + 2.
        order = np.concatenate(([0], np.column_stack((tree.left[parents], tree.right[parents])).ravel()))
        leaf = tree.left[order] < 0
        nodes = np.zeros(len(order), Node.dtype)
        nodes["left"] = count + np.where(leaf, np.arange(len(order)), 2 * parents.searchsorted(order) + 1)
        nodes["feature"] = np.where(leaf, 0, tree.feature[order])
        nodes["threshold"] = np.where(leaf, np.inf, tree.threshold[order])
        nodes["value"] = np.where(leaf, tree.value[order], 0)
        parts.append(nodes)
        roots.append(count)
        count += len(nodes)
    return Trees(np.concatenate(parts, dtype=Node.dtype), np.array(roots, np.uint32), votes)


def graph_of(trees: Trees, width: int) -> GraphProto:
    nodes, at = trees.nodes, np.arange(len(trees.nodes))
    tree = trees.roots.searchsorted(at, side="right") - 1
    leaf, own, left = nodes["left"] == at, at - trees.roots[tree], nodes["left"] - trees.roots[tree]
    attributes = {
        "nodes_treeids": tree,
        "nodes_nodeids": own,
        "nodes_modes": np.where(leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": nodes["feature"],
        "nodes_values": np.where(leaf, 0, nodes["threshold"]),
        "nodes_truenodeids": np.where(leaf, 0, left),
        "nodes_falsenodeids": np.where(leaf, 0, left + 1),
        "target_treeids": tree[leaf],
        "target_nodeids": own[leaf],
        "target_ids": np.zeros(leaf.sum(), int),
        "target_weights": nodes["value"][leaf],
    }
    lists = {name: values.tolist() for name, values in attributes.items()}
    sketch = Sketch(INPUTS, width)
    total = sketch.op("TreeEnsembleRegressor", INPUTS, domain=ML, n_targets=1, **lists)
    if trees.votes:
        share = sketch.op("Clip", total, sketch.constant(LEAST_SHARE), sketch.constant(1 - LEAST_SHARE))
        total = sketch.op("Log", sketch.op("Div", share, sketch.op("Sub", sketch.constant(1.0), share)))
    return sketch.finish(total, LOGIT, 1)


def _just_below(numbers: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.nextafter(numbers, np.float32(-np.inf))
