"""Counts outcomes into the figures that `evaluate` reports. `undecided` always counts as a miss."""

from collections import Counter
from math import nan, sqrt
from statistics import fmean

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from dohwatch.evaluate.outcomes import Outcomes
from dohwatch_models.examples import Mask, Texts, numbered
from dohwatch_models.metrics import measure

FALSE_ALARM_RATES = (0.001, 0.002, 0.01)
POOLED_SESSION = 20  # short connections to one server that should make a finding
_Z = 1.96


class Share(Struct):
    """With its 95% Wilson interval, which is too narrow where the flows are near copies of each other."""

    hits: int
    of: int
    rate: float
    low: float
    high: float


class Rates(Struct):
    """Of the flows long enough to judge, under one way of giving verdicts."""

    mean_recall: float  # over sources
    recall: Share
    false_alarms: Share
    tunnels_found: Share
    dns_called_tunnel: Share


class Source(Struct):
    recall: Share
    pooled_recall: Share
    false_alarms: Share
    pooled_false_alarms: Share


class CountPerHost(Struct):
    """With the 95% score interval of a Poisson count."""

    count: int
    hosts: int
    rate: float
    low: float
    high: float


class Pairs(Struct):
    """What an analyst meets: a finding for a client and a server, if any of their connections is found."""

    found: Share  # of the pairs with DNS or a tunnel, less those that never ask
    tunnels_found: Share
    false_findings: Share  # of the other pairs
    false_findings_per_host: CountPerHost
    false_tunnels_among_other: Share
    false_tunnels_among_dns: Share


class Figures(Struct):
    flows: int
    metrics: dict[str, dict[str, float]]  # by decision, flow by flow
    mean_recall_at: dict[str, float]  # by false-alarm rate, with the threshold set on these very flows
    rates: dict[str, Rates]
    sources: dict[str, Source]
    tools: dict[str, Share]  # tunnels found, pooled
    short_sessions: Share  # DNS sessions of only short connections that make a finding
    false_findings: int  # servers wrongly reported to a host, short connections included
    hosts: int
    confusion: dict[str, dict[str, int]]  # by label, then by pooled verdict
    pairs: dict[str, Pairs]  # without names and with them; DoHLyzer's rows have none


def figures(outcomes: Outcomes, mid_stream: Outcomes | None) -> Figures:
    long = outcomes[outcomes.long]
    is_dns, typed = long.label != "other", np.isin(long.label, ("dns", "tunnel"))
    rates = {"flow by flow": _rates(long, long.alone)}
    pairs = {}
    if mid_stream is not None:
        cropped = mid_stream[mid_stream.long]
        rates["pooled"] = _rates(long, long.pooled)
        rates["flow by flow, mid-stream"] = _rates(cropped, cropped.alone)
        rates["pooled, mid-stream"] = _rates(cropped, cropped.pooled)
        pairs["without names"] = _pairs(outcomes, outcomes.pooled)
    if outcomes.shows_server.any():
        pairs["with names"] = _pairs(outcomes, outcomes.named)
    if len(named := long[long.shows_server]):
        rates["pooled, with names"] = _rates(named, named.named)
    other = outcomes[outcomes.label == "other"]
    wrong = other[_found(other.pooled)]
    tunnels = long[long.label == "tunnel"]
    return Figures(
        flows=len(long),
        metrics={
            "dns": _metrics(is_dns, long.dns, _found(long.alone)),
            "tunnel": _metrics(
                long.label[typed] == "tunnel", long.tunnel[typed], long.alone[typed] == "tunnel"
            ),
        },
        mean_recall_at={f"{rate:.1%}": _recall_at(long, rate) for rate in FALSE_ALARM_RATES},
        rates=rates,
        sources={name: _source(long[long.source == name]) for name in sorted(set(long.source))},
        tools={
            name or "unnamed": share(tunnels.pooled[tunnels.tool == name] == "tunnel")
            for name in sorted(set(tunnels.tool))
        },
        short_sessions=_short_sessions(outcomes[outcomes.label != "other"]),
        false_findings=len(set(zip(wrong.host, wrong.server, strict=True))),
        hosts=len(set(other.host)),
        confusion={
            label: dict(Counter(long.pooled[long.label == label])) for label in sorted(set(long.label))
        },
        pairs=pairs,
    )


