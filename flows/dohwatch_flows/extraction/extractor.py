"""Finds the wanted packets in one reading of the captures, and writes them in their order."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import Bytes, prepare
from dohwatch_common.streams import Named, Progress
from dohwatch_flows.addresses import as_addresses, community_id
from dohwatch_flows.capture.formats import index_packets
from dohwatch_flows.capture.series import Series
from dohwatch_flows.capture.writing import (
    LAST_PCAP_US,
    RECORD_BYTES,
    PcapEncoder,
    PcapngEncoder,
    write_records,
)
from dohwatch_flows.decode.headers import UDP
from dohwatch_flows.extraction.engine import Says, examine_packets, new_state
from dohwatch_flows.extraction.patterns import Pattern
from dohwatch_flows.packets import PACKET, SECOND_US

Items = NDArray[np.int64]

SURE = -1  # in the spool, in place of the number of a frame that was wanted as soon as it was read
_NO_ITEMS: Items = np.empty(0, np.int64)


class Wanted(NamedTuple):
    """The packets that match any pattern or Community ID, between two times in seconds since 1970."""

    patterns: Sequence[Pattern] = ()
    community_ids: Collection[str] = frozenset()
    since: float | None = None
    until: float | None = None


class Extractor:
    """`read` once, then `write`.

    Frames that are or may yet be wanted wait in `spool`, an empty file. So a pipe can be read, and the
    output's format can suit all its packets.
    """

    def __init__(self, wanted: Wanted, spool: IO[bytes]) -> None:
        prepare(examine_packets, index_packets, write_records)
        self.series = Series()
        self.packets_read = self.packets_wanted = 0
        self._wanted, self._spool = wanted, spool
        self._state: Any = new_state(wanted.patterns, notes_flows=bool(wanted.community_ids))
        self._examine = examine_packets.bind(self._state)
        self._flows = _NO_ITEMS  # of the Community IDs
        self._late: list[Items] = []  # wanted items, other than the frames that are `SURE`
        self._dependencies: list[NDArray[np.void]] = []  # the notes that say `WANTED_WITH`
        self._resolved = _NO_ITEMS
        self._links: set[int] = set()
        self._longest = self._last_us = self._extra_ns = 0

    def read(self, sources: Iterable[Named], progress: Progress | None = None) -> None:
        for buffer, packets, _ in self.series.all_chunks(sources, progress):
            sure, possible = self._judge(buffer, packets)
            kept = np.flatnonzero((sure | possible) & self._in_time(packets))
            if len(kept):
                self._keep(buffer, packets[kept], np.where(sure[kept], SURE, self.packets_read + kept))
            self.packets_read += len(packets)
        self._resolve()
        for _, packets in self._spooled():
            self.packets_wanted += len(packets)
            self._links.update(np.unique(packets["link"]).tolist())
            self._longest = max(self._longest, int(packets["captured"].max()))
            self._last_us = max(self._last_us, int(packets["ts_us"].max()))
            self._extra_ns = max(self._extra_ns, int(packets["extra_ns"].max()))

    @property
    def fits_pcap(self) -> bool:
        return len(self._links) == 1 and self._last_us <= LAST_PCAP_US

    def write(self, output: IO[bytes], *, pcapng: bool) -> None:
        encoder: PcapEncoder | PcapngEncoder
        if pcapng:
            encoder = PcapngEncoder(nanoseconds=self._extra_ns > 0)
        else:
            (link,) = self._links
            encoder = PcapEncoder(link, self._longest, nanoseconds=self._extra_ns > 0)
        output.write(encoder.header)
        output.writelines(encoder.encode(frames, packets) for frames, packets in self._spooled())

    def _judge(self, buffer: Bytes, packets: NDArray[np.void]) -> NDArray[np.bool_]:
        """Two masks: the frames that are wanted, and those that may turn out to be."""
        control, first, done = self._state.control, self.packets_read, 0
        masks = sure, possible = np.zeros((2, len(packets)), np.bool_)
        while done < len(packets):
            done += self._examine(buffer, packets[done:])
            if not control.notes:
                continue
            notes = self._state.notes[: control.notes]
            says, items = notes["says"], notes["item"]
            wanted, dependent, in_chunk = says == Says.WANTED, says == Says.WANTED_WITH, items >= first
            if control.new_flows:
                self._identify(self._state.new_flows[: control.new_flows])
            if len(self._flows):
                wanted |= (says == Says.IN_FLOW) & np.isin(notes["other"], self._flows)
            sure[items[wanted & in_chunk] - first] = True
            possible[items[dependent & in_chunk] - first] = True
            if len(late := items[wanted & ~in_chunk]):
                self._late.append(np.unique(late))
            if dependent.any():
                self._dependencies.append(notes[dependent])
            control.notes = control.new_flows = 0
        return masks

    def _identify(self, flows: NDArray[np.void]) -> None:
        headers = flows["headers"]
        columns: list[list[Any]] = []
        for end in ("source", "destination"):
            halves = np.column_stack((headers[f"{end}_high"], headers[f"{end}_low"]))
            columns += as_addresses(halves).tolist(), headers[f"{end}_port"].tolist()
        ids = map(community_id, *columns, (headers["protocol"] == UDP).tolist())
        asked_for = np.fromiter(map(self._wanted.community_ids.__contains__, ids), np.bool_, len(flows))
        if asked_for.any():
            self._flows = np.union1d(self._flows, flows["item"][asked_for])

    def _in_time(self, packets: NDArray[np.void]) -> NDArray[np.bool_]:
        times_us, in_time = packets["ts_us"], np.ones(len(packets), np.bool_)
        if self._wanted.since is not None:
            in_time &= times_us >= round(self._wanted.since * SECOND_US)
        if self._wanted.until is not None:
            in_time &= times_us <= round(self._wanted.until * SECOND_US)
        return in_time

    def _resolve(self) -> None:
        """Go from the wanted flows to their datagrams, and from those to their frames."""
        found = np.concatenate([_NO_ITEMS, *self._late])
        notes = np.concatenate([self._state.notes[:0], *self._dependencies])
        while len(found):
            self._resolved = np.union1d(self._resolved, found)
            follows = np.isin(notes["other"], found)
            found, notes = notes["item"][follows], notes[~follows]

    def _keep(self, buffer: Bytes, packets: NDArray[np.void], numbers: Items) -> None:
        ends = (packets["captured"] + RECORD_BYTES).cumsum()
        records = np.empty(ends[-1], np.uint8)
        write_records(records, buffer, packets, False)
        packets["start"] = ends - packets["captured"]
        sizes = np.array([len(packets), len(records)], np.int64)
        self._spool.writelines(part.view(np.uint8).data for part in (sizes, numbers, packets, records))

    def _spooled(self) -> Iterator[tuple[Bytes, NDArray[np.void]]]:
        """The wanted packets."""

        def take(count: int, kind: Any) -> NDArray[Any]:
            return np.frombuffer(self._spool.read(count * np.dtype(kind).itemsize), kind)

        self._spool.seek(0)
        while len(sizes := take(2, np.int64)):
            numbers, packets = take(sizes[0], np.int64), take(sizes[0], PACKET)
            records, resolved = take(sizes[1], np.uint8), self._resolved
            wanted = (numbers == SURE) | (
                resolved.searchsorted(numbers, "right") > resolved.searchsorted(numbers)
            )
            if wanted.any():
                yield records, packets[wanted]
