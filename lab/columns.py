"""Turns recorded runs into labelled DoHLyzer rows, from which the `trees` model is trained."""

import csv
import gzip
import io
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from dohwatch_flows.addresses import address_text
from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_flows.dohlyzer.meter import DohlyzerMeter
from dohwatch_flows.errors import InputError
from lab.recorder import read_outcome
from lab.run import CAPTURE
from lab.scenario import Outcome
from lab.workloads.catalog import WORKLOADS

ETHERNET_HEADER = 14  # the lab captures bare IP packets, and most users Ethernet frames
VISIT_ROWS = 3  # a visit's further connections are near copies
DIGITS = 5


def rows_of(outcome: Outcome, capture: Path, meter: DohlyzerMeter) -> Iterator[list[str]]:
    visits = zip(outcome.scenario.visits, outcome.failures, strict=True)
    usable = {visit.address: visit for visit, failure in visits if not failure}
    taken: Counter[str] = Counter()
    for statistics in meter.read_all([capture]):
        for (source, destination, *_), values in zip(
            statistics.keys.tolist(), statistics.values, strict=True
        ):
            visit = usable.get(address_text(destination)) or usable.get(address_text(source))
            if visit and taken[visit.address] < VISIT_ROWS:
                taken[visit.address] += 1
                notes = [f"lab/{visit.client}", WORKLOADS[visit.workload].tool or "", visit.label]
                yield [*(f"{value:.{DIGITS}g}" for value in values), *notes]


def export_columns(runs: Path, out: Path) -> str:
    """Replace `out` in one step, and return a count of its rows."""
    meter = DohlyzerMeter(header_shift=ETHERNET_HEADER)
    outcomes = {folder: outcome for folder in sorted(runs.glob("*/")) if (outcome := read_outcome(folder))}
    if not outcomes:
        raise InputError(f"{runs} holds no recorded run")
    rows = [
        row
        for folder, outcome in outcomes.items()
        if not all(outcome.failures)
        for row in rows_of(outcome, folder / CAPTURE, meter)
    ]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([[*STATISTICS, "source", "tool", "Label"], *rows])
    unfinished = out.with_name(f"{out.name}.part")
    unfinished.write_bytes(gzip.compress(text.getvalue().encode(), mtime=0))
    unfinished.replace(out)
    return ", ".join(f"{count} {label}" for label, count in sorted(Counter(row[-1] for row in rows).items()))
