"""Fits the pair model, and measures it on sources that neither it nor the network has seen.

python -m lab.pair_model FOLDS DATA...

FOLDS is what `dohwatch train --fold-bundles` wrote. A folder in DATA holds captures and their labels.csv.
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from dohwatch.datasets.dataset import Dataset
from dohwatch.datasets.reading import read_dataset
from dohwatch.detect.detector import Detector
from dohwatch.detect.pooling import NOWHERE
from dohwatch.evaluate.figures import Share, figures
from dohwatch.evaluate.outcomes import Outcomes, judged
from dohwatch.evaluate.scored import ScoredCapture, scored_captures
from dohwatch.inference.slices import record_evidence
from dohwatch_models import bundle
from dohwatch_models.card import ModelCard
from dohwatch_models.examples import LAB_PREFIX
from dohwatch_models.pair_model import FEATURE_NAMES, PairModel, describe_pairs

FALSE_FINDINGS = 0.0003  # for each real pair that is not DNS
TAIL = 30  # the highest scores of such pairs, through which an exponential tail is fitted
LAB_WEIGHT = 0.25  # of the lab as a whole, beside the real sources as a whole


class Pair(NamedTuple):
    source: str
    is_dns: bool
    features: NDArray[np.float64] | None  # None if no connection of it could be DNS
    ambiguous: bool


class Fold(NamedTuple):
    card: ModelCard
    captures: list[ScoredCapture]  # of the sources that this fold's network never saw
    pairs: list[Pair]


def read_folds(folder: Path, datasets: Sequence[Dataset]) -> Iterator[Fold]:
    for number, left_out in json.loads((folder / "sources.json").read_text()).items():
        model = bundle.require_split(bundle.load(folder / number), "the pair model")
        evidence_of, card = partial(record_evidence, model, None), model.card
        captures = [
            capture
            for data in datasets
            for capture in scored_captures(data, evidence_of, card, np.isin(data.examples.source, left_out))
        ]
        yield Fold(card, captures, [pair for capture in captures for pair in pairs_in(capture, card)])


def pairs_in(capture: ScoredCapture, card: ModelCard) -> Iterator[Pair]:
    """Less the resolvers that were never asked anything."""
    detector = Detector(card, names=False)
    detector.observe(capture.connections)
    seen: dict[object, tuple[str, bool, int]] = {}
    for connection, label, source, asks in zip(
        capture.connections, capture.label, capture.source, capture.asks, strict=True
    ):
        if label == "other" or (label and asks):
            key = connection.client_ip, detector.server_of(connection).key
            was_dns = key in seen and seen[key][1]
            seen[key] = source, was_dns or label != "other", detector.pair_of(connection)
    tallies = detector.pool.pairs.sums[[row for *_, row in seen.values()]]
    columns = seen.values(), *describe_pairs(tallies, detector.rule.dns)
    for (source, is_dns, row), features, ambiguous in zip(*columns, strict=True):
        yield Pair(source, is_dns, None if row == NOWHERE else features, ambiguous)


def fit(pairs: Sequence[Pair], without: Sequence[str] = ()) -> PairModel:
    names = [name for name in FEATURE_NAMES if name not in without]
    pooled = [pair for pair in pairs if pair.features is not None]
    features = np.array([pair.features for pair in pooled])[:, [FEATURE_NAMES.index(name) for name in names]]
    is_dns = np.array([pair.is_dns for pair in pooled])
    from_lab = np.array([pair.source.startswith(LAB_PREFIX) for pair in pooled])
    # The pairs of one source are much alike, so each further one counts for less.
    alike = Counter((pair.source, pair.is_dns) for pair in pooled)
    weights = np.array([alike[pair.source, pair.is_dns] ** -0.5 for pair in pooled])
    weights[from_lab] *= LAB_WEIGHT * weights[~from_lab].sum() / weights[from_lab].sum()
    (fitted,) = LogisticRegression(fit_intercept=False, max_iter=1000).fit(features, is_dns, weights).coef_

    others = sum(not pair.is_dns and not pair.source.startswith(LAB_PREFIX) for pair in pairs)
    could_pass = ~np.array([pair.ambiguous for pair in pooled])
    start, *tail = np.sort(features[~is_dns & ~from_lab & could_pass] @ fitted)[-TAIL - 1 :]
    threshold = start + (np.mean(tail) - start) * np.log(TAIL / (FALSE_FINDINGS * others))
    return PairModel(dict(zip(names, fitted.round(3).tolist(), strict=True)), round(float(threshold), 3))


def rehearse(folds: Sequence[Fold], without: Sequence[str] = ()) -> Outcomes:
    """Each fold's verdicts, under a pair model that was fitted to the other folds."""
    parts = []
    for fold in folds:
        model = fit([pair for other in folds if other is not fold for pair in other.pairs], without)
        parts.append(judged(fold.captures, fold.card._replace(pair_model=model)))
    return Outcomes.joined(parts)


def report(title: str, outcomes: Outcomes) -> None:
    for origin, chosen in (("real", ~outcomes.from_lab), ("lab", outcomes.from_lab)):
        for names, pairs in figures(outcomes[chosen], outcomes[chosen]).pairs.items():
            print(
                f"{title}; {origin}, {names}: found {_counts(pairs.found)}, "
                f"false findings {_counts(pairs.false_findings)}, tunnels {_counts(pairs.tunnels_found)}, "
                f"false tunnels {pairs.false_tunnels_among_other.hits + pairs.false_tunnels_among_dns.hits}"
            )


def _counts(share: Share) -> str:
    return f"{share.hits:,} of {share.of:,} ({share.low:.2%} to {share.high:.2%})"


def read_data(path: Path) -> Dataset:
    if path.is_dir():
        return read_dataset(sorted(path.glob("*.pcap*")), path / "labels.csv")
    return read_dataset([path])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folds", type=Path)
    parser.add_argument("data", type=Path, nargs="+")
    arguments = parser.parse_args()
    folds = list(read_folds(arguments.folds, list(map(read_data, arguments.data))))
    report("all evidence", rehearse(folds))
    for name in FEATURE_NAMES[1:]:
        report(f"without {name}", rehearse(folds, [name]))
    report("the margin alone", rehearse(folds, FEATURE_NAMES[2:]))
    print(f"FITTED = {fit([pair for fold in folds for pair in fold.pairs])!r}")


if __name__ == "__main__":
    main()
