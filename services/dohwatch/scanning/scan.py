"""One scan: read everything and pool the evidence, then judge each connection in its light."""

import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import Any, BinaryIO, Self

from dohwatch.findings.allow import AllowList
from dohwatch.findings.connections import ConnectionJudge
from dohwatch.findings.judge import Judge
from dohwatch.findings.report import Report, ScanCoverage, Traffic
from dohwatch.findings.result import Connection
from dohwatch.findings.seen import Seen
from dohwatch.scanning import columns
from dohwatch.scanning.records import Scorer, record_evidence, scored
from dohwatch_flows.capture.streams import Progress
from dohwatch_flows.dohlyzer.meter import DohlyzerMeter
from dohwatch_flows.meter import Meter
from dohwatch_flows.slices import Flag, Slices
from dohwatch_flows.sources import Named
from dohwatch_models.columns import ColumnsModel
from dohwatch_models.evidence import Evidence
from dohwatch_models.split import SplitModel

_SPOOL_BYTES = 16 << 20  # beyond this, connections wait for their verdicts on disk

_FLAG_NOTICES = {
    Flag.ONE_WAY: "connections captured in one direction only, where DNS could hide",
    Flag.SNAPPED: "connections whose records the snap length cut off, where DNS could hide",
    Flag.GAPS: "connections with packets missing",
}


class Scan:
    """Call `read` or `read_file` once, then use up `rows`; `coverage` is complete after that."""

    def __init__(
        self,
        judge: Judge,
        *,
        all_rows: bool = False,
        names: bool = True,
        allow: AllowList | None = None,
        score: Scorer | None = None,
        on_compile: Callable[[], object] | None = None,
    ) -> None:
        self._model = judge.model
        self._judge = ConnectionJudge(
            judge.model.manifest, judge.resolvers if names else None, allow or AllowList()
        )
        self._all_rows = all_rows
        self._score = score
        self._on_compile = on_compile
        self._meter = Meter(on_compile=on_compile)
        self._spool = SpooledTemporaryFile(_SPOOL_BYTES)  # noqa: SIM115  `rows` closes it
        self._batches = 0
        self._verdicts: Counter[str] = Counter()
        self._relays: Counter[str] = Counter()
        self._allowed = 0
        self._unmetered = 0

    def read(self, sources: Iterable[Named], progress: Progress | None = None) -> Self:
        """Files, folders of them, or "-"."""
        if isinstance(self._model, SplitModel):
            return self._observe(lambda meter: meter.read_all(sources, progress))
        half = (lambda count: progress(count // 2)) if progress else None
        with columns.readable_twice(sources) as files:
            return self._observe(lambda meter: meter.read_all(files, half))

    def read_file(self, file: BinaryIO, max_bytes: int | None = None) -> Self:
        """The file must be seekable if the model is one of DoHLyzer's columns."""
        start = None if isinstance(self._model, SplitModel) else file.tell()

        def batches(meter: Meter | DohlyzerMeter) -> Iterator[Any]:
            if start is not None:
                file.seek(start)
            yield from meter.read(file, max_bytes=max_bytes)
            yield from meter.finish()

        return self._observe(batches)

    def rows(self) -> Iterator[Connection]:
        """In the order in which the connections ended."""
        judge = self._judge
        with self._spool as spool:
            spool.seek(0)
            for _ in range(self._batches):
                for seen in pickle.load(spool):
                    decision = judge.decide(seen)
                    allowed = judge.allowed(seen, decision)
                    self._verdicts[decision.verdict] += 1
                    self._allowed += allowed
                    if relay := judge.relay(seen):
                        self._relays[relay] += 1
                    if self._all_rows or (decision.verdict in ("dns", "tunnel") and not allowed):
                        if isinstance(self._model, ColumnsModel):
                            decision = columns.explained(decision, seen, self._model)
                        yield judge.result(seen, decision)

    @property
    def coverage(self) -> ScanCoverage:
        metered = self._meter.coverage
        counted = {
            **{text: metered.flagged.get(flag, 0) for flag, text in _FLAG_NOTICES.items()},
            **{
                f"connections through {name}, which hides any DNS inside it": n
                for name, n in self._relays.items()
            },
            f"connections that are {columns.UNMETERED}": self._unmetered,
            "flows ended early because the flow table was full": metered.evictions,
            "servers and pairs forgotten because the pool of evidence was full": self._judge.pool.evictions,
        }
        limits = self._model.limits if isinstance(self._model, ColumnsModel) else []
        return ScanCoverage(
            [
                Traffic(kind.label, *count, kind.examined, kind.undecodable)
                for kind, count in metered.counts.items()
            ],
            dict(self._verdicts),
            self._allowed,
            [*limits, *metered.notices, *(f"{text}: {count:,}" for text, count in counted.items() if count)],
        )

    def report(self) -> Report:
        return Report(list(self.rows()), self.coverage)

    def _observe(self, read_with: Callable[[Meter | DohlyzerMeter], Iterable[Any]]) -> Self:
        evidence: Callable[[Slices], Evidence]
        if isinstance(self._model, SplitModel):
            evidence = partial(record_evidence, self._model, self._score)
        else:
            rows = DohlyzerMeter(look_inside=True, on_compile=self._on_compile)
            evidence = columns.RowScores(self._model, read_with(rows)).evidence
        for finished in scored(read_with(self._meter), evidence):
            if isinstance(self._model, ColumnsModel):
                self._unmetered += sum(map(columns.is_unmetered, finished))
            self._keep(finished)
        return self

    def _keep(self, finished: list[Seen]) -> None:
        waiting = []
        for seen in finished:
            if self._judge.observe(seen) or self._all_rows:
                waiting.append(seen)
            else:
                self._verdicts[self._judge.decide(seen).verdict] += 1
        pickle.dump(waiting, self._spool)
        self._batches += 1
