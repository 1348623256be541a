"""The validation gate: a new bundle must do about as well as those before it, on data that none has learned.

It counts the detector's verdicts, since the pair model and the measurement of tunnels stand between a
bundle's scores and what a user sees.
"""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dohwatch.datasets.dataset import Dataset
from dohwatch.datasets.reading import read
from dohwatch.evaluate.outcomes import judged
from dohwatch.evaluate.scored import scored_captures
from dohwatch.inference.slices import record_evidence
from dohwatch_common.errors import InputError
from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_models import bundle, manifest
from dohwatch_models.bundle import Model
from dohwatch_models.columns import STAGES, ColumnsModel, as_input
from dohwatch_models.evidence import SURE, doubt, logit, sigmoid
from dohwatch_models.examples import Mask, numbered
from dohwatch_models.federated.plan import DEFAULT_TOLERANCE
from dohwatch_models.manifest import Thresholds
from dohwatch_models.sheet import Sheet
from dohwatch_models.split import SplitModel

VALIDATION_FLOWS = Path(__file__).with_name("validation.jsonl.gz")  # from lab/validation.toml
_NAMING_LATITUDE = 5  # times the tolerance: "http" only names the protocol, and raises no alarm
_FOLLOWED = 16
_MARGIN = 1e-3  # of a logit; more than rounding can move it

Validation = Dataset | list[Sheet]
Numbers = NDArray[np.floating]


class DetectionRates(NamedTuple):
    recall: float
    false_alarms: float

    @property
    def merit(self) -> float:
        return self.recall - self.false_alarms


Figures = dict[str, DetectionRates]  # by question: "dns", "tunnel" and "http"


class _Answers(NamedTuple):
    """A model's answers to one question, for each connection or row."""

    yes: Mask  # where that is the right answer
    no: Mask
    called: Numbers  # the share of the ways of judging it that said yes
    weights: Numbers
    negatives: Numbers  # the logits that a threshold must stay above, the highest first

    @property
    def rates(self) -> DetectionRates:
        shares = (np.average(self.called[side], weights=self.weights[side]) for side in (self.yes, self.no))
        return DetectionRates(*(round(float(share), 4) for share in shares))


def read_validation(path: Path | None = None) -> Validation:
    return read([path or VALIDATION_FLOWS])


class Gate:
    """For one decision: `reference` is the bundle in force, whose false alarms are those to keep."""

    def __init__(self, validation: Validation, reference: Model, tolerance: float) -> None:
        self._validation, self._tolerance = validation, tolerance
        self._thresholds = reference.manifest.thresholds
        self._reference = self._answers(reference, self._thresholds)
        if not self._reference.keys() & STAGES:
            raise InputError("the validation data needs both answers to a question, such as DNS and other")
        self._tried = {reference.manifest.hash: _figures(self._reference)}

    def figures(self, model: Model) -> Figures:
        """At its own thresholds."""
        return _figures(self._answers(model, model.manifest.thresholds))

    def trial(self, model: Model) -> tuple[Thresholds, Figures]:
        """The thresholds at which `model` raises no more false alarms than the reference, and its figures.

        Training moves all logits with the terminals' mix of classes, which nobody is told. Models of
        columns keep their thresholds, since they start from scratch.
        """
        answers = self._answers(model, self._thresholds)
        if model.split is None:
            return self._thresholds, _figures(answers)
        chosen = {question: getattr(self._thresholds, question) for question in STAGES}
        for question in answers.keys() & STAGES:
            before, now = self._reference[question].negatives, answers[question].negatives
            if np.isfinite(threshold := logit(chosen[question])) and len(now):
                chosen[question] = float(sigmoid(np.array(_moved(threshold, before, now))))
        return Thresholds(**chosen), _figures(self._answers(model, Thresholds(**chosen)))

    def objection(self, figures: Figures, rivals: Iterable[Model]) -> str | None:
        """The rivals are tried at the reference's false alarms."""
        for rival in rivals:
            if (key := rival.manifest.hash) not in self._tried:
                self._tried[key] = self.trial(rival)[1]
            if found := shortfall(figures, self._tried[key], rival.name, self._tolerance):
                return found
        return None

    def _answers(self, model: Model, thresholds: Thresholds) -> dict[str, _Answers]:
        data = self._validation
        if model.split and isinstance(data, Dataset):
            answers = _of_flows(data, model.split, thresholds)
        elif model.of_columns and isinstance(data, list):
            answers = _of_rows(data, model.of_columns, thresholds)
        else:
            reads, holds = ("flows", "DoHLyzer's rows") if model.split else ("DoHLyzer's rows", "flows")
            raise InputError(f"model {model.name!r} reads {reads}, and the validation data holds {holds}")
        return {question: own for question, own in answers.items() if own.yes.any() and own.no.any()}


