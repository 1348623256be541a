"""Finds single features that separate the labels: a model would learn those, and they seldom travel."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_curve

from dohwatch_models import features
from dohwatch_models.examples import Examples, Mask, Texts
from dohwatch_models.features import LOCAL_NAMES, MIN_JUDGED

SEPARATES = 0.95  # balanced accuracy
_LEAST = 20  # flows on each side
_COMMON = 12  # values of each column that are tried


def in_flows(examples: Examples) -> list[str]:
    examples = examples[examples.judged]
    windows = features.windows(examples.flows)
    opening = examples.flows.sizes[examples.flows.offsets[:-1, None] + np.arange(MIN_JUDGED)]
    found = in_columns(windows.local[windows.start == 0], LOCAL_NAMES, examples.label)
    for question, asked, truth in _questions(examples.label):
        rules = {
            f"a record of {size} bytes among the first {MIN_JUDGED}": (opening[asked] == size).any(1)
            for size in _common(opening[asked][truth])
        }
        found += _warning(question, {rule: _accuracy(truth, holds) for rule, holds in rules.items()})
    return found


def in_columns(values: NDArray[np.floating], names: Sequence[str], labels: Texts) -> list[str]:
    found: list[str] = []
    for question, asked, truth in _questions(labels):
        accuracies = {}
        for name, column in zip(names, np.nan_to_num(values[asked]).T, strict=True):
            accuracies[f"a threshold on {name}"] = _accuracy(truth, column)
            typical = [
                v
                for v in _common(column[truth])
                if (column == v)[truth].mean() > (column == v)[~truth].mean()
            ]
            accuracies[f"a few values of {name}"] = _accuracy(truth, np.isin(column, typical))
        found += _warning(question, accuracies)
    return found


def _questions(labels: Texts) -> Iterator[tuple[str, Mask, Mask]]:
    """Each decision with enough flows on both sides: its name, whom it is asked of, and their answers."""
    for question, asked, yes in (
        ("DNS from other traffic", np.ones(len(labels), np.bool_), labels != "other"),
        ("tunnels from ordinary DNS", np.isin(labels, ("dns", "tunnel")), labels == "tunnel"),
    ):
        if min(yes[asked].sum(), (~yes[asked]).sum()) >= _LEAST:
            yield question, asked, yes[asked]


def _common(values: NDArray[np.number]) -> list[float]:
    distinct, counts = np.unique(values, return_counts=True)
    top = np.argsort(-counts)[:_COMMON]
    return list(distinct[top[counts[top] >= _LEAST // 4]].tolist())


def _accuracy(truth: Mask, values: NDArray[np.floating] | Mask) -> float:
    """Balanced, at the best threshold in either direction."""
    false_alarms, recall, _ = roc_curve(truth, values)
    return float(1 + np.abs(recall - false_alarms).max()) / 2


def _warning(question: str, accuracies: dict[str, float]) -> list[str]:
    rule, accuracy = max(accuracies.items(), key=lambda item: item[1], default=("", 0.0))
    return [f"shortcut: {rule} alone tells {question} at {accuracy:.1%}"] if accuracy >= SEPARATES else []
