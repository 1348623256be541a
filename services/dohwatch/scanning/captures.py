"""One scan: read everything and pool the evidence, then judge each connection in its light."""

import pickle
import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain, compress
from pathlib import Path
from tempfile import SpooledTemporaryFile, TemporaryDirectory
from typing import Any, BinaryIO, Self

import numpy as np

from dohwatch.detect.detector import Detector, Server
from dohwatch.detect.finding import GroupLimit
from dohwatch.detect.lists import Lists
from dohwatch.detect.report import (
    MAX_PLAIN_RESOLVERS,
    PlainResolver,
    Report,
    ScanCoverage,
    Traffic,
    Unexamined,
)
from dohwatch.detect.result import FOUND, Connection
from dohwatch.detect.scored import ScoredConnections
from dohwatch.detect.verdicts import SUSPICION
from dohwatch.inference.slices import Scorer
from dohwatch.scanning.columns import ColumnScoring
from dohwatch.scanning.records import RecordScoring
from dohwatch.scanning.scoring import Reading, Scoring
from dohwatch_common.errors import filling
from dohwatch_common.streams import STANDARD_INPUT, Named, Progress
from dohwatch_flows.addresses import address_text
from dohwatch_flows.meter import Meter
from dohwatch_flows.rows import FLAG_NAMES
from dohwatch_flows.slices import Flag
from dohwatch_flows.sources import in_order, total_bytes
from dohwatch_models import bundle

