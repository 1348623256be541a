"""The ways to get outcomes: from a bundle, or from models trained with part of the data left out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING

import numpy as np

from dohwatch.datasets.dataset import Dataset
from dohwatch.evaluate.outcomes import Outcomes, judged
from dohwatch.evaluate.scored import EvidenceOf, scored_captures
from dohwatch.inference.classifier import Classifier
from dohwatch.inference.slices import record_evidence, slice_evidence
from dohwatch_common.errors import InputError
from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_flows.slices import Slices
from dohwatch_models import features
from dohwatch_models.card import ModelCard
from dohwatch_models.columns import ColumnsModel
from dohwatch_models.evidence import OUTPUTS, Evidence
from dohwatch_models.examples import LAB_PREFIX, Examples, Mask
from dohwatch_models.features import MIN_JUDGED, Floats, Ints
from dohwatch_models.sheet import Sheet
from dohwatch_models.split import SplitModel

if TYPE_CHECKING:
    from dohwatch_models.training.calibration import Calibration
    from dohwatch_models.training.learners import Predictor

Run = tuple[Outcomes, Outcomes | None]
"""Outcomes for the flows as they are, and for the same flows met mid-stream."""


def of_bundle(model: SplitModel, dataset: Dataset) -> Run:
    whole, cropped = (
        judged(scored_captures(view, partial(record_evidence, model, None), model.card), model.card)
        for view in (dataset, _mid_stream(dataset))
    )
    return whole, cropped


def held_out(dataset: Dataset, fold: Ints, learn: "Callable[[Examples], Predictor]", trainable: Mask) -> Run:
    """Each fold is judged by a model, a calibration and thresholds that were fitted to the others."""
    views = dataset, _mid_stream(dataset)
    whole: list[Outcomes] = []
    cropped: list[Outcomes] = []
    for tested, evidence_of, card in fold_models(dataset.examples, fold, learn, trainable):
        for parts, view in zip((whole, cropped), views, strict=True):
            if captures := list(scored_captures(view, evidence_of, card, tested)):
                parts.append(judged(captures, card))
    return Outcomes.joined(whole), Outcomes.joined(cropped)


def fold_models(
    examples: Examples, fold: Ints, learn: "Callable[[Examples], Predictor]", trainable: Mask
) -> Iterator[tuple[Mask, EvidenceOf, ModelCard]]:
    """For each fold: its examples, and a calibrated model that never saw them."""
    from dohwatch_models.training.calibration import Rates, calibrate
    from dohwatch_models.training.holdout import cross_score

    predictors: list[Predictor] = []

    def learn_and_keep(learned: Examples) -> "Predictor":
        predictors.append(learn(learned))
        return predictors[-1]

    windows = features.windows(examples.flows)
    (scores,) = cross_score(examples, [windows], fold, learn_and_keep, trainable)
    for left_out, predict in zip(np.unique(fold), predictors, strict=True):
        tested = fold == left_out
        fitted = calibrate(examples, windows, scores, trainable & ~tested, Rates())
        yield tested, partial(_evidence, predict, fitted), ModelCard("", fitted.thresholds)


def _evidence(predict: "Predictor", calibration: "Calibration", slices: Slices) -> Evidence:
    windows = features.windows(slices.flows)
    scores = calibration.apply(predict(windows)) if len(windows) else np.empty((0, OUTPUTS), np.float32)
    return slice_evidence(slices, windows, scores)


def of_columns(model: ColumnsModel, sheets: Sequence[Sheet]) -> tuple[Outcomes, Floats]:
    """Outcomes for the labelled rows of DoHLyzer files, and those rows' values of the model's columns."""
    for sheet in sheets:
        model.require(sheet.header, sheet.name)
    label = np.concatenate([sheet.classes for sheet in sheets]).astype(object)
    if not (known := label != "").any():
        raise InputError("no row has a label")
    columns = list(map(STATISTICS.index, model.columns))
    values = np.concatenate([sheet.values[:, columns] for sheet in sheets])[known]
    sources = [source for sheet in sheets for source in sheet.note("source", PurePath(sheet.name).name)]
    source = np.array(sources, object)[known]
    dns, tunnel = model.score(values).astype(np.float64).T
    results = Classifier(model).classify_rows(values, range(len(values)))
    verdicts = np.array([result.verdict for result in results], object)
    every_row = np.ones(len(values), np.bool_)
    outcomes = Outcomes(
        label=label[known],
        source=source,
        tool=np.array([tool for sheet in sheets for tool in sheet.note("tool")], object)[known],
        from_lab=np.array([name.startswith(LAB_PREFIX) for name in source]),
        host=source,
        server=np.arange(len(values)).astype(str).astype(object),
        session=np.arange(len(values)),
        long=every_row,
        asks=every_row,
        shows_server=~every_row,
        dns=dns,
        tunnel=tunnel,
        alone=verdicts,
        pooled=verdicts,
        named=verdicts,
    )
    return outcomes, values


def _mid_stream(dataset: Dataset) -> Dataset:
    captures = [replace(each, batches=list(map(_cropped, each.batches))) for each in dataset.captures]
    return replace(dataset, captures=captures)


def _cropped(slices: Slices) -> Slices:
    """Without the first records of each connection that is still long enough to judge then."""
    flows = slices.flows
    skipped = np.where((slices.facts["slice"] == 0) & (flows.lengths >= 2 * MIN_JUDGED), MIN_JUDGED, 0)
    kept = np.arange(len(flows.sizes)) >= np.repeat(flows.offsets[:-1] + skipped, flows.lengths)
    offsets = flows.offsets - np.concatenate(([0], np.cumsum(skipped)))
    return replace(slices, flows=FlowBatch(flows.sizes[kept], flows.times_ms[kept], offsets, flows.quic))