def shortfall(figures: Figures, rivals: Figures, rival: str, tolerance: float) -> str | None:
    """In words, each question on which recall less false alarms has fallen too far."""
    losses = [
        f"it finds {now.recall:.1%} of `{question}` at {now.false_alarms:.1%} false alarms, "
        f"and {rival} finds {before.recall:.1%} at {before.false_alarms:.1%}"
        for question, before in rivals.items()
        if (now := figures[question]).merit
        < before.merit - tolerance * (1 if question in STAGES else _NAMING_LATITUDE)
    ]
    return "; ".join(losses) or None


def objection_to_release(
    model: SplitModel, in_force: SplitModel | None, validation: Path | None = None
) -> str | None:
    """Each bundle is tried as it would run. A shipped one always passes, since it is the way back.

    The shipped bundle of its shape is a rival too, or small losses would add up from release to release.
    """
    shipped = [manifest.read(folder)[0] for folder in sorted(bundle.SHIPPED.iterdir())]
    if model.manifest in shipped:
        return None
    alike = (each.name for each in shipped if each.architecture == model.manifest.architecture)
    first = bundle.load(next(alike, bundle.DEFAULT))
    gate = Gate(read_validation(validation), first, DEFAULT_TOLERANCE)
    figures = gate.figures(model)
    for rival in filter(None, (in_force, first)):
        if found := shortfall(figures, gate.figures(rival), rival.name, DEFAULT_TOLERANCE):
            return found
    return None


def _figures(answers: dict[str, _Answers]) -> Figures:
    return {question: own.rates for question, own in answers.items()}


def _of_flows(data: Dataset, model: SplitModel, thresholds: Thresholds) -> dict[str, _Answers]:
    """Each client and server counts once. A connection that can stand alone is judged alone too."""
    card = model.card._replace(thresholds=thresholds)
    captures = list(scored_captures(data, partial(record_evidence, model, None), card))
    found = judged(captures, card)
    evidence = np.concatenate([each.connections.evidence[each.labelled] for each in captures])
    protocol = data.examples.protocol[np.concatenate([each.example[each.labelled] for each in captures])]
    pairs = numbered(zip(found.host, found.server, found.label, strict=True))
    weights = 1 / np.bincount(pairs)[pairs]
    verdicts = np.column_stack([found.pooled, np.where(found.long, found.alone, found.pooled)])

    def answers(yes: Mask, no: Mask, called: Numbers, logits: Numbers) -> _Answers:
        return _Answers(yes, no, called, weights, -np.sort(-logits[no & found.long]))

    other, tunnel = found.label == "other", found.label == "tunnel"
    as_dns, as_tunnel = np.isin(verdicts, ("dns", "tunnel")).mean(1), (verdicts == "tunnel").mean(1)
    direct, http = np.isin(protocol, ("dot", "doq")), evidence["http"]
    return {
        "dns": answers(~other, other, as_dns, found.dns - list(map(doubt, evidence["records"]))),
        "tunnel": answers(tunnel, found.label == "dns", as_tunnel, found.tunnel),
        "http": answers(found.long & (protocol == "doh"), found.long & direct, (http >= 0) * 1.0, http),
    }


def _of_rows(sheets: list[Sheet], model: ColumnsModel, thresholds: Thresholds) -> dict[str, _Answers]:
    for sheet in sheets:
        model.require(sheet.header, "the data")
    values = np.concatenate([sheet.values for sheet in sheets])
    logits = model.score(as_input(values[:, list(map(STATISTICS.index, model.columns))]))
    dns, tunnel = (np.concatenate([sheet.labels[stage] for sheet in sheets]) for stage in STAGES)
    as_dns = logits[:, STAGES["dns"]] >= logit(thresholds.dns)
    as_tunnel = as_dns & (logits[:, STAGES["tunnel"]] >= logit(thresholds.tunnel))
    rest = np.ones(len(values)), np.empty(0)
    return {
        "dns": _Answers(dns == 1, dns == 0, as_dns * 1.0, *rest),
        "tunnel": _Answers((dns == 1) & (tunnel == 1), (dns == 1) & (tunnel == 0), as_tunnel * 1.0, *rest),
    }


def _moved(threshold: float, before: Numbers, now: Numbers) -> float:
    """The threshold follows the highest negatives, and lets no more of them pass than it did."""
    alarms = int(np.sum(before >= threshold))
    # Not by one flow alone, which may move far more than its like in real traffic do.
    top = slice(alarms + _FOLLOWED)
    threshold += float(np.mean(now[top] - before[top]))
    return max(threshold, *(now[alarms : alarms + 1] + _MARGIN), -SURE)
