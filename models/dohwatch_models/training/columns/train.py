"""Trains a bundle from DoHLyzer CSV files."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import train_test_split

from dohwatch_common.errors import InputError
from dohwatch_flows.dohlyzer.csv_reader import UNKNOWN
from dohwatch_models import manifest
from dohwatch_models.columns import VERSION, ColumnsModel
from dohwatch_models.evidence import SURE, sigmoid
from dohwatch_models.manifest import Manifest, Thresholds
from dohwatch_models.metrics import measure
from dohwatch_models.sheet import Sheet
from dohwatch_models.training.columns.data import QUESTIONS, StageRows, usable_examples
from dohwatch_models.training.columns.inputs import Matrix
from dohwatch_models.training.columns.learners import DOUBLE_STAGE, LEARNERS
from dohwatch_models.training.columns.stages import Stage, fit_stage, pack

DEFAULT_LEARNER = "double-stage"
TEST_SHARE = 0.25
_MARGIN = 1e-3  # of a logit; more than rounding can move it


def train_columns(
    sheets: Sequence[Sheet],
    out: Path,
    *,
    learner: str = DEFAULT_LEARNER,
    seed: int = 0,
    false_alarm_rate: float | None = None,
    notice: Callable[[str], object] = lambda _: None,
) -> Manifest:
    """Thresholds are 0.5, or the lowest that flag at most `false_alarm_rate` of the held-out negatives."""
    if learner not in (DEFAULT_LEARNER, *LEARNERS):
        raise InputError(f"no learner {learner!r}: give {DEFAULT_LEARNER}, {', '.join(LEARNERS)}")
    manifest.check_target(out)
    found = usable_examples(sheets)
    stages, thresholds, report = {}, {}, {}
    for name, examples in found.items():
        kind = DOUBLE_STAGE[name] if learner == DEFAULT_LEARNER else learner
        for sheet in sheets:
            if (lacking := set(examples.columns) - sheet.columns) and (sheet.labels[name] != UNKNOWN).any():
                notice(
                    f"{QUESTIONS[name]}: leaving out {sheet.name}, which lacks {len(lacking)} of the columns"
                )
        balanced = examples.balanced(seed)
        training, test = split(balanced, seed)
        stage = fit_stage(LEARNERS[kind], training, seed)
        logits, threshold = stage.logits(test.values), 0.0
        if false_alarm_rate is None:  # otherwise the threshold belongs to this very model
            stage = fit_stage(LEARNERS[kind], balanced, seed, stage.columns)
        else:
            threshold = threshold_for(logits[~test.truth], false_alarm_rate)
        metrics = measure(test.truth, logits, threshold)
        stages[name], thresholds[name] = stage, threshold
        figures = {key: round(value, 4) for key, value in metrics._asdict().items()}
        report[name] = {"learner": kind, "rows": len(balanced), "columns": stage.columns, "test": figures}
        notice(
            f"{QUESTIONS[name]}: {LEARNERS[kind].title} on {len(stage.columns)} of {len(examples.columns)} "
            f"columns and {len(balanced):,} balanced rows; {metrics.accuracy:.2%} right on a random quarter"
        )
    sample = next(reversed(found.values())).values
    sources = [Path(sheet.name).name for sheet in sheets]
    model = write_bundle(out, stages, thresholds, sample, sources, {"seed": seed, **report})
    for line in model.limits:
        notice(line)
    return model.manifest


def split(examples: StageRows, seed: int) -> tuple[StageRows, StageRows]:
    """The second paper's split, at random by row, which flatters."""
    rows = np.arange(len(examples))
    training, test = train_test_split(rows, test_size=TEST_SHARE, random_state=seed, stratify=examples.truth)
    return examples.take(training), examples.take(test)


def threshold_for(negatives: NDArray[np.float32], false_alarm_rate: float) -> float:
    """The lowest logit that at most this share of the negatives reach."""
    highest_first = -np.sort(-negatives.clip(-SURE, SURE))
    return float(highest_first[min(int(false_alarm_rate * len(negatives)), len(negatives) - 1)]) + _MARGIN


def write_bundle(
    out: Path,
    stages: Mapping[str, Stage],
    thresholds: Mapping[str, float],
    sample: Matrix,
    sources: list[str],
    training: dict[str, Any],
) -> ColumnsModel:
    """`thresholds` are the thresholds as logits. Returns the model as it loads."""
    columns, files = pack(stages, sample)
    described = Manifest(
        format=manifest.FORMAT,
        kind="columns",
        name=out.resolve().name,
        features=VERSION,
        thresholds=Thresholds(
            **{name: float(sigmoid(np.array(threshold))) for name, threshold in thresholds.items()}
        ),
        columns=columns,
        sources=sources,
        training=training,
    )
    manifest.write(out, described, files)
    return ColumnsModel(*manifest.read(out))
