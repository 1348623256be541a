"""The validation gate: a new bundle must do about as well as the best before it, on public data."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.errors import InputError
from dohwatch_models.bundle import Model
from dohwatch_models.columns import STAGES, ColumnsModel
from dohwatch_models.evidence import DNS, SURE, doubt, logit, sigmoid, weigh
from dohwatch_models.features import MIN_JUDGED
from dohwatch_models.federated.records import Labelled
from dohwatch_models.manifest import Thresholds

PUBLIC_FLOWS = Path(__file__).with_name("validation.jsonl.gz")  # from the lab
_FOLLOWED = 16
_MARGIN = 1e-3  # of a logit; more than rounding can move it


class Figures(NamedTuple):
    recall: float
    false_alarms: float

    @property
    def merit(self) -> float:
        return self.recall - self.false_alarms


class _Logits(NamedTuple):
    positives: NDArray[np.float64]
    negatives: NDArray[np.float64]  # highest first


class Gate:
    def __init__(self, validation: Labelled, start: Model, tolerance: float) -> None:
        self._validation, self._start, self._tolerance = validation, start, tolerance
        self._start_logits = self._logits(start)
        if not self._start_logits:
            raise InputError("the validation data needs both answers to a question, such as DNS and other")

    def thresholds(self, model: Model) -> Thresholds:
        """Those at which `model` raises no more false alarms here than the starting bundle does.

        Training moves all logits with the terminals' mix of classes, which nobody is told. Models of
        columns keep their thresholds, since they start from scratch.
        """
        before = self._start.manifest.thresholds
        moved = {question: getattr(before, question) for question in STAGES}
        if not isinstance(model, ColumnsModel):
            for question, (_, negatives) in self._logits(model).items():
                bar, earlier = logit(moved[question]), self._start_logits[question].negatives
                if np.isfinite(bar):
                    moved[question] = float(sigmoid(np.array(_moved(bar, earlier, negatives))))
        return Thresholds(**moved)

    def figures(self, model: Model, thresholds: Thresholds) -> dict[str, Figures]:
        found = {}
        for question, logits in self._logits(model).items():
            bar = logit(getattr(thresholds, question))
            found[question] = Figures(*(round(float(np.mean(side >= bar)), 4) for side in logits))
        return found

    def objection(self, figures: dict[str, Figures], rivals: Iterable[Model]) -> str | None:
        for rival in rivals:
            for question, before in self.figures(rival, rival.manifest.thresholds).items():
                if not (now := figures[question]).merit >= before.merit - self._tolerance:
                    return (
                        f"it finds {now.recall:.1%} of `{question}` at {now.false_alarms:.1%} false alarms, "
                        f"and {rival.name} finds {before.recall:.1%} at {before.false_alarms:.1%}"
                    )
        return None

    def _logits(self, model: Model) -> dict[str, _Logits]:
        """For each question that the data holds both answers to."""
        validation, judged = self._validation, np.ones(len(self._validation), np.bool_)
        if isinstance(model, ColumnsModel):
            scores = model.score(validation.values_for(model)).astype(np.float64)
        else:
            windows = model.windows(validation.flows_for(model.name))
            evidence = weigh(windows, model.score(windows), len(validation))
            doubts = list(map(doubt, evidence["records"]))
            scores = np.column_stack([evidence["dns"] - doubts, evidence["tunnel"]])
            judged = evidence["records"] >= MIN_JUDGED
        found = {}
        for question, output in STAGES.items():
            asked = judged if output == DNS else judged & (validation.answers[:, DNS] == 1)
            yes, no = (scores[asked & (validation.answers[:, output] == side), output] for side in (1, 0))
            if len(yes) and len(no):
                found[question] = _Logits(yes, -np.sort(-no))
        return found


def _moved(bar: float, before: NDArray[np.float64], now: NDArray[np.float64]) -> float:
    """The bar follows the highest negatives, and lets no more of them pass than it did."""
    alarms = int(np.sum(before >= bar))
    # Not by one flow alone, which may move far more than its like in real traffic do.
    top = slice(alarms + _FOLLOWED)
    bar += float(np.mean(now[top] - before[top]))
    return max(bar, *(now[alarms : alarms + 1] + _MARGIN), -SURE)