def share(hits: Mask) -> Share:
    count, total = int(hits.sum()), len(hits)
    if not total:
        return Share(0, 0, nan, nan, nan)
    centre = (count + _Z**2 / 2) / (total + _Z**2)
    margin = _Z * sqrt(count * (total - count) / total + _Z**2 / 4) / (total + _Z**2)
    return Share(count, total, count / total, max(centre - margin, 0), min(centre + margin, 1))


def per_host(count: int, hosts: int) -> CountPerHost:
    if not hosts:
        return CountPerHost(count, hosts, nan, nan, nan)
    centre, margin = count + _Z**2 / 2, _Z * sqrt(count + _Z**2 / 4)
    return CountPerHost(
        count, hosts, count / hosts, max(centre - margin, 0) / hosts, (centre + margin) / hosts
    )


def _pairs(outcomes: Outcomes, verdicts: Texts) -> Pairs:
    """A pair is a tunnel if any of its connections is, else DNS if any is, by label and by verdict alike."""
    pair = numbered(zip(outcomes.host, outcomes.server, strict=True))

    def has(connections: Mask) -> Mask:
        return np.bincount(pair[connections], minlength=pair.max() + 1) > 0

    is_dns, is_tunnel = outcomes.label != "other", outcomes.label == "tunnel"
    other, called_tunnel = ~has(is_dns), has(verdicts == "tunnel")
    false_findings = share(has(_found(verdicts))[other])
    return Pairs(
        found=share(has(is_dns & _found(verdicts))[has(is_dns & outcomes.asks)]),
        tunnels_found=share(called_tunnel[has(is_tunnel & outcomes.asks)]),
        false_findings=false_findings,
        false_findings_per_host=per_host(false_findings.hits, len(set(outcomes.host[other[pair]]))),
        false_tunnels_among_other=share(called_tunnel[other]),
        false_tunnels_among_dns=share(called_tunnel[~other & ~has(is_tunnel)]),
    )


def _found(verdicts: Texts) -> Mask:
    return np.isin(verdicts, ("dns", "tunnel"))


def _mean_recall(outcomes: Outcomes, found: Mask) -> float:
    is_dns = outcomes.label != "other"
    recalls = [found[is_dns & (outcomes.source == name)].mean() for name in set(outcomes.source[is_dns])]
    return fmean(recalls) if recalls else nan


def _recall_at(outcomes: Outcomes, rate: float) -> float:
    negatives = -np.sort(-outcomes.dns[outcomes.label == "other"])
    return (
        _mean_recall(outcomes, outcomes.dns > negatives[int(rate * len(negatives))])
        if len(negatives)
        else nan
    )


def _metrics(truth: Mask, scores: NDArray[np.float64], flagged: Mask) -> dict[str, float]:
    ranked = measure(truth, scores, 0)
    return measure(truth, flagged, 0.5)._replace(roc_auc=ranked.roc_auc, pr_auc=ranked.pr_auc)._asdict()


def _rates(outcomes: Outcomes, verdicts: Texts) -> Rates:
    label, found = outcomes.label, _found(verdicts)
    return Rates(
        _mean_recall(outcomes, found),
        share(found[label != "other"]),
        share(found[label == "other"]),
        share(verdicts[label == "tunnel"] == "tunnel"),
        share(verdicts[label == "dns"] == "tunnel"),
    )


def _source(outcomes: Outcomes) -> Source:
    is_dns, alone, pooled = outcomes.label != "other", _found(outcomes.alone), _found(outcomes.pooled)
    return Source(share(alone[is_dns]), share(pooled[is_dns]), share(alone[~is_dns]), share(pooled[~is_dns]))


def _short_sessions(dns: Outcomes) -> Share:
    def per_session(counted: Mask) -> NDArray[np.int64]:
        return np.bincount(dns.session[counted], minlength=dns.session.max(initial=0) + 1)

    short = (per_session(~dns.long) >= POOLED_SESSION) & (per_session(dns.long) == 0)
    return share(per_session(_found(dns.pooled))[short] > 0)
