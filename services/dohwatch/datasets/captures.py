"""Reads captures with a labels file. The files of one recording go through one meter, as in a scan."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from math import inf
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict

from dohwatch.datasets.dataset import LabelledCapture
from dohwatch.datasets.labels import Labels
from dohwatch_common.errors import InputError
from dohwatch_common.streams import Named
from dohwatch_flows.meter import Meter
from dohwatch_flows.rows import FlowRow, flow_rows
from dohwatch_flows.sources import in_order, series_name
from dohwatch_models.examples import Example

RECORDS_KEPT = 1024  # of each connection, for training
# Between the files of one recording. Where the labels name files one by one, they are more often unrelated.
_MAX_PAUSE_S, _MAX_PAUSE_OF_NAMED_S = 3600, 60


def is_capture(source: Named) -> bool:
    """Whether it is a capture file, or a folder. A pipe is not looked into."""
    if not Path(source).is_file():
        return source != "" and Path(source).is_dir()
    try:
        in_order([source], [])
    except InputError:
        return False
    return True


class _Recording:
    """Files that were recorded together, and what a meter makes of them."""

    def __init__(self, files: list[Path]) -> None:
        meter = Meter()
        self.batches = list(meter.read_all(files))
        self.notices = meter.coverage.notices

    def connections(self) -> dict[int, list[FlowRow]]:
        """Each one's first slices, by its id."""
        found: dict[int, list[FlowRow]] = defaultdict(list)
        for slices in self.batches:
            for connection, row in zip(slices.facts["connection"].tolist(), flow_rows(slices), strict=True):
                if sum(len(earlier.sizes) for earlier in found[connection]) < RECORDS_KEPT:
                    found[connection].append(row)
        return found


class _File:
    """One file by itself, which shows with which others it belongs."""

    def __init__(self, source: Named, labels: Labels) -> None:
        self.path = Path(source).absolute()
        self.alone = _Recording([self.path])
        self.series = self.path.parent, series_name(self.path)
        self.sources = labels.sources_of(self.path)
        self.community_ids = {row.community_id for slices in self.alone.batches for row in flow_rows(slices)}
        facts = [slices.facts for slices in self.alone.batches]
        self.began = min((each["ts"].min() for each in facts), default=inf)
        self.ended = max((each["last_ts"].max() for each in facts), default=-inf)


def read_captures(
    sources: Iterable[Named], labels: Labels, notice: Callable[[str], None]
) -> Iterator[LabelledCapture]:
    """A capture, rotated or not, is one source unless the labels name another."""
    notices: list[str] = []
    unlabelled = 0
    patterns: dict[str, str] = {}  # that name each series, such as ring*.pcap
    for files in _recorded_together(_File(source, labels) for source in in_order(sources, notices)):
        recording = _Recording([file.path for file in files]) if files[1:] else files[0].alone
        first = files[0].path
        series = patterns.setdefault(series_name(first), series_name(first, "*"))
        capture = LabelledCapture(str(first), recording.batches, [], {})
        for connection, rows in recording.connections().items():
            if not rows[0].sizes:
                continue
            holders = [file.path for file in files if rows[0].community_id in file.community_ids]
            if (found := labels.of(holders or [first], rows[0])) is None:
                unlabelled += 1
                continue
            origin = {"source": found["source"] or series, "capture": capture.name}
            capture.example_of[connection] = len(capture.examples)
            capture.examples.append(msgspec.convert(_opening(rows) | found | origin, Example))
        notices += recording.notices
        yield capture
    notice(f"labels were matched on: {', '.join(labels.columns)}")
    for line in notices + [f"connections without a label, left out: {unlabelled:,}"] * bool(unlabelled):
        notice(line)


def _recorded_together(files: Iterable[_File]) -> list[list[_File]]:
    groups: list[list[_File]] = []
    for file in files:
        if group := next((group for group in reversed(groups) if _continues(file, group)), None):
            group.append(file)
        else:
            groups.append([file])
    return groups


def _continues(file: _File, earlier: list[_File]) -> bool:
    """Whether it shares a connection with them, or follows them in one rotated series."""
    sources = {source for each in earlier for source in each.sources or ()}
    if sources and file.sources and sources.isdisjoint(file.sources):
        return False
    same_series = file.series == earlier[-1].series
    began, ended = min(each.began for each in earlier), max(each.ended for each in earlier)
    if not file.community_ids or began == inf:  # it may still hold the look-ups that came before
        return same_series
    pause_s = file.began - ended
    if max(pause_s, began - file.ended) > _MAX_PAUSE_S:
        return False
    if any(file.community_ids & each.community_ids for each in earlier):
        return True
    return same_series and pause_s >= 0 and (file.sources is None or pause_s <= _MAX_PAUSE_OF_NAMED_S)


def _opening(rows: list[FlowRow]) -> dict[str, Any]:
    """A connection's first slices as one flow. Each slice's times start at 0, so no gap shows between two."""
    sizes: list[int] = []
    times_ms: list[float] = []
    for row in rows:
        reached = times_ms[-1] if times_ms else 0.0
        sizes += row.sizes
        times_ms += [reached + time for time in row.times_ms or ()]
    known = times_ms[:RECORDS_KEPT] if len(times_ms) == len(sizes) else None
    return asdict(rows[0]) | {"sizes": sizes[:RECORDS_KEPT], "times_ms": known}
