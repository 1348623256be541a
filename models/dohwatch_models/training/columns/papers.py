"""Repeats the two papers' comparisons on labelled DoHLyzer rows, and tries them under another link header."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedKFold

from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_models import bundle
from dohwatch_models.columns import ColumnsModel
from dohwatch_models.evidence import logit
from dohwatch_models.metrics import Metrics, measure
from dohwatch_models.sheet import Sheet
from dohwatch_models.training.columns.data import QUESTIONS, StageRows, usable_examples
from dohwatch_models.training.columns.headers import shifted
from dohwatch_models.training.columns.inputs import Matrix
from dohwatch_models.training.columns.learners import DOUBLE_STAGE, LEARNERS
from dohwatch_models.training.columns.stages import Stage, fit_stage, select_columns
from dohwatch_models.training.columns.train import split

FOLDS = 5
HEADER_CHANGES = (0, -2, 2)
PAPER_COLUMNS = (
    "FlowBytesSent",
    "FlowReceivedRate",
    "PacketLengthStandardDeviation",
    "PacketLengthMean",
    "PacketLengthMedian",
    "PacketLengthMode",
)
SECOND_PAPER = ("forest", "adaboost", "svm")
FIRST_PAPER = ("tcn", "lstm", "svm", "xgboost")
# Accuracies that the papers give in their text, on the whole data set.
_SECOND_REPORTS = {("dns", "forest"): "99.4%", ("tunnel", "adaboost"): "100%"}
_FIRST_REPORTS = {("dns", "tcn"): "93.13%", ("dns", "svm"): "91.09%", ("dns", "xgboost"): "91.01%"}


class PaperTable(NamedTuple):
    title: str
    header: Sequence[str]
    rows: list[list[str]]
    notes: list[str]


def tables(sheets: Sequence[Sheet], seed: int = 0) -> Iterator[PaperTable]:
    """Each table as soon as it is done."""
    balanced = {name: found.balanced(seed) for name, found in usable_examples(sheets).items()}
    for name, examples in balanced.items():
        yield _second_paper(name, examples, seed)
    for name, examples in balanced.items():
        yield _first_paper(name, examples, seed)
    if "tunnel" in balanced and "PacketLengthMean" in balanced["tunnel"].columns:
        yield header_change(balanced["tunnel"], seed)


def _second_paper(name: str, examples: StageRows, seed: int) -> PaperTable:
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=seed).split(examples.values, examples.truth)
    splits = [split(examples, seed), *((examples.take(rest), examples.take(fold)) for rest, fold in folds)]
    # Columns are selected anew from the training rows of each split.
    selections = [select_columns(training, seed) for training, _ in splits]
    rows = []
    for kind in SECOND_PAPER:
        quarter, *by_fold = (
            _tested(fit_stage(LEARNERS[kind], training, seed, columns), test)
            for (training, test), columns in zip(splits, selections, strict=True)
        )
        mean = Metrics(*np.mean(by_fold, 0))
        shares = mean.accuracy, mean.precision, mean.recall, mean.specificity, mean.f1, quarter.accuracy
        rows.append([LEARNERS[kind].title, *map(_percent, shares), _SECOND_REPORTS.get((name, kind), "")])
    notes = [f"{len(examples):,} rows after cleaning and under-sampling, split at random by row."]
    if lacking := [column for column in PAPER_COLUMNS if column not in examples.columns]:
        notes.append(
            f"These rows have only {len(examples.columns)} columns, {len(PAPER_COLUMNS) - len(lacking)} of "
            f"the paper's six: {', '.join(examples.columns)}."
        )
    else:
        counts = ", ".join(str(len(columns)) for columns in selections[1:])
        notes.append(f"Selected for 75/25: {', '.join(selections[0])}. Columns in each fold: {counts}.")
    return PaperTable(
        f"Double-stage scheme, {QUESTIONS[name]}: mean of five folds",
        ["Learner", "Accuracy", "Precision", "Recall", "Specificity", "F1", "75/25", "Paper"],
        rows,
        notes,
    )


def _first_paper(name: str, examples: StageRows, seed: int) -> PaperTable:
    training, test = split(examples, seed)
    rows = []
    for kind in FIRST_PAPER:
        got = _tested(fit_stage(LEARNERS[kind], training, seed, examples.columns), test)
        shares = got.accuracy, got.precision, got.recall, got.f1, got.roc_auc, got.pr_auc
        rows.append([LEARNERS[kind].title, *map(_percent, shares), _FIRST_REPORTS.get((name, kind), "")])
    return PaperTable(
        f"FedRA-TCN's comparison, {QUESTIONS[name]}: 75/25",
        ["Learner", "Accuracy", "Precision", "Recall", "F1", "ROC-AUC", "PR-AUC", "Paper"],
        rows,
        [f"All {len(examples.columns)} columns. The networks are trained centrally, not federated."],
    )


def header_change(examples: StageRows, seed: int) -> PaperTable:
    training, test = split(examples, seed)
    changed = [shifted(test.values, change) for change in HEADER_CHANGES]
    learner, flagged = LEARNERS[DOUBLE_STAGE["tunnel"]], {}
    choices = {"the paper's six": PAPER_COLUMNS} if set(PAPER_COLUMNS) <= set(examples.columns) else {}
    for title, columns in {**choices, "selected columns": None}.items():
        stage = fit_stage(learner, training, seed, columns)
        flagged[f"{learner.title}, {title}"] = [stage.logits(values) >= 0 for values in changed]
    notes = ["Each packet of the held-out quarter is made 2 bytes shorter or longer."]
    trees = bundle.require_columns(bundle.load(bundle.DEFAULT_FOR_COLUMNS))
    if set(trees.columns) <= set(examples.columns):
        flagged[f"{trees.name}, both stages"] = [_called_tunnel(trees, values) for values in changed]
        notes.append(
            f"The shipped `{trees.name}` was trained on public CIRA rows, so it may have seen these."
        )
    rows = [
        [
            title,
            *(_percent(each[test.truth].mean()) for each in flags),
            _percent(max(each[~test.truth].mean() for each in flags)),
        ]
        for title, flags in flagged.items()
    ]
    header = ["Detector", "As captured", "2 shorter", "2 longer", "Benign flagged, at worst"]
    return PaperTable("Tunnels found under another link header", header, rows, notes)


def _called_tunnel(model: ColumnsModel, values: Matrix) -> NDArray[np.bool_]:
    scores = model.score(values[:, [STATISTICS.index(name) for name in model.columns]])
    thresholds = model.manifest.thresholds
    return np.asarray((scores >= [logit(thresholds.dns), logit(thresholds.tunnel)]).all(1))


def _tested(stage: Stage, test: StageRows) -> Metrics:
    return measure(test.truth, stage.logits(test.values), 0)


def _percent(share: float) -> str:
    return "-" if np.isnan(share) else f"{share:.2%}"
