"""Confusion matrices, and ROC and precision-recall curves, as PNG files."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import ConfusionMatrixDisplay, precision_recall_curve, roc_curve

from dohwatch.evaluate.outcomes import Outcomes
from dohwatch_models.examples import LABELS


def draw(runs: Mapping[str, Outcomes], folder: Path) -> list[Path]:
    """One curve and one matrix for each named run, of the flows long enough to judge."""
    long = {name.replace("$", r"\$"): outcomes[outcomes.long] for name, outcomes in runs.items()}
    paths = [folder / "confusion.png", folder / "curves.png"]
    for path, figure in zip(paths, (_matrices(long), _curves(long)), strict=True):
        figure.savefig(path, dpi=110)
    return paths


def _matrices(runs: Mapping[str, Outcomes]) -> Figure:
    figure = Figure((3.8 * len(runs), 3.6), layout="constrained")
    for axes, (name, run) in zip(figure.subplots(1, len(runs), squeeze=False)[0], runs.items(), strict=True):
        label = np.where(run.label == "doh", "dns", run.label)
        counts = np.array(
            [[((label == row) & (run.pooled == given)).sum() for given in LABELS] for row in LABELS]
        )
        ConfusionMatrixDisplay(counts, display_labels=LABELS).plot(
            ax=axes, cmap="Blues", colorbar=False, values_format="d"
        )
        axes.set(title=name, xlabel="verdict", ylabel="label")
    return figure


def _curves(runs: Mapping[str, Outcomes]) -> Figure:
    figure = Figure((10, 8), layout="constrained")
    for (roc, precise), decision in zip(figure.subplots(2, 2), ("DNS", "Tunnel"), strict=True):
        for name, run in runs.items():
            asked = run if decision == "DNS" else run[np.isin(run.label, ("dns", "tunnel"))]
            truth = asked.label != "other" if decision == "DNS" else asked.label == "tunnel"
            if truth.any() and not truth.all():
                scores = asked.dns if decision == "DNS" else asked.tunnel
                roc.plot(*roc_curve(truth, scores)[:2], label=name, drawstyle="steps-post")
                precise.plot(*precision_recall_curve(truth, scores)[1::-1])
        roc.set(
            title=f"{decision}: ROC", xlabel="false alarms", ylabel="recall", xlim=(1e-4, 1), xscale="log"
        )
        precise.set(title=f"{decision}: precision and recall", xlabel="recall", ylabel="precision")
        if roc.lines:
            roc.legend(loc="lower right")
    return figure
