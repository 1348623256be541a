"""Takes what the agent sees to the store, a row for each connection, without holding the agent up."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from threading import Lock

import numpy as np

from dohwatch.findings.names import Resolvers
from dohwatch.labelling import store
from dohwatch.labelling.hints import hint
from dohwatch.labelling.store import Ends, Kept
from dohwatch_flows.addresses import address_text, community_id
from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.errors import InputError
from dohwatch_flows.flow import SLICE_ID, Flow
from dohwatch_flows.slices import Flag, Slices
from dohwatch_models.features import MIN_SCORED, Ints

RECORDS_KEPT = 256  # of each connection, from its first
WRITE_S = 1.0
# Connections taken between two writes. More would cost the agent's core more than they are worth.
MAX_WAITING = 1000

log = logging.getLogger(__name__)


class Keeper:
    """`add_flows` and `add_slices` return at once, from any thread, and count what they have no room for."""

    def __init__(self, folder: Path, capacity: int, resolvers: Callable[[], Resolvers]) -> None:
        store.create(folder)
        store.keep(folder, [], capacity)  # it may have been lowered
        self.kept = 0
        self.skipped = 0
        self._folder = folder
        self._capacity = capacity
        self._resolvers = resolvers
        self._waiting: deque[Iterable[Kept]] = deque()  # generators, so the work falls to the writing thread
        self._offered = 0
        self._writing = Lock()
        self._failing = False

    def add_flows(self, flows: Sequence[Flow]) -> None:
        if room := self._room(len(flows)):
            self._waiting.append(self._posted(flows[:room]))

    def add_slices(self, slices: Slices) -> None:
        openings = _openings(slices)
        if room := self._room(len(openings)):
            self._waiting.append(self._metered(slices, openings[:room]))

    def add_capture(self, batches: Iterable[Slices]) -> None:
        """Blocks, and skips nothing."""
        for slices in batches:
            self._write(self._metered(slices, _openings(slices)))

    async def run(self) -> None:
        """Runs until cancelled, and then writes what is left."""
        try:
            while True:
                await asyncio.sleep(WRITE_S)
                if self._waiting:
                    await asyncio.to_thread(self._write, self._taken())
        finally:
            self._write(self._taken())

    def _room(self, count: int) -> int:
        room = max(min(count, MAX_WAITING - self._offered), 0)
        self._offered += room
        self.skipped += count - room
        return room

    def _taken(self) -> Iterable[Kept]:
        self._offered = 0
        return chain.from_iterable([self._waiting.popleft() for _ in range(len(self._waiting))])

    def _write(self, connections: Iterable[Kept]) -> None:
        with self._writing:
            rows = list(connections)
            try:
                self.kept += store.keep(self._folder, rows, self._capacity)
                self._failing = False
            except (InputError, OSError) as error:  # a full disk must not stop the verdicts
                self.skipped += len(rows)
                if not self._failing:
                    log.warning("flows are not being kept: %s", error)
                self._failing = True

    def _metered(self, slices: Slices, wanted: Ints) -> Iterator[Kept]:
        flows, facts = slices.flows, slices.facts
        pairs = facts[["client_ip", "client_port", "server_ip", "server_port"]][wanted].tolist()
        for at, (client, client_port, server, port) in zip(wanted.tolist(), pairs, strict=True):
            names = slices.names[at]
            key = community_id(client, client_port, server, port, bool(flows.quic[at]))
            ends = Ends(address_text(client), address_text(server), port, plain_name(names.sni), key)
            yield self._kept(flows, at, ends, names.alpn)

    def _posted(self, flows: Sequence[Flow]) -> Iterator[Kept]:
        flows = [f for f in flows if len(f.sizes or ()) >= MIN_SCORED and not _is_later_slice(f)]
        batch = FlowBatch.of(flows)
        for at, flow in enumerate(flows):
            ends = Ends(
                server_port=flow.server_port, sni=plain_name(flow.sni), community_id=flow.community_id or None
            )
            yield self._kept(batch, at, ends, (flow.alpn,) if isinstance(flow.alpn, str) else flow.alpn or ())

    def _kept(self, flows: FlowBatch, at: int, ends: Ends, alpn: Sequence[str]) -> Kept:
        first, quic = flows.offsets[at], bool(flows.quic[at])
        records = slice(first, min(flows.offsets[at + 1], first + RECORDS_KEPT))
        sizes = flows.sizes[records]
        return Kept(
            ends, hint(self._resolvers(), ends, alpn, quic, sizes), quic, sizes, flows.times_ms[records]
        )


def _is_later_slice(flow: Flow) -> bool:
    named = SLICE_ID.fullmatch(str(flow.id))
    return named is not None and named[2] != "0"


def _openings(slices: Slices) -> Ints:
    two_way = slices.facts["flags"] & Flag.ONE_WAY.value == 0  # half a conversation teaches nothing true
    return np.flatnonzero((slices.facts["slice"] == 0) & two_way & (slices.flows.lengths >= MIN_SCORED))


def plain_name(name: str | None) -> str | None:
    return (name or "").lower().rstrip(".") or None