_NAMED_POSSIBLE_TUNNELS = 20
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
        model: bundle.Model,
        lists: Lists | None = None,
        *,
        all_rows: bool = False,
        names: bool = True,
        samples: bool = False,
        score: Scorer | None = None,
        threads: int | None = None,
    ) -> None:
        self._scoring: Scoring = (
            RecordScoring(model.split, score, threads)
            if model.split
            else ColumnScoring(bundle.require_columns(model))
        )
        self._detector = Detector(self._scoring.card, lists, names=names)
        self._all_rows = all_rows
        self._names = names
        self._samples = samples
        self._meter = Meter()
        self._spool = SpooledTemporaryFile(_SPOOL_BYTES)  # noqa: SIM115  `rows` closes it
        self._batches = 0
        self._verdicts: Counter[str] = Counter()
        self._plain_verdicts: Counter[str] = Counter()
        self._last_id = -1
        self._relays: Counter[str] = Counter()
        self._allowed = self._suspected = 0
        self._possible_tunnels: dict[str, None] = {}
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

    def rows(self, limit: GroupLimit | None = None) -> Iterator[Connection]:
        """In the order in which the connections ended. Plain DNS and DNSCrypt come last.

        For a reader that has no room for more, findings beyond `limit` may be counted there and left out.
        """
        if self._all_rows or self._detector.lists.allows_any:  # only a row shows whether it is allowed
            limit = None
        for row in chain(self._connection_rows(limit), self._plain_rows()):
            self._allowed += row.allowed
            if self._all_rows or not row.allowed:
                yield row

    def _connection_rows(self, limit: GroupLimit | None) -> Iterator[Connection]:
        detector = self._detector
        for connections, servers in self._waiting():
            decisions = list(detector.decisions(connections, servers))
            verdicts, *_, reasons = zip(*decisions, strict=True)
            found = [verdict in FOUND for verdict in verdicts]
            self._verdicts.update(verdicts)
            if SUSPICION in reasons:
                suspected = [reason is SUSPICION for reason in reasons]
                self._note_suspects(connections.take(np.array(suspected)), list(compress(servers, suspected)))
            relays = (server.names.relay for server, dns in zip(servers, found, strict=True) if not dns)
            self._relays.update(filter(None, relays))
            wanted = [True] * len(found) if self._all_rows else found
            if limit:
                groups = zip(found, connections.ends(), verdicts, strict=True)
                wanted = [dns and limit.admits(ends, verdict) for dns, ends, verdict in groups]
            chosen = (
                connections.take(np.array(wanted)),
                compress(decisions, wanted),
                compress(servers, wanted),
            )
            yield from map(detector.row, *chosen)

    def _note_suspects(self, connections: ScoredConnections, servers: list[Server]) -> None:
        self._suspected += len(connections)
        found = self._detector.possible_tunnels(connections, servers)
        while len(self._possible_tunnels) < _NAMED_POSSIBLE_TUNNELS and (each := next(found, None)):
            connection, measured = each
            names, client = connection.names, address_text(connection.client_ip)
            server = f"{address_text(connection.server_ip)} port {connection.server_port}"
            server += f" ({name})" if (name := names.target or names.sni) else ""
            self._possible_tunnels[
                f"{client} to {server} may be an API, but if the server is a resolver, {measured}"
            ] = None

    def _plain_rows(self) -> Iterator[Connection]:
        plain_dns, rules = self._meter.plain_dns, self._detector.plain_dns
        uses = plain_dns.resolver_use("dnscrypt")
        if self._detector.lists.own_resolvers:
            uses += plain_dns.resolver_use("do53", skip_resolver=rules.is_own)
        rows = chain(map(rules.tunnel, plain_dns.tunnels()), filter(None, map(rules.use, uses)))
        for number, row in enumerate(rows, self._last_id + 1):
            row.id = number
            self._plain_verdicts[row.verdict] += 1
            yield row

    @property
    def coverage(self) -> ScanCoverage:
        metered, plain_dns = self._meter.coverage, self._meter.plain_dns
        counted = {
            **{text: metered.flagged.get(flag, 0) for flag, text in _FLAG_NOTICES.items()},
            **{
                f"connections through {name}, which hides any DNS inside it": n
                for name, n in self._relays.items()
            },
            "domains of plain DNS forgotten for lack of room": plain_dns.counts.lost_domains,
            "flows ended early because the flow table was full": metered.evictions,
            "servers and pairs forgotten for lack of room in the pool": self._detector.pool.evictions,
        }
        counts = [f"{text}: {count:,}" for text, count in counted.items() if count]
        return ScanCoverage(
            [
                Traffic(kind.label, *count, kind.examined, kind.undecodable)
                for kind, count in metered.counts.items()
            ],
            dict(self._verdicts),
            self._allowed,
            [*self._notices, *metered.notices, *counts, *self._scoring.notices, *self._possible_tunnels],
            {FLAG_NAMES[flag][0]: count for flag, count in metered.flagged.items()},
            metered.damaged,
            metered.unexamined and Unexamined(*metered.unexamined),
            dict(self._plain_verdicts),
            [
                PlainResolver(address_text(each.server_ip), each.queries, each.clients)
                for each in plain_dns.resolvers(MAX_PLAIN_RESOLVERS)
            ],
            names=self._names,
            model=self._scoring.card.name,
            suspected=self._suspected,
        )

    def report(self) -> Report:
        return Report(list(self.rows()), self.coverage)

    def _observe(self, read: Reading) -> Self:
        for ended in self._scoring.connections(self._meter, read, samples=self._samples):
            self._last_id = int(ended.facts["connection"].max(initial=self._last_id))
            servers = self._detector.servers_of(ended)
            possible = self._detector.observe(ended, servers)
            if not self._all_rows:
                self._verdicts += self._detector.count_dismissed(ended, ~possible)
                ended, servers = ended.take(possible), list(compress(servers, possible.tolist()))
            if len(ended):
                with filling(self._spool):
                    pickle.dump((ended, servers), self._spool, pickle.HIGHEST_PROTOCOL)  # copies no array
                self._batches += 1
        return self

    def _waiting(self) -> Iterator[tuple[ScoredConnections, list[Server]]]:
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
                with pipe, copy.open("wb") as kept, filling(kept):
                    shutil.copyfileobj(pipe, kept)
        yield files
