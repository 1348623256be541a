"""Adapts a bundle to a few labelled flows, without forgetting what it knew.

The network and the trees stay as they are. A few more trees learn by how much each logit must move: enough
on the flows that the bundle gets wrong, and not at all on the rest and on a rehearsal of simulated flows.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.random import Generator
from xgboost import XGBRegressor

from dohwatch_flows.batch import FlowBatch
from dohwatch_models import manifest
from dohwatch_models.assessment import UNRELATED
from dohwatch_models.boost import FILES
from dohwatch_models.evidence import DNS, SURE, TUNNEL, Evidence, logit, weigh
from dohwatch_models.examples import Examples, Mask, numbered
from dohwatch_models.features import MIN_JUDGED, Floats, Ints
from dohwatch_models.features.common import CONTROL_BYTES
from dohwatch_models.simulation.flows import simulated
from dohwatch_models.split import SplitModel
from dohwatch_models.training.augment import redraw
from dohwatch_models.training.columns.ensembles import from_xgboost, joined
from dohwatch_models.training.variants import lookalikes, variants
from dohwatch_models.trees import Trees

REHEARSED = 120_000  # stretches. With a third as many, the loss of recall elsewhere doubles
_DRAWS_EACH = 5  # of a simulated flow
_AT_RISK = 4  # times as often, for the class that a correction could harm
_PART = 8192  # stretches described at once
_TREES = 64  # for each decision that is corrected

_VARIANTS, _HELD_VARIANTS = 600, 100  # of a client and server that the bundle gets wrong, and gets right
_MOST_VARIANTS = 24_000  # of all of each of those two kinds
_MOST_PAIRS, _MOST_FLOWS = 2000, 200  # of each kind, and of one pair
_WEIGHT = 0.2  # of a variant that must move, beside one that must not
_LOOKALIKES, _LOOKALIKE_WEIGHT = 4, 0.5  # of each variant of a false finding. They must not move
_STRAY_WEIGHT = 30  # added in the second fit, for a row that the first moved by a logit and should not have

# In logits beyond a threshold. Context and variety can lift other traffic from well below it to a finding.
_SAFE_BELOW, _SAFE_ABOVE, _AIM = -3.0, 1.0, 3.0
_AIM_FOR_OTHER = UNRELATED - 2  # so low that it is not even pooled


class _Rows(NamedTuple):
    local: Floats
    shifts: Floats  # [row, decision]
    weights: Floats


def adapt(start: Path, examples: Examples, out: Path, seed: int = 0) -> bool:
    """Writes the adapted bundle, unless the one in `start` already gets all the examples right."""
    described, contents = manifest.read(start)
    if not (added := _corrections(SplitModel(described, contents), examples, seed)):
        return False
    for output, trees in added.items():
        known = contents.get(FILES[output])
        contents[FILES[output]] = (_appended(Trees.from_bytes(known), trees) if known else trees).to_bytes()
    notes = {"from": described.name, "hash": described.hash, "flows": Counter(examples.label), "seed": seed}
    described = replace(
        described,
        name=out.resolve().name,
        sources=sorted({*described.sources, *examples.source}),
        training={"start": described.training, "adaptation": notes},
    )
    manifest.write(out, described, contents)
    return True


def _corrections(model: SplitModel, examples: Examples, seed: int) -> dict[int, Trees]:
    random = np.random.default_rng(seed)
    # A connection to a resolver that asks nothing shows nothing of DNS.
    examples = examples[examples.scored & (~examples.is_dns | _converse(examples.flows))]
    parts = list(_lessons(model, examples, random)) if len(examples) else []
    if not (outputs := [output for output in FILES if any(part.shifts[:, output].any() for part in parts)]):
        return {}
    rises = any((part.shifts[:, DNS] > 0).any() for part in parts)
    falls = any((part.shifts < 0).any() or part.shifts[:, TUNNEL].any() for part in parts)
    parts += _rehearsal(model, random, dns_at_risk=falls, other_at_risk=rises)
    local, shifts, weights = map(np.concatenate, zip(*parts, strict=True))
    return {output: _fit(local, shifts[:, output], weights, seed) for output in outputs}


def _converse(flows: FlowBatch) -> Mask:
    owners = np.repeat(np.arange(len(flows)), flows.lengths)
    asks, answers = (
        np.bincount(owners, side * flows.sizes > CONTROL_BYTES, len(flows)) > 0 for side in (1, -1)
    )
    return np.asarray(asks & answers)


def _lessons(model: SplitModel, examples: Examples, random: Generator) -> Iterator[_Rows]:
    """Each client and server weighs the same, however many connections they had."""
    pairs = numbered(zip(examples.host, examples.session, examples.label, strict=True))
    members = np.split(np.argsort(pairs, kind="stable"), np.cumsum(np.bincount(pairs))[:-1])
    evidence = _evidence(model, examples.flows)
    wrong: list[tuple[Ints, list[int]]] = []
    right: list[tuple[Ints, list[int]]] = []
    for at in random.permutation(len(members)):
        outputs = _mistakes(model, examples.label[members[at][0]], evidence[members[at]])
        (wrong if outputs else right).append((members[at], outputs))
    right.sort(key=lambda each: examples.label[each[0][0]] == "other")  # DNS is rare, and must not be cut off
    for chosen, most, weight in ((wrong, _VARIANTS, _WEIGHT), (right, _HELD_VARIANTS, 1.0)):
        for rows, outputs in chosen[:_MOST_PAIRS] if wrong else ():
            count = min(most, _MOST_VARIANTS // min(len(chosen), _MOST_PAIRS))
            flows = variants(examples.flows.take(random.permutation(rows)[:_MOST_FLOWS]), count, random)
            lesson, label = _unmoved(model, flows, weight), examples.label[rows[0]]
            if outputs:
                lesson.shifts[:, outputs] = _shifts(model, label, flows)[:, outputs]
            yield lesson
            for _ in range(_LOOKALIKES if outputs and label == "other" else 0):
                yield _unmoved(model, lookalikes(flows, random), _LOOKALIKE_WEIGHT)


def _mistakes(model: SplitModel, label: str, evidence: Evidence) -> list[int]:
    """The decisions that are wrong, or nearly so, for the connections of one client and server."""
    thresholds = model.manifest.thresholds
    dns = np.average(evidence["dns"], weights=evidence["records"]) - logit(thresholds.dns)
    if label == "other":
        # A client's page loads are not pooled, so they do not vouch for its other connections.
        highest = evidence["dns"].max() - logit(thresholds.dns)
        return [DNS] if dns > _SAFE_BELOW or highest > 0 else []
    mistakes = [DNS] if dns < _SAFE_ABOVE else []
    if len(margins := evidence["tunnel"][evidence["records"] >= MIN_JUDGED] - logit(thresholds.tunnel)):
        mistakes += (
            [TUNNEL] if (margins.max() < _SAFE_ABOVE if label == "tunnel" else margins.max() > 0) else []
        )
    return mistakes


def _shifts(model: SplitModel, label: str, flows: FlowBatch) -> Floats:
    """How far each logit is from where it should be. One that is beyond that is not pulled back."""
    evidence, thresholds = _evidence(model, flows), model.manifest.thresholds
    signs = np.where([label != "other", label == "tunnel"], 1, -1)
    aims = np.array([logit(thresholds.dns), logit(thresholds.tunnel)]) + _AIM * signs
    if label == "other":
        aims[DNS] = min(aims[DNS], _AIM_FOR_OTHER)
    logits = np.column_stack([evidence["dns"], evidence["tunnel"]])
    return np.asarray(signs * np.maximum(signs * (aims.clip(-SURE, SURE) - logits), 0), np.float32)


def _rehearsal(
    model: SplitModel, random: Generator, *, dns_at_risk: bool, other_at_risk: bool
) -> Iterator[_Rows]:
    examples = simulated(REHEARSED // _DRAWS_EACH, int(random.integers(1 << 32)))
    examples = examples[examples.scored]
    chances = np.where(np.where(examples.is_dns, dns_at_risk, other_at_risk), _AT_RISK, 1)
    rows = random.choice(len(examples), REHEARSED, p=chances / chances.sum())
    bare = np.isin(examples.protocol, ("dot", "doq"))
    for part in np.array_split(rows, -(-REHEARSED // _PART)):
        yield _unmoved(model, redraw(examples.flows, part, examples.is_dns, bare, random), 1)


def _evidence(model: SplitModel, flows: FlowBatch) -> Evidence:
    windows = model.windows(flows)
    return weigh(windows, model.score(windows), len(flows))


def _unmoved(model: SplitModel, flows: FlowBatch, weight: float) -> _Rows:
    """The f_local of each flow's first window, with shifts of zero."""
    windows = model.windows(flows)
    local = windows[np.flatnonzero(windows.start == 0)].local
    shifts = np.zeros((len(local), len(FILES)), np.float32)
    return _Rows(local, shifts, np.full(len(local), weight, np.float32))


def _fit(local: Floats, shifts: Floats, weights: Floats, seed: int) -> Trees:
    # Small steps on few features each: the trees agree on the examples, and their strays elsewhere cancel.
    learner = XGBRegressor(
        n_estimators=_TREES,
        max_depth=8,
        learning_rate=0.1,
        colsample_bynode=0.12,
        max_bin=64,
        base_score=0,
        random_state=seed,
    )
    strays = abs(learner.fit(local, shifts, sample_weight=weights).predict(local)).clip(max=1) * (shifts == 0)
    fitted = learner.fit(local, shifts, sample_weight=weights * (1 + _STRAY_WEIGHT * strays))
    return joined(from_xgboost(fitted), votes=False)


def _appended(first: Trees, second: Trees) -> Trees:
    nodes, count = np.concatenate([first.nodes, second.nodes], dtype=first.nodes.dtype), len(first.nodes)
    nodes["left"][count:] += count
    return Trees(nodes, np.concatenate([first.roots, second.roots + count]), votes=False)
