"""Fits the pair model, and measures it on sources that neither it nor the network has seen.

python -m lab.pair_model FOLDS DATA...

FOLDS is what `dohwatch train --fold-bundles` wrote. A folder in DATA holds captures and their labels.csv.
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from math import isnan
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
    captures: dict[str, list[ScoredCapture]]  # by part of DATA; of sources that this network never saw
    pairs: list[Pair]


def read_folds(folder: Path, datasets: Mapping[str, Dataset]) -> Iterator[Fold]:
    """Sources that no network was trained on are dealt among the folds."""
    left_out: dict[str, list[str]] = json.loads((folder / "sources.json").read_text())
    sources = {source for data in datasets.values() for source in data.examples.source}
    unseen = sorted(sources.difference(*left_out.values()))
    for at, (number, listed) in enumerate(left_out.items()):
        model = bundle.require_split(bundle.load(folder / number), "the pair model")
        evidence_of, card = partial(record_evidence, model, None), model.card
        own = listed + unseen[at :: len(left_out)]
        captures = {
            name: list(scored_captures(data, evidence_of, card, np.isin(data.examples.source, own)))
            for name, data in datasets.items()
        }
        pairs = [pair for capture in chain(*captures.values()) for pair in pairs_in(capture, card)]
        yield Fold(card, captures, pairs)


def pairs_in(capture: ScoredCapture, card: ModelCard) -> Iterator[Pair]:
    """Less the resolvers that were never asked anything."""
    detector = Detector(card, names=False)
    detector.observe(capture.connections)
    seen: dict[object, tuple[str, bool, int]] = {}
    for connection, label, source, asks in zip(
        capture.connections, capture.label, capture.source, capture.asks, strict=True
    ):
        if label == "other" or (label and asks):
            key = connection.client_ip, detector.server_key(connection)
            was_dns = key in seen and seen[key][1]
            seen[key] = source, was_dns or label != "other", detector.pair_of(connection)
    tallies = detector.pool.pairs.sums[[row for *_, row in seen.values()]]
    columns = seen.values(), *describe_pairs(tallies, detector.rule.dns)
    for (source, is_dns, row), features, ambiguous in zip(*columns, strict=True):
        yield Pair(source, is_dns, None if row == NOWHERE else features, ambiguous)


def fit(pairs: Sequence[Pair], without: Sequence[str] = ()) -> PairModel:
    names = [name for name in FEATURE_NAMES if name not in without]
    pooled = [pair for pair in pairs if pair.features is not None]
    others = [pair for pair in pairs if not pair.is_dns and not pair.source.startswith(LAB_PREFIX)]
    if sum(pair.features is not None and not pair.ambiguous for pair in others) <= TAIL:
        raise SystemExit(f"the threshold needs over {TAIL} real pairs that are not DNS but might pass for it")
    features = np.array([pair.features for pair in pooled])[:, [FEATURE_NAMES.index(name) for name in names]]
    is_dns = np.array([pair.is_dns for pair in pooled])
    from_lab = np.array([pair.source.startswith(LAB_PREFIX) for pair in pooled])
    # The pairs of one source are much alike, so each further one counts for less.
    alike = Counter((pair.source, pair.is_dns) for pair in pooled)
    weights = np.array([alike[pair.source, pair.is_dns] ** -0.5 for pair in pooled])
    if from_lab.any():
        weights[from_lab] *= LAB_WEIGHT * weights[~from_lab].sum() / weights[from_lab].sum()
    (fitted,) = LogisticRegression(fit_intercept=False, max_iter=1000).fit(features, is_dns, weights).coef_

    could_pass = ~np.array([pair.ambiguous for pair in pooled])
    start, *tail = np.sort(features[~is_dns & ~from_lab & could_pass] @ fitted)[-TAIL - 1 :]
    threshold = start + (np.mean(tail) - start) * np.log(TAIL / (FALSE_FINDINGS * len(others)))
    return PairModel(dict(zip(names, fitted.round(3).tolist(), strict=True)), round(float(threshold), 3))


def rehearse(folds: Sequence[Fold], without: Sequence[str] = ()) -> list[Fold]:
    """Each fold under a pair model that was fitted to the other folds."""
    rest = ([pair for other in folds if other is not fold for pair in other.pairs] for fold in folds)
    return [
        fold._replace(card=fold.card._replace(pair_model=fit(pairs, without)))
        for fold, pairs in zip(folds, rest, strict=True)
    ]


def report(title: str, folds: Sequence[Fold]) -> None:
    """Each part of DATA apart, and in it the lab's sources apart from real ones."""
    print(f"== {title}")
    for name in folds[0].captures:
        parts = [judged(fold.captures[name], fold.card) for fold in folds if fold.captures[name]]
        outcomes = Outcomes.joined(parts)
        for origin, chosen in (("real", ~outcomes.from_lab), ("lab", outcomes.from_lab)):
            if chosen.any():
                print(f"{name}, {origin}", *_lines(outcomes[chosen]), sep="\n  ", flush=True)


def _lines(outcomes: Outcomes) -> Iterator[str]:
    counted = figures(outcomes, outcomes)
    for names, pairs in counted.pairs.items():
        yield f"pairs {names}: " + _shares(
            found=pairs.found,
            false_findings=pairs.false_findings,
            tunnels_found=pairs.tunnels_found,
            false_tunnels_among_other=pairs.false_tunnels_among_other,
            false_tunnels_among_dns=pairs.false_tunnels_among_dns,
        )
    for way in ("pooled", "flow by flow"):
        rates = counted.rates[way]
        yield f"connections of 8 or more records without names, {way}: " + _shares(
            found=rates.recall,
            false_alarms=rates.false_alarms,
            tunnels_found=rates.tunnels_found,
            dns_called_tunnel=rates.dns_called_tunnel,
        )
    means = {"pooled": counted.rates["pooled"].mean_recall} | {
        f"flow by flow at {rate} false alarms": recall for rate, recall in counted.mean_recall_at.items()
    }
    if known := [f"{way} {mean:.1%}" for way, mean in means.items() if not isnan(mean)]:
        yield "those connections found, as the mean over sources: " + "; ".join(known)


def _shares(**shares: Share) -> str:
    return "; ".join(
        f"{name.replace('_', ' ')} {share.hits:,} of {share.of:,} ({share.low:.2%} to {share.high:.2%})"
        for name, share in shares.items()
        if share.of
    )


def read_data(path: Path) -> Dataset:
    if path.is_dir():
        return read_dataset(sorted(path.glob("*.pcap*")), path / "labels.csv")
    return read_dataset([path])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folds", type=Path)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--brief", action="store_true", help="do not leave out each kind of evidence in turn")
    arguments = parser.parse_args()
    folds = list(read_folds(arguments.folds, {str(path): read_data(path) for path in arguments.data}))
    print(f"FITTED = {fit([pair for fold in folds for pair in fold.pairs])!r}")
    report("the shipped pair model, which may have been fitted to these pairs", folds)
    report("all evidence, fitted to the other folds", rehearse(folds))
    if not arguments.brief:
        for name in FEATURE_NAMES[1:]:
            report(f"without {name}", rehearse(folds, [name]))
        report("the margin alone", rehearse(folds, FEATURE_NAMES[2:]))


if __name__ == "__main__":
    main()
