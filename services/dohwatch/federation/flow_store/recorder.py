"""Takes what the agent sees to the store, a row for each connection, without holding the agent up."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import nan
from pathlib import Path
from threading import Lock
from time import monotonic

import numpy as np

from dohwatch.detect.names import Resolvers
from dohwatch.federation.flow_store import store
from dohwatch.federation.flow_store.hints import hint
from dohwatch.federation.flow_store.rate_limit import RateLimiter
from dohwatch.federation.flow_store.store import Ends, Kept
from dohwatch_common.errors import InputError
from dohwatch_flows.addresses import address_text, community_id
from dohwatch_flows.flow import SLICE_ID, Flow
from dohwatch_flows.slices import Flag, Slices
from dohwatch_models.features import MIN_SCORED

RECORDS_KEPT = 256  # of each connection, from its first
WRITE_S = 1.0
_AT_ONCE = 128  # flows, which take about a millisecond

log = logging.getLogger(__name__)


class FlowRecorder:
    """All but `add_capture` is for the event loop. It never waits for the disk."""

    def __init__(
        self,
        folder: Path,
        capacity: int,
        resolvers: Callable[[], Resolvers],
        clock: Callable[[], float] = monotonic,
    ) -> None:
        store.create(folder)
        store.keep(folder, [], capacity)  # it may have been lowered
        self.kept = 0
        self._folder = folder
        self._capacity = capacity
        self._resolvers = resolvers
        self._clock = clock
        self._limiter = RateLimiter(capacity, store.identities(folder))
        self._limiter.use_corrections(store.picks(folder))
        self._waiting: list[Kept] = []
        self._writing = Lock()
        self._unwritten, self._failing = 0, False

    @property
    def skipped(self) -> int:
        return self._limiter.skipped + self._unwritten

    def add_flows(self, flows: Sequence[Flow]) -> None:
        self._offer(self._posted(flows))

    async def add_many(self, flows: Sequence[Flow]) -> None:
        """A few at a time, with other requests served in between."""
        for first in range(0, len(flows), _AT_ONCE):
            self.add_flows(flows[first : first + _AT_ONCE])
            await asyncio.sleep(0)

    def add_slices(self, slices: Slices) -> None:
        self._offer(self._metered(slices))

    def add_capture(self, batches: Iterable[Slices]) -> None:
        """For another thread: it blocks, and skips nothing."""
        for slices in batches:
            self._write(list(self._metered(slices)))

    async def run(self) -> None:
        """Runs until cancelled, and then writes what is left."""
        try:
            while True:
                await asyncio.sleep(WRITE_S)
                if self._waiting:
                    await asyncio.to_thread(self._write, self._taken())
        finally:
            self._write(self._taken())

    def _offer(self, connections: Iterable[Kept]) -> None:
        now = self._clock()
        self._waiting += [each for each in connections if self._limiter.admits(each, now)]

    def _taken(self) -> list[Kept]:
        taken, self._waiting = self._waiting, []
        return taken

    def _write(self, connections: list[Kept]) -> None:
        with self._writing:
            try:
                self._limiter.use_corrections(store.picks(self._folder))
                self.kept += store.keep(self._folder, connections, self._capacity)
                self._failing = False
            except (InputError, OSError) as error:  # a full disk must not stop the verdicts
                self._unwritten += len(connections)
                if not self._failing:
                    log.warning("flows are not being kept: %s", error)
                self._failing = True

    def _metered(self, slices: Slices) -> Iterator[Kept]:
        flows, facts = slices.flows, slices.facts
        two_way = facts["flags"] & Flag.ONE_WAY.value == 0  # half a conversation teaches nothing true
        wanted = np.flatnonzero((facts["slice"] == 0) & two_way & (flows.lengths >= MIN_SCORED))
        pairs = facts[["client_ip", "client_port", "server_ip", "server_port"]][wanted].tolist()
        for at, (client, client_port, server, port) in zip(wanted.tolist(), pairs, strict=True):
            names, quic = slices.names[at], bool(flows.quic[at])
            records = slice(flows.offsets[at], flows.offsets[at + 1])
            key = community_id(client, client_port, server, port, quic)
            ends = Ends(address_text(client), address_text(server), port, plain_name(names.sni), key)
            sizes, times_ms = flows.sizes[records].tolist(), flows.times_ms[records].tolist()
            yield self._kept(ends, names.alpn, quic, sizes, times_ms)

    def _posted(self, flows: Sequence[Flow]) -> Iterator[Kept]:
        for flow in flows:
            if flow.sizes and len(flow.sizes) >= MIN_SCORED and not _is_later_slice(flow):
                ends = Ends(None, None, flow.server_port, plain_name(flow.sni), flow.community_id or None)
                alpn = (flow.alpn,) if isinstance(flow.alpn, str) else flow.alpn or ()
                times_ms = flow.times_ms or [nan] * len(flow.sizes)
                yield self._kept(ends, alpn, flow.transport == "quic", flow.sizes, times_ms)

    def _kept(
        self, ends: Ends, alpn: Sequence[str], quic: bool, sizes: list[int], times_ms: list[float]
    ) -> Kept:
        sizes, times_ms = sizes[:RECORDS_KEPT], times_ms[:RECORDS_KEPT]
        return Kept(ends, hint(self._resolvers(), ends, alpn, quic, sizes), quic, sizes, times_ms)


def _is_later_slice(flow: Flow) -> bool:
    named = SLICE_ID.fullmatch(str(flow.id))
    return named is not None and named[2] != "0"


def plain_name(name: str | None) -> str | None:
    return (name or "").lower().rstrip(".") or None
