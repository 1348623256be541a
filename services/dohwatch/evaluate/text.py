"""Figures as tables for a terminal."""

from collections.abc import Iterable, Sequence
from math import isnan

from dohwatch.evaluate.figures import POOLED_SESSION, Figures, Share
from dohwatch.runtime.text import aligned

Table = list[Sequence[str]]


def describe(title: str, figures: Figures) -> Iterable[str]:
    of_flows = "pooled" in figures.rates  # DoHLyzer's rows have no records, and are not counted by host
    counted = "flows of 8+ records; names hidden unless said" if of_flows else "rows"
    yield f"== {title}: {figures.flows:,} {counted}; 95% intervals =="
    for table in (_rates(figures), _metrics(figures), _sources(figures), _tools(figures)):
        if len(table) > 1:
            yield from aligned(table)
            yield ""
    fixed = ", ".join(f"{_percent(recall)} at {rate}" for rate, recall in figures.mean_recall_at.items())
    yield f"Mean recall, flow by flow, at fixed false-alarm rates: {fixed}"
    if figures.short_sessions.of:
        yield f"Sessions of {POOLED_SESSION}+ short connections found: {_share(figures.short_sessions)}"
    if of_flows and figures.hosts:
        per_host = figures.false_findings / figures.hosts
        yield f"False findings: {figures.false_findings:,} on {figures.hosts:,} hosts, {per_host:.3f} a host"
    yield ""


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


def _share(share: Share) -> str:
    if not share.of:
        return "-"
    return f"{_percent(share.rate)} of {share.of:,} ({share.low * 100:.1f}-{share.high * 100:.1f})"
