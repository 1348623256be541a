"""The flow meter: captures or live packets in, slices of TLS and QUIC connections out."""

from collections import Counter
from collections.abc import Iterable, Iterator
from math import inf
from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import Bytes, prepare
from dohwatch_common.streams import Named, Progress, Source
from dohwatch_flows.addresses import as_addresses
from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.capture.formats import index_packets
from dohwatch_flows.capture.series import Chunk, Series
from dohwatch_flows.counting import largest_unexamined
from dohwatch_flows.coverage import Count, Coverage, Kind
from dohwatch_flows.flow import MAX_RECORDS
from dohwatch_flows.names import ConnectionNames
from dohwatch_flows.packets import SECOND_US
from dohwatch_flows.plain_dns.monitor import PlainDns
from dohwatch_flows.plain_dns.scoring.engine import score_queue
from dohwatch_flows.quic_hello import gather
from dohwatch_flows.slices import FACTS, Flag, Slices
from dohwatch_flows.tracking.engine import add_packets, end_capture, peek, sweep
from dohwatch_flows.tracking.state import MIN_SLICE_RECORDS, NONE, new_state
from dohwatch_flows.tracking.tcp import FOREVER_US

SLICE_RECORDS = 256
MAX_FLOWS = 250_000
# Slices wait this long for others to share a batch with, which matters only on a slow pipe.
BATCH_WAIT_S = 1.0
FIRST_SLOT = NONE + 1
KERNELS = add_packets, index_packets, gather, score_queue


class Meter:
    """Follows connections through any number of reads. Use each iterator up before the next call.

    Memory grows with the open flows, up to `max_flows`; beyond that the least useful ones are evicted.
    """

    def __init__(self, slice_records: int = SLICE_RECORDS, max_flows: int = MAX_FLOWS) -> None:
        if not MIN_SLICE_RECORDS <= slice_records <= MAX_RECORDS or max_flows < 1:
            raise ValueError(
                f"needs a flow or more, and slices of {MIN_SLICE_RECORDS} to {MAX_RECORDS:,} records"
            )
        prepare(*KERNELS)
        self.plain_dns = PlainDns()
        self._state = new_state(slice_records, max_flows, self.plain_dns.state)
        self._add_packets = add_packets.bind(self._state)
        self._names = ConnectionNames()
        self._series = Series()
        self._connections_by_flags: Counter[int] = Counter()

    def read_all(self, sources: Iterable[Named], progress: Progress | None = None) -> Iterator[Slices]:
        """Read files, folders and pipes in the order in which they were recorded, then finish."""
        yield from self._read(self._series.all_chunks(sources, progress))
        yield from self.finish()

    def read(
        self, source: Source, progress: Progress | None = None, max_bytes: int | None = None
    ) -> Iterator[Slices]:
        """Read one capture: a path, "-" or a binary file. Connections stay open for the next.

        `progress` is told each number of bytes taken from the source; `max_bytes` limits them uncompressed.
        """
        yield from self._read(self._series.chunks(source, progress, max_bytes))
        yield from self._output()

    def feed(self, buffer: Bytes, packets: NDArray[np.void], *, flush: bool = True) -> Iterator[Slices]:
        """Meter live packets, given as rows of `packets.PACKET` that point into the buffer.

        Without `flush`, slices may wait for a later call.
        """
        yield from self._add(buffer, packets)
        if flush:
            yield from self._output()

    def expire(self, now: float, hold_s: float = inf) -> Iterator[Slices]:
        """End the connections that have timed out by `now`, in seconds on the packets' clock.

        So is one that has closed, once it has been quiet for `hold_s`.
        """
        hold_us = int(min(hold_s * SECOND_US, FOREVER_US))
        yield from self._sweep(int(now * SECOND_US), hold_us)
        yield from self._output()

    def peek(self) -> Iterator[Slices]:
        """The unfilled slices that have changed since the last look. Each comes again, grown or whole."""
        slot = FIRST_SLOT
        while (slot := peek(self._state, slot)) != NONE:
            yield from self._output()
        yield from self._output()

    def finish(self) -> Iterator[Slices]:
        """End every connection. The meter can be used again, and its counts go on."""
        yield from self._end_all()
        yield from self._output()

    @property
    def coverage(self) -> Coverage:
        control, fragments = self._state.control, self._state.decoder.fragments
        counted = self._state.counts
        counts = {kind: Count(int(counted.packets[kind]), int(counted.bytes[kind])) for kind in Kind}
        counts[Kind.LONE_FRAGMENT] = Count(int(fragments.lone_packets), int(fragments.lone_bytes))
        by_flags = self._connections_by_flags
        flagged = {flag: sum(count for flags, count in by_flags.items() if flags & flag) for flag in Flag}
        return Coverage(
            counts={kind: count for kind, count in counts.items() if count.packets},
            connections=by_flags.total(),
            flagged={flag: count for flag, count in flagged.items() if count},
            evictions=int(control.evictions),
            notices=list(self._series.notices),
            damaged=self._series.damaged,
            unexamined=largest_unexamined(counted),
        )

    def _read(self, chunks: Iterable[Chunk]) -> Iterator[Slices]:
        due = monotonic() + BATCH_WAIT_S
        for buffer, packets, unrelated in chunks:
            if unrelated:
                yield from self._end_all()
                self.plain_dns.restart()
            yield from self._add(buffer, packets)
            if monotonic() > due:
                yield from self._output()
                due = monotonic() + BATCH_WAIT_S

    def _add(self, buffer: Bytes, packets: NDArray[np.void]) -> Iterator[Slices]:
        while len(packets := packets[self._add_packets(buffer, packets) :]):
            yield from self._output()

    def _end_all(self) -> Iterator[Slices]:
        end_capture(self._state)
        return self._sweep(FOREVER_US, FOREVER_US)

    def _sweep(self, now_us: int, hold_us: int) -> Iterator[Slices]:
        slot = FIRST_SLOT
        while (slot := sweep(self._state, slot, now_us, hold_us)) != NONE:
            yield from self._output()

    def _output(self) -> Iterator[Slices]:
        """Empty the kernels' output."""
        state: Any = self._state
        control = state.control
        self.plain_dns.drain()
        self._names.add(state.notes[: control.notes], state.note_bytes[: control.note_bytes].tobytes())
        rows, records = state.slices[: control.slices], control.records
        control.notes = control.note_bytes = control.slices = control.records = 0
        if not len(rows):
            return
        offsets = np.concatenate(([0], rows["records_end"]))
        flows = FlowBatch(
            state.sizes[:records].copy(), state.times_ms[:records].copy(), offsets, rows["quic"].copy()
        )
        self._connections_by_flags.update(rows["flags"][rows["last"]].tolist())
        facts, names = _facts(rows), self._names.of(rows["connection"].tolist(), rows["last"].tolist())
        yield Slices(flows, facts, self.plain_dns.with_lookups(names, facts))


def _facts(rows: NDArray[np.void]) -> NDArray[np.void]:
    facts = np.zeros(len(rows), FACTS)
    facts["ts"], facts["last_ts"] = rows["first_us"] / SECOND_US, rows["last_us"] / SECOND_US
    for field in ("client_ip", "server_ip"):
        facts[field] = as_addresses(rows[field])
    for field in FACTS.names or ():
        if field not in ("ts", "last_ts", "client_ip", "server_ip"):
            facts[field] = rows[field]
    return facts
