"""Trains the shipped `trees` bundle, which must not learn the link header.

python -m dohwatch_models.training.columns.shipped OUT CAPTURES/labels.csv ROWS.csv...
"""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.dohlyzer.columns import STATISTICS, VOLUMES
from dohwatch_models.columns import STAGES
from dohwatch_models.training.columns import ensembles
from dohwatch_models.training.columns.corpus import (
    BENIGN,
    CAPTURES,
    FOLDS,
    OTHER,
    TUNNEL,
    Corpus,
    from_captures,
    from_table,
)
from dohwatch_models.training.columns.headers import shifted
from dohwatch_models.training.columns.inputs import DERIVED, Inputs, Matrix, columns_of
from dohwatch_models.training.columns.learners import Fitted, new_xgboost
from dohwatch_models.training.columns.stages import Stage
from dohwatch_models.training.columns.train import bar_for, write_bundle

# Against Ethernet and IPv4: from bare IP packets to Linux's longest header, a VLAN tag and IPv6.
HEADER_CHANGES = (-14, 30)
COPIES = 4
TESTED_CHANGES = (0, -2, 2)
FALSE_ALARM_RATE = 0.01
SETTINGS = {"max_depth": 7, "learning_rate": 0.1, "colsample_bynode": 0.3, "subsample": 0.7}
VOLUME_TREES, WHOLE_TREES = 56, 200
# These move with the header, byte for byte. Their differences, which do not, are among the derived features.
_ABSOLUTE = ("PacketLengthMedian", "PacketLengthMode", "PacketLengthCoefficientofVariation")
FEATURES = [name for name in (*STATISTICS, *DERIVED) if name not in _ABSOLUTE and "Variance" not in name]


def fit(corpus: Corpus) -> dict[str, Stage]:
    dns = corpus.take(corpus.label != OTHER)
    return {"dns": _fit_stage(corpus, corpus.label != OTHER), "tunnel": _fit_stage(dns, dns.label == TUNNEL)}


def _fit_stage(rows: Corpus, positive: NDArray[np.bool_]) -> Stage:
    changes = np.random.default_rng(0).integers(*HEADER_CHANGES, (COPIES, len(positive)), endpoint=True)
    changes[0] = 0
    values = np.concatenate([shifted(rows.values, change) for change in changes])
    truth, whole = np.tile(positive, COPIES), np.tile(rows.whole, COPIES)
    inputs = Inputs.fit(FEATURES, values, smooth=False)
    scaled, margin, trees = inputs(values), np.zeros(len(values)), []
    if not whole.all():
        # CIRA's NonDoH rows are to be had with five columns only. The first trees read just those, of all
        # rows, so that the later ones have less reason to take whatever looks like CIRA for DoH.
        volumes = scaled * [set(columns_of([name])) <= set(VOLUMES) for name in FEATURES]
        first = new_xgboost(0, n_estimators=VOLUME_TREES, **SETTINGS)
        first.fit(volumes, truth, sample_weight=_weights(rows, positive))
        margin, trees = first.predict(volumes, output_margin=True), ensembles.from_xgboost(first)
    later = new_xgboost(0, n_estimators=WHOLE_TREES, **SETTINGS)
    weights = _weights(rows.take(rows.whole), positive[rows.whole])
    later.fit(scaled[whole], truth[whole], sample_weight=weights, base_margin=margin[whole])
    return Stage(inputs, Fitted(ensembles.joined(trees + ensembles.from_xgboost(later), votes=False), later))


def _weights(rows: Corpus, truth: NDArray[np.bool_]) -> Matrix:
    """The classes weigh the same, and a source as the square root of its rows, lest it drown the variety."""
    keys = list(zip(rows.source.tolist(), rows.label.tolist(), strict=True))
    counts = Counter(keys)
    weights = np.array([counts[key] for key in keys]) ** -0.5
    totals = np.bincount(truth, weights)[truth.astype(int)]
    return np.tile(weights / totals * len(truth) / 2 / COPIES, COPIES).astype(np.float32)


def left_out(corpus: Corpus, folds: NDArray[np.int64]) -> tuple[dict[str, float], dict[str, Any]]:
    """Thresholds, and the shares of rows flagged at them, from models that did not see a row's fold."""
    tested, tested_folds = corpus.take(corpus.whole), folds[corpus.whole]
    logits = {name: np.empty((len(TESTED_CHANGES), len(tested_folds)), np.float32) for name in STAGES}
    for fold in range(FOLDS):
        held = tested_folds == fold
        for name, stage in fit(corpus.take(folds != fold)).items():
            logits[name][:, held] = [stage.logits(shifted(tested.values[held], by)) for by in TESTED_CHANGES]
    # The lab's `other` is made to resemble DNS, so its rate of false alarms says little of a network's.
    negatives = {
        "dns": (tested.label == OTHER) & (tested.family == CAPTURES),
        "tunnel": tested.label == BENIGN,
    }
    bars = {name: max(bar_for(logits[name][0, negatives[name]], FALSE_ALARM_RATE), 0) for name in STAGES}
    dns, if_dns = (logits[name] >= bars[name] for name in STAGES)
    tools = np.where(tested.label == TUNNEL, tested.tool, "")
    groups = np.array(
        [" ".join(words).strip() for words in zip(tested.family, tested.label, tools, strict=True)]
    )
    report = {}
    for group in np.unique(groups).tolist():
        rows = groups == group
        report[group] = {
            "rows": int(rows.sum()),
            "dns": round(dns[0, rows].mean().item(), 4),
            "tunnel_if_dns": round(if_dns[0, rows].mean().item(), 4),
            "tunnel_by_header_change": (dns & if_dns)[:, rows].mean(1).round(4).tolist(),
        }
    return bars, report


def main(out: str, labels: str, *tables: str) -> None:
    corpus = Corpus.of([*from_captures(Path(labels)), *map(from_table, tables)])
    bars, by_source = left_out(corpus, corpus.folds_by_source())
    _, by_tool = left_out(corpus, corpus.folds_by_tool())
    reports = {"sources_left_out": by_source, "tools_left_out": by_tool}
    for title, report in reports.items():
        print(f"{title}: rows, called dns, tunnel if dns, tunnel with header changes {TESTED_CHANGES}")
        for group, figures in report.items():
            print(f"  {group:<24}", *figures.values())
    collections = sorted({source.split("/")[1] for source in corpus.source[corpus.family == CAPTURES]})
    sources = [
        "CIRA-CIC-DoHBrw-2020 (MontazeriShatoori, Davidson, Kaur and Lashkari, 2020)",
        f"public captures, model-labelled: {', '.join(collections)}",
        "the lab",
    ]
    training = {"false_alarm_rate": FALSE_ALARM_RATE, "header_changes": TESTED_CHANGES, **reports}
    write_bundle(Path(out), fit(corpus), bars, corpus.values[corpus.whole], sources, training)


if __name__ == "__main__":
    main(*sys.argv[1:])
