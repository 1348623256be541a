"""Keeps recorded runs as small captures, for what needs more than one connection's records."""

import csv
from collections.abc import Iterator, Mapping
from pathlib import Path

from lab.link import read_capture, write_capture
from lab.recorded import captures_in, outcomes_in
from lab.scenario import Outcome
from lab.servers.origin import Origin
from lab.workloads.catalog import WORKLOADS
from lab.zeroing import zeroed

LABELS, VISITS = "labels.csv", "visits.csv"

Row = Mapping[str, object]


def export_captures(runs: Path, out: Path) -> str:
    """Write each run whose first visit worked, and return a count of them."""
    outcomes = outcomes_in(runs)
    kept = [(outcome, path) for outcome, path in captures_in(runs, outcomes) if not outcome.failures[0]]
    out.mkdir(parents=True, exist_ok=True)
    for outcome, path in kept:
        write_capture(out / _file(outcome), zeroed(read_capture(path)))
    _write_table(out / VISITS, [row for outcome, _ in kept for row in _visits(outcome)])
    _write_table(out / LABELS, [row for outcome, _ in kept for row in _labels(outcome)])
    size = sum((out / _file(outcome)).stat().st_size for outcome, _ in kept)
    return f"{len(kept)} of {len(outcomes)} runs kept, in {size / 1000:,.0f} kB"


def _file(outcome: Outcome) -> str:
    return f"{outcome.scenario.name}.pcap.xz"


def _labels(outcome: Outcome) -> Iterator[Row]:
    """For `--labels`. What no visit asked for is a connection to an invented web site."""
    visits = outcome.scenario.visits
    default = {"file": _file(outcome), "source": f"lab/{visits[0].client}", "server_ip": "", "label": "other"}
    if outcome.scenario.whole_host:
        yield default | {"protocol": "", "tool": ""}
    for visit, failure in zip(visits, outcome.failures, strict=True):
        if not visit.is_plain:
            label = "unknown" if failure else visit.label
            notes = {"protocol": visit.protocol, "tool": WORKLOADS[visit.workload].tool}
            yield {**default, "server_ip": visit.address, "label": label, **notes}


def _visits(outcome: Outcome) -> Iterator[Row]:
    for visit, failure, moved in zip(outcome.scenario.visits, outcome.failures, outcome.moved, strict=True):
        is_tunnel = visit.label == "tunnel"
        yield {
            "file": _file(outcome),
            "client_ip": outcome.scenario.client_address,
            "server_ip": visit.address,
            "label": "unknown" if failure else visit.label,
            "workload": visit.workload,
            "client": visit.client,
            "server": visit.server,
            "wire": visit.wire,
            "domain": Origin(visit, {}).resolver.tunnel_domain if is_tunnel else "",
            "bytes_up": moved.up if is_tunnel else "",
            "bytes_down": moved.down if is_tunnel else "",
        }


def _write_table(path: Path, rows: list[Row]) -> None:
    if rows:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
