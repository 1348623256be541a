"""The ways to get outcomes: from a bundle, or from models trained with part of the data left out."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dohwatch.evaluate.outcomes import Outcomes, judged
from dohwatch.inference.classifier import Classifier
from dohwatch_common.errors import InputError
from dohwatch_common.text.lines import Text
from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.dohlyzer.csv_reader import UNKNOWN, DohlyzerTable
from dohwatch_models import features
from dohwatch_models.columns import ColumnsModel
from dohwatch_models.evidence import weigh
from dohwatch_models.examples import LAB_PREFIX, Examples, Mask, numbered
from dohwatch_models.features import MIN_JUDGED, Ints
from dohwatch_models.split import SplitModel

if TYPE_CHECKING:
    from dohwatch_models.training.learners import Predictor

Run = tuple[Outcomes, Outcomes | None]
"""Outcomes for the flows as they are, and for the same flows met mid-stream."""


def of_bundle(model: SplitModel, examples: Examples) -> Run:
    def outcomes(view: Examples) -> Outcomes:
        windows = model.windows(view.flows)
        return judged(view, weigh(windows, model.score(windows), len(view)), model.manifest.thresholds)

    return outcomes(examples), outcomes(_mid_stream(examples))


def held_out(
    examples: Examples, fold: Ints, learn: "Callable[[Examples], Predictor]", trainable: Mask
) -> Run:
    """Each fold is judged by a model, a calibration and thresholds that were fitted to the others."""
    from dohwatch_models.training.calibration import Rates, calibrate
    from dohwatch_models.training.holdout import cross_score

    views = examples, _mid_stream(examples)
    windows = [features.windows(view.flows) for view in views]
    scores = cross_score(examples, windows, fold, learn, trainable)
    whole: list[Outcomes] = []
    cropped: list[Outcomes] = []
    for left_out in np.unique(fold):
        tested = fold == left_out
        fitted = calibrate(examples, windows[0], scores[0], trainable & ~tested, Rates())
        for parts, view, own, raw in zip((whole, cropped), views, windows, scores, strict=True):
            evidence = weigh(own, fitted.apply(raw), len(view))
            parts.append(judged(view[tested], evidence[tested], fitted.thresholds))
    return Outcomes.joined(whole), Outcomes.joined(cropped)


def of_columns(model: ColumnsModel, texts: Iterable[Text]) -> tuple[Outcomes, NDArray[np.float64]]:
    """Outcomes for the labelled rows of DoHLyzer files, and those rows' values of the model's columns."""
    labels: list[str] = []
    notes: dict[str, list[str]] = {"source": [], "tool": []}
    values = [np.empty((0, len(model.columns)))]
    for text in texts:
        table = DohlyzerTable(text, labelled=True)
        model.require(table.columns, text.name)
        for rows in table.batches(model.columns):
            known = rows.dns != UNKNOWN
            words = np.select(
                [rows.dns == 0, rows.tunnel == 0, rows.tunnel == 1], ["other", "dns", "tunnel"], "doh"
            )
            labels += words[known].tolist()
            values.append(rows.values[known])
            for note, default in (("source", PurePath(text.name).name), ("tool", "")):
                notes[note] += np.array(rows.notes.get(note, [default] * len(rows)), object)[known].tolist()
    if not labels:
        raise InputError("no row has a label")
    matrix = np.concatenate(values)
    dns, tunnel = model.score(matrix).astype(np.float64).T
    results = Classifier(model).classify_rows(matrix, range(len(matrix)))
    verdicts = np.array([result.verdict for result in results], object)
    source = np.array(notes["source"], object)
    outcomes = Outcomes(
        np.array(labels, object),
        source,
        np.array(notes["tool"], object),
        np.array([name.startswith(LAB_PREFIX) for name in source]),
        numbered(source),
        np.arange(len(labels)),
        np.ones(len(labels), np.bool_),
        dns,
        tunnel,
        verdicts,
        verdicts,
        np.full(len(labels), "", object),
    )
    return outcomes, matrix


def _mid_stream(examples: Examples) -> Examples:
    """Without the first records of each flow that is still long enough to judge then."""
    flows = examples.flows
    skipped = np.where(flows.lengths >= 2 * MIN_JUDGED, MIN_JUDGED, 0)
    kept = np.arange(len(flows.sizes)) >= np.repeat(flows.offsets[:-1] + skipped, flows.lengths)
    offsets = flows.offsets - np.concatenate(([0], np.cumsum(skipped)))
    return replace(examples, flows=FlowBatch(flows.sizes[kept], flows.times_ms[kept], offsets, flows.quic))
