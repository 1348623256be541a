"""The validation gate: a new bundle must do about as well as the best before it, on public data."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.errors import InputError
from dohwatch_models.bundle import Model
from dohwatch_models.columns import STAGES
from dohwatch_models.evidence import DNS, HTTP, SURE, doubt, logit, sigmoid, weigh
from dohwatch_models.examples import Mask
from dohwatch_models.features import MIN_JUDGED
from dohwatch_models.federated.records import Labelled
from dohwatch_models.manifest import Thresholds

PUBLIC_FLOWS = Path(__file__).with_name("validation.jsonl.gz")  # from the lab
_QUESTIONS = {**STAGES, "http": HTTP}
_NAMING_LATITUDE = 5  # times the tolerance: "http" only names the protocol, and raises no alarm
_FOLLOWED = 16
_MARGIN = 1e-3  # of a logit; more than rounding can move it


class DetectionRates(NamedTuple):
    recall: float
    false_alarms: float

    @property
    def merit(self) -> float:
        return self.recall - self.false_alarms


class Gate:
    """For one decision: `reference` is the bundle in force, whose false alarms are those to keep."""

    def __init__(self, validation: Labelled, reference: Model, tolerance: float) -> None:
        self._validation, self._tolerance = validation, tolerance
        self._thresholds = reference.manifest.thresholds
        self._reference, judged = self._logits(reference)
        answers = validation.answers
        self._sides: dict[str, tuple[Mask, Mask]] = {}  # the positives and the negatives
        for question, output in list(_QUESTIONS.items())[: answers.shape[1]]:
            asked = judged if output == DNS else judged & (answers[:, DNS] == 1)
            yes, no = (asked & (answers[:, output] == side) for side in (1, 0))
            if yes.any() and no.any():
                self._sides[question] = yes, no
        if not self._sides.keys() & STAGES:
            raise InputError("the validation data needs both answers to a question, such as DNS and other")

    def trial(self, model: Model) -> tuple[Thresholds, dict[str, DetectionRates]]:
        """The thresholds at which `model` raises no more false alarms than the reference, and its figures.

        Training moves all logits with the terminals' mix of classes, which nobody is told. Models of
        columns keep their thresholds, since they start from scratch.
        """
        logits, _ = self._logits(model)
        chosen = {question: getattr(self._thresholds, question) for question in STAGES}
        for question in self._sides.keys() & STAGES if model.split else ():
            no = self._sides[question][1]
            before, now = (-np.sort(-each[no, STAGES[question]]) for each in (self._reference, logits))
            if np.isfinite(threshold := logit(chosen[question])):
                chosen[question] = float(sigmoid(np.array(_moved(threshold, before, now))))
        called = {
            question: logits[:, _QUESTIONS[question]] >= logit(chosen.get(question, 0.5))
            for question in ("dns", *self._sides)
        }
        if "tunnel" in called:
            called["tunnel"] &= called["dns"]  # as in a verdict
        return Thresholds(**chosen), {
            question: DetectionRates(*(round(float(called[question][side].mean()), 4) for side in sides))
            for question, sides in self._sides.items()
        }

    def objection(self, figures: dict[str, DetectionRates], rivals: Iterable[Model]) -> str | None:
        for rival in rivals:
            for question, before in self.trial(rival)[1].items():
                allowed = self._tolerance * (1 if question in STAGES else _NAMING_LATITUDE)
                if not (now := figures[question]).merit >= before.merit - allowed:
                    return (
                        f"it finds {now.recall:.1%} of `{question}` at {now.false_alarms:.1%} false alarms, "
                        f"and {rival.name} finds {before.recall:.1%} at {before.false_alarms:.1%}"
                    )
        return None

    def _logits(self, model: Model) -> tuple[NDArray[np.float64], Mask]:
        """For each flow, and whether it is long enough to judge."""
        validation = self._validation
        if model.split is None:
            scores = model.score(validation.values_for(model))
            return scores.astype(np.float64), np.ones(len(validation), np.bool_)
        windows = model.windows(validation.flows_for(model.name))
        evidence = weigh(windows, model.score(windows), len(validation))
        dns = evidence["dns"] - list(map(doubt, evidence["records"]))
        return np.column_stack([dns, evidence["tunnel"], evidence["http"]]), evidence["records"] >= MIN_JUDGED


def _moved(threshold: float, before: NDArray[np.float64], now: NDArray[np.float64]) -> float:
    """The threshold follows the highest negatives, and lets no more of them pass than it did."""
    alarms = int(np.sum(before >= threshold))
    # Not by one flow alone, which may move far more than its like in real traffic do.
    top = slice(alarms + _FOLLOWED)
    threshold += float(np.mean(now[top] - before[top]))
    return max(threshold, *(now[alarms : alarms + 1] + _MARGIN), -SURE)
