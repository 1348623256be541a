"""Figures as tables for a terminal."""

from collections.abc import Iterable, Sequence
from math import isnan

from dohwatch.evaluate.figures import POOLED_SESSION, CountPerHost, Figures, Share
from dohwatch.runtime.text import aligned

Table = list[Sequence[str]]


def describe(title: str, figures: Figures) -> Iterable[str]:
    of_flows = "pooled" in figures.rates  # DoHLyzer's rows have no records, and are not counted by host
    counted = "connections of 8+ records; names hidden unless said" if of_flows else "rows"
    yield f"== {title}: {figures.flows:,} {counted}; 95% intervals =="
    for table in (_pairs(figures), _rates(figures), _metrics(figures), _sources(figures), _tools(figures)):
        if len(table) > 1:
            yield from aligned(table)
            yield ""
    fixed = ", ".join(f"{_percent(recall)} at {rate}" for rate, recall in figures.mean_recall_at.items())
    yield f"Mean recall, flow by flow, at fixed false-alarm rates: {fixed}"
    if figures.short_sessions.of:
        yield f"Sessions of {POOLED_SESSION}+ short connections found: {_share(figures.short_sessions)}"
    yield ""


def _pairs(figures: Figures) -> Table:
    columns = [
        (
            name,
            _share(own.found),
            _share(own.tunnels_found),
            _per_thousand(own.false_findings),
            _per_host(own.false_findings_per_host),
            _per_thousand(own.false_tunnels_among_other),
            _per_thousand(own.false_tunnels_among_dns),
        )
        for name, own in figures.pairs.items()
    ]
    titles = (
        "client-server pairs",
        "DNS found",
        "tunnels found",
        "false findings per 1,000 other pairs",
        "false findings per host",
        "false tunnels per 1,000 other pairs",
        "false tunnels per 1,000 DNS pairs",
    )
    return list(zip(titles, *columns, strict=True)) if columns else []


def _rates(figures: Figures) -> Table:
    return [
        ("verdicts", "mean recall", "recall", "false alarms", "tunnels found", "DNS called tunnel"),
        *(
            (
                name,
                _percent(own.mean_recall),
                *map(_share, (own.recall, own.false_alarms, own.tunnels_found, own.dns_called_tunnel)),
            )
            for name, own in figures.rates.items()
        ),
    ]


def _metrics(figures: Figures) -> Table:
    rows = [(decision, *map(_percent, own.values())) for decision, own in figures.metrics.items()]
    return [("decision", *figures.metrics["dns"]), *rows]


def _sources(figures: Figures) -> Table:
    return [
        ("source", "recall", "pooled", "false alarms", "pooled"),
        *(
            (name, *map(_share, (own.recall, own.pooled_recall, own.false_alarms, own.pooled_false_alarms)))
            for name, own in figures.sources.items()
        ),
    ]


def _tools(figures: Figures) -> Table:
    return [("tool", "tunnels found"), *((name, _share(found)) for name, found in figures.tools.items())]


def _percent(value: float) -> str:
    return "-" if isnan(value) else f"{value:.2%}" if 0 < value < 0.01 else f"{value:.1%}"


def _per_thousand(share: Share) -> str:
    if not share.of:
        return "-"
    interval = f"{share.low * 1000:.1f}-{share.high * 1000:.1f}"
    return f"{share.rate * 1000:.1f} ({interval}): {share.hits:,} of {share.of:,}"


def _per_host(own: CountPerHost) -> str:
    return (
        f"{own.rate:.3f} ({own.low:.3f}-{own.high:.3f}): {own.count:,} on {own.hosts:,}" if own.hosts else "-"
    )


def _share(share: Share) -> str:
    if not share.of:
        return "-"
    return f"{_percent(share.rate)} of {share.of:,} ({share.low * 100:.1f}-{share.high * 100:.1f})"
