"""One scan: read everything and pool the evidence, then judge each connection in its light."""

import pickle
import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile, TemporaryDirectory
from typing import Any, BinaryIO, Self

from dohwatch.findings.allow import AllowList
from dohwatch.findings.connections import ConnectionJudge
from dohwatch.findings.judge import Judge
from dohwatch.findings.report import Report, ScanCoverage, Traffic
from dohwatch.findings.result import Connection
from dohwatch.findings.seen import Connections
from dohwatch.scanning.columns import ColumnScoring
from dohwatch.scanning.records import RecordScoring, Scorer
from dohwatch.scanning.scoring import Reading, Scoring
from dohwatch_common.streams import STANDARD_INPUT, Named, Progress
from dohwatch_flows.meter import Meter
from dohwatch_flows.slices import Flag
from dohwatch_flows.sources import in_order, total_bytes
from dohwatch_models.split import SplitModel

_SPOOL_BYTES = 16 << 20  # beyond this, connections wait for their verdicts on disk

_FLAG_NOTICES = {
    Flag.ONE_WAY: "connections captured in one direction only, where DNS could hide",
    Flag.SNAPPED: "connections whose records the snap length cut off, where DNS could hide",
    Flag.GAPS: "connections with packets missing",
}


class Scan:
    """Call `read` or `read_file` once, then use up `rows`; `coverage` is complete after that.

    With `samples`, each row carries some of its records. `threads` changes no answer.
    """

    def __init__(
        self,
        judge: Judge,
        *,
        all_rows: bool = False,
        names: bool = True,
        allow: AllowList | None = None,
        samples: bool = False,
        score: Scorer | None = None,
        threads: int | None = None,
    ) -> None:
        model = judge.model
        self._scoring: Scoring = (
            RecordScoring(model, score, threads) if isinstance(model, SplitModel) else ColumnScoring(model)
        )
        self._judge = ConnectionJudge(
            model.manifest, judge.resolvers if names else None, allow or AllowList()
        )
        self._all_rows = all_rows
        self._samples = samples
        self._meter = Meter()
        self._spool = SpooledTemporaryFile(_SPOOL_BYTES)  # noqa: SIM115  `rows` closes it
        self._batches = 0
        self._verdicts: Counter[str] = Counter()
        self._relays: Counter[str] = Counter()
        self._allowed = 0
        self._notices: list[str] = []

    def read(self, sources: Iterable[Named], progress: Progress | None = None) -> Self:
        """Files, folders of them, or "-"."""
        passes = self._scoring.passes
        share = (lambda count: progress(count // passes)) if progress else None
        with _rereadable(sources) if passes > 1 else nullcontext(sources) as named:
            files = in_order(named, self._notices)
            return self._observe(lambda meter: meter.read_all(files, share))

    def read_file(self, file: BinaryIO, max_bytes: int | None = None) -> Self:
        """The file must be seekable if the model is one of DoHLyzer's columns."""
        start = file.tell() if self._scoring.passes > 1 else None

        def batches(meter: Meter) -> Iterator[Any]:
            if start is not None:
                file.seek(start)
            yield from meter.read(file, max_bytes=max_bytes)
            yield from meter.finish()

        return self._observe(batches)

    def rows(self) -> Iterator[Connection]:
        """In the order in which the connections ended."""
        judge, verdicts = self._judge, self._verdicts
        for seen, decision, clue in chain.from_iterable(map(judge.decide_all, self._waiting())):
            verdicts[decision.verdict] += 1
            if clue.relay:
                self._relays[clue.relay] += 1
            wanted = decision.verdict in ("dns", "tunnel")
            if wanted and judge.allowed(seen, decision):
                self._allowed += 1
                wanted = False
            if wanted or self._all_rows:
                yield judge.result(seen, self._scoring.explained(decision, seen))

    @property
    def coverage(self) -> ScanCoverage:
        metered = self._meter.coverage
        counted = {
            **{text: metered.flagged.get(flag, 0) for flag, text in _FLAG_NOTICES.items()},
            **{
                f"connections through {name}, which hides any DNS inside it": n
                for name, n in self._relays.items()
            },
            "flows ended early because the flow table was full": metered.evictions,
            "servers and pairs forgotten because the pool of evidence was full": self._judge.pool.evictions,
        }
        counts = [f"{text}: {count:,}" for text, count in counted.items() if count]
        return ScanCoverage(
            [
                Traffic(kind.label, *count, kind.examined, kind.undecodable)
                for kind, count in metered.counts.items()
            ],
            dict(self._verdicts),
            self._allowed,
            [*self._notices, *metered.notices, *counts, *self._scoring.notices],
        )

    def report(self) -> Report:
        return Report(list(self.rows()), self.coverage)

    def _observe(self, read: Reading) -> Self:
        for ended in self._scoring.connections(self._meter, read, samples=self._samples):
            possible = self._judge.observe(ended)
            if not self._all_rows:
                self._verdicts += self._judge.count_dismissed(ended, ~possible)
                ended = ended.take(possible)
            pickle.dump(ended, self._spool)
            self._batches += 1
        return self

    def _waiting(self) -> Iterator[Connections]:
        with self._spool as spool:
            spool.seek(0)
            for _ in range(self._batches):
                yield pickle.load(spool)


@contextmanager
def _rereadable(sources: Iterable[Named]) -> Iterator[Iterable[Named]]:
    """With each pipe's contents in a private, temporary file."""
    with TemporaryDirectory(prefix="dohwatch-") as folder:
        files = list(sources)
        for index, source in enumerate(files):
            if total_bytes([source]) is None:
                files[index] = copy = Path(folder, f"piped-{index}")
                pipe = sys.stdin.buffer if source == STANDARD_INPUT else Path(source).open("rb")  # noqa: SIM115
                with pipe, copy.open("wb") as kept:
                    shutil.copyfileobj(pipe, kept)
        yield files
