"""The commands `scan`, `flows` and `classify` as functions."""

import io
import logging
import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import chain, count, islice
from pathlib import Path
from time import time
from typing import Any, Literal, cast, overload

from dohwatch.api.inputs import Frame, Given, flows_in
from dohwatch.api.table import Table
from dohwatch.detect.marked_rows import MarkedRows
from dohwatch.detect.marks import Marks
from dohwatch.detect.result import Connection, Result
from dohwatch.inference.classifier import Classifier
from dohwatch.lists.files import ListSources, read_lists
from dohwatch.monitor.state_folders import StateFolders
from dohwatch.scanning.captures import Scan
from dohwatch.scanning.tables import classify_batches, classify_files, numbered
from dohwatch_common.errors import InputError
from dohwatch_common.streams import Named
from dohwatch_flows.dohlyzer.meter import DohlyzerMeter
from dohwatch_flows.meter import Meter
from dohwatch_flows.rows import FlowRow, StatisticsRow, coverage_notices, flow_rows, statistics_rows
from dohwatch_models import bundle, manifest

Files = Named | Iterable[Named]

_FLOWS_AT_ONCE = 1024
# With no logging set up, Python prints warnings on stderr, so a file that was cut short cannot go unnoticed.
_log = logging.getLogger("dohwatch")


def scan(
    captures: Files,
    *,
    all: bool = False,
    names: bool = True,
    model: Named = bundle.DEFAULT,
    resolvers: Named | None = None,
    allow: Named | None = None,
    own_resolvers: str | Iterable[str] = (),
    proxies: str | Iterable[str] = (),
    marks: bool | Named = False,
) -> Table[Connection]:
    """Find encrypted DNS and tunnels in pcap or pcapng files, or folders of them: a row for each connection.

    `all` adds other, undecided and allowed connections. With `names=False`, behaviour alone decides.
    `resolvers` is a file of more resolvers, and `allow` a CSV file of sanctioned `client,server` ranges.
    `own_resolvers` and `proxies` are addresses or ranges, as `--own-resolvers` and `--proxy` take them.
    `marks` treats what is marked as allowed: `True` for the default state folder, or the path of another.
    """
    sources = ListSources(_optional(resolvers), _optional(allow), _texts(proxies), _texts(own_resolvers))
    lists = read_lists(sources)
    stored = StateFolders(None if marks is True else _optional(marks)).marks() if marks else []
    marked = MarkedRows(Marks(stored, lists.proxies), time(), all_rows=all)
    scanning = Scan(_model(model), lists, all_rows=all, names=names).read(_files(captures))
    rows, coverage = list(marked.rows(scanning.rows())), marked.coverage(scanning.coverage)
    return Table(Connection, rows, _logged(coverage.notices), coverage)


@overload
def flows(captures: Files, *, dohlyzer: Literal[False] = False) -> Table[FlowRow]: ...
@overload
def flows(captures: Files, *, dohlyzer: Literal[True]) -> Table[StatisticsRow]: ...
def flows(captures: Files, *, dohlyzer: bool = False) -> Table[FlowRow] | Table[StatisticsRow]:
    """The record sizes and times of each TLS and QUIC connection: a row for each slice of 256 records.

    With `dohlyzer=True`, DoHLyzer's flows and statistics instead.
    """
    if dohlyzer:
        legacy = DohlyzerMeter()
        statistics = list(chain.from_iterable(map(statistics_rows, legacy.read_all(_files(captures)))))
        return Table(StatisticsRow, statistics, _logged(legacy.notices))
    meter = Meter()
    rows = list(chain.from_iterable(map(flow_rows, meter.read_all(_files(captures)))))
    return Table(FlowRow, rows, _logged(coverage_notices(meter.coverage)))


def classify(
    flows: Files | Given,
    *,
    names: bool = True,
    model: Named = bundle.DEFAULT,
    resolvers: Named | None = None,
) -> Table[Result]:
    """A verdict for each flow, in order.

    `flows` is JSONL or DoHLyzer CSV files, a pandas or polars frame, a table from `dohwatch.flows`, or
    `Flow`s or dicts. A flow without an id gets its number, counted from 1.
    """
    classifier = Classifier(_model(model), read_lists(ListSources(_optional(resolvers))))
    given: Any = _listed(flows)
    notices: list[str] = []
    if isinstance(given, list) and given and isinstance(given[0], str | os.PathLike):
        batches = classify_files(_files(given), classifier, names=names, notice=notices.append)
    else:
        notices += classifier.model.limits
        each = flows_in(given)
        parts = iter(lambda: list(islice(each, _FLOWS_AT_ONCE)), [])
        batches = numbered(classify_batches(parts, classifier, names=names), count(1))
    return Table(Result, list(chain.from_iterable(batches)), _logged(notices))


def _listed(given: Any) -> list[Any] | Frame:
    if isinstance(given, Frame):
        return given
    if isinstance(given, io.IOBase):
        raise InputError("expected a path, got an open file")
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given]


def _files(files: Files) -> list[Named]:
    several = isinstance(files, Iterable) and not isinstance(files, str | bytes | io.IOBase)
    if not (listed := list(map(_path, cast(Iterable[Named], files) if several else [files]))):
        # A glob that matched nothing must not read as a clean network.
        raise InputError("no capture was given")
    return listed


def _path(given: object) -> Named:
    """With `~` expanded, since no shell has done it."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"expected a path, got {type(given).__name__}")
    return Path(given).expanduser() if os.fspath(given).startswith("~/") else given


def _optional(given: Named | None) -> Path | None:
    return None if given is None else Path(_path(given))


def _texts(given: str | Iterable[object]) -> list[str]:
    return [given] if isinstance(given, str) else list(map(str, given))


def _model(model: Named) -> bundle.Model:
    folder = bundle.locate(named if isinstance(named := _path(model), str) else Path(named))
    described = folder / manifest.FILE
    return _loaded(folder, described.read_bytes() if described.is_file() else b"")


@lru_cache(maxsize=4)
def _loaded(folder: Path, _manifest: bytes) -> bundle.Model:
    """A manifest holds the hashes of its bundle's files, so one that was trained again is loaded again."""
    return bundle.load(folder)


def _logged(notices: list[str]) -> list[str]:
    for line in notices:
        _log.warning("%s", line)
    return notices
