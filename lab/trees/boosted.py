"""Fits the two stages of the shipped `trees`, which must learn neither the link header nor one network."""

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.dohlyzer.columns import VOLUMES
from dohwatch_models.training.columns import ensembles
from dohwatch_models.training.columns.headers import shifted
from dohwatch_models.training.columns.inputs import Inputs, columns_of
from dohwatch_models.training.columns.learners import Fitted, new_xgboost
from dohwatch_models.training.columns.stages import Stage
from lab.trees.corpus import OTHER, SIMULATED, TUNNEL, Corpus, Mask

# Against Ethernet and IPv4: from bare IP packets to Linux's longest header, a VLAN tag and IPv6.
HEADER_CHANGES = (-14, 30)
COPIES = 3  # of a measured row under other headers; computed rows have drawn their own
SETTINGS = {
    "max_depth": 7,
    "learning_rate": 0.1,
    "colsample_bynode": 0.3,
    "subsample": 0.7,
    "max_bin": 64,
    "min_child_weight": 3,
}
VOLUME_TREES = 24
TREES = {"dns": 200, "tunnel": 320}
RECORDED_WEIGHT, SIMULATED_WEIGHT = 25_000, 22_000  # of each class
# A tunnel that the first stage misses is lost, so it counts for more there than a look-up.
TUNNEL_WEIGHT = 1.5

FEATURES = [
    *("Duration", "FlowBytesSent", "FlowBytesReceived", "SentShare", "SentSurplus"),
    *("Packets", "PacketRate", "BusyRate", "Payload", "SentPayload"),
    *("SurplusPerPacket", "SentPerPacket", "ReceivedPerPacket", "TypicalPayload", "LengthSquares"),
    *(f"PacketLength{name}" for name in ("StandardDeviation", "Mean", "Median", "Mode")),
    *("PacketLengthSkewFromMedian", "PacketLengthSkewFromMode"),
    *("MeanOverMode", "MedianOverMode", "MeanOverMedian"),
    *(f"PacketTime{name}" for name in ("StandardDeviation", "Median", "SkewFromMedian")),
    *("PacketTimeCoefficientofVariation", "MeanTimeShare", "MedianTimeShare", "TimeSpreadShare"),
    *("Unevenness", "BusyUnevenness", "UnevennessOverChance", "Waiting"),
    *(f"ResponseTimeTime{name}" for name in ("StandardDeviation", "Mean", "Median", "Mode")),
    *("ResponseTimeTimeSkewFromMedian", "ResponseTimeTimeCoefficientofVariation"),
]
# Whatever the tool, sending more, or more evenly, never makes a flow less like a tunnel.
_TUNNEL_TRENDS = {
    **dict.fromkeys(("FlowBytesSent", "SentPayload", "SentPerPacket"), 1),
    **dict.fromkeys(("Unevenness", "BusyUnevenness", "UnevennessOverChance"), -1),
}


def fit(corpus: Corpus) -> dict[str, Stage]:
    measured, random = corpus.take(corpus.measured), np.random.default_rng(0)
    copies = Corpus.of([measured] * COPIES)
    copies.values[:] = shifted(copies.values, random.integers(*HEADER_CHANGES, len(copies.values)))
    rows = Corpus.of([corpus, copies])
    dns = rows.take(rows.label != OTHER)
    return {
        "dns": _fit_stage(rows, rows.label != OTHER, TREES["dns"], {}),
        "tunnel": _fit_stage(dns, dns.label == TUNNEL, TREES["tunnel"], _TUNNEL_TRENDS),
    }


def _fit_stage(rows: Corpus, truth: Mask, count: int, trends: dict[str, int]) -> Stage:
    whole = rows.whole
    inputs = Inputs.fit(FEATURES, rows.values, smooth=False)
    scaled, margin, trees = inputs(rows.values), np.zeros(len(truth)), []
    if not whole.all():
        # CIRA's NonDoH rows are to be had with five columns only. The first trees read just those, of all
        # rows, so that the later ones have less reason to take whatever looks like CIRA for DoH.
        volumes = scaled * np.array([set(columns_of([name])) <= set(VOLUMES) for name in FEATURES])
        first = new_xgboost(0, n_estimators=VOLUME_TREES, **SETTINGS | {"colsample_bynode": 1})
        first.fit(volumes, truth, sample_weight=_weights(rows, truth))
        margin, trees = first.predict(volumes, output_margin=True), ensembles.from_xgboost(first)
    constraints = tuple(trends.get(name, 0) for name in FEATURES)
    later = new_xgboost(0, n_estimators=count, monotone_constraints=constraints, **SETTINGS)
    weights = _weights(rows.take(whole), truth[whole])
    later.fit(scaled[whole], truth[whole], sample_weight=weights, base_margin=margin[whole])
    return Stage(inputs, Fitted(ensembles.joined(trees + ensembles.from_xgboost(later), votes=False), later))


def _weights(rows: Corpus, truth: Mask) -> NDArray[np.float64]:
    """The classes weigh the same, and a source as the square root of its rows, lest it drown the variety."""
    _, group, counts = np.unique(
        np.char.add(rows.source, rows.label), return_inverse=True, return_counts=True
    )
    weights = counts[group] ** -0.5 * np.where(rows.label == TUNNEL, TUNNEL_WEIGHT, 1)
    simulated = rows.origin == SIMULATED
    part = 2 * simulated + truth
    totals = np.where(simulated, SIMULATED_WEIGHT, RECORDED_WEIGHT)
    return np.asarray(weights / np.bincount(part, weights)[part] * totals)
