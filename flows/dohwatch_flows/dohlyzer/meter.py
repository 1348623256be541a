"""Captures in, batches of DoHLyzer's rows out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import prepare
from dohwatch_common.streams import Named, Progress, Source
from dohwatch_flows.addresses import as_addresses
from dohwatch_flows.capture.formats import index_packets
from dohwatch_flows.capture.series import Chunk, Series
from dohwatch_flows.dohlyzer.table import BATCH_ROWS, add_packets, new_state, write_all
from dohwatch_flows.packets import SECOND_US

KEYS = np.dtype(
    [
        ("source_ip", "V16"),  # the sender of the flow's first packet, which may be the server
        ("destination_ip", "V16"),
        ("source_port", np.uint16),
        ("destination_port", np.uint16),
        ("ts", np.float64),
    ]
)


@dataclass(frozen=True, slots=True)
class Statistics:
    keys: NDArray[np.void]  # of dtype `KEYS`
    values: NDArray[np.float64]  # a row for each key, a column for each of `columns.STATISTICS`

    def __len__(self) -> int:
        return len(self.keys)


class DohlyzerMeter:
    """Used as `Meter` is.

    `header_shift` is added to each packet's length, as a longer or shorter link header would.
    `look_inside` also takes packets in VLANs and tunnels, which DoHLyzer's filter drops.
    """

    def __init__(self, header_shift: int = 0, look_inside: bool = False) -> None:
        prepare(add_packets, index_packets)
        self._state = new_state(header_shift, look_inside)
        self._add_packets = add_packets.bind(self._state)
        self._series = Series()
        self._metered_before = 0

    def read_all(self, sources: Iterable[Named], progress: Progress | None = None) -> Iterator[Statistics]:
        yield from self._read(self._series.all_chunks(sources, progress))
        yield from self.finish()

    def read(
        self, source: Source, progress: Progress | None = None, max_bytes: int | None = None
    ) -> Iterator[Statistics]:
        return self._read(self._series.chunks(source, progress, max_bytes))

    def _read(self, chunks: Iterable[Chunk]) -> Iterator[Statistics]:
        for buffer, packets, unrelated in chunks:
            if unrelated:
                yield from self.finish()
            while len(packets := packets[self._add_packets(buffer, packets) :]):
                yield from self._output()
        yield from self._output()

    def finish(self) -> Iterator[Statistics]:
        yield from self._output()
        write_all(self._state)
        self._metered_before = self.metered
        self._state.control.accepted = 0  # sweeps are counted from the start of a run
        yield from self._output()

    @property
    def packets(self) -> int:
        return int(self._state.control.packets)

    @property
    def metered(self) -> int:
        """How many of the packets were TCP to or from port 443."""
        return self._metered_before + int(self._state.control.accepted)

    @property
    def notices(self) -> list[str]:
        control, notices = self._state.control, list(self._series.notices)
        if control.wrapped:
            notices.append(f"left out {control.wrapped:,} packets in VLANs or tunnels, as DoHLyzer does")
        if control.evictions:
            notices.append(f"evicted {control.evictions:,} flows from a full table: their rows end early")
        return notices

    def _output(self) -> Iterator[Statistics]:
        state: Any = self._state
        count, state.control.rows = state.control.rows, 0
        for start in range(0, count, BATCH_ROWS):  # one sweep can write the whole table
            rows = state.rows[start : min(start + BATCH_ROWS, count)]
            keys = np.empty(len(rows), KEYS)
            for end in ("source", "destination"):
                keys[f"{end}_ip"] = as_addresses(rows["key"][f"{end}_ip"])
                keys[f"{end}_port"] = rows["key"][f"{end}_port"]
            keys["ts"] = rows["first_us"] / SECOND_US
            yield Statistics(keys, rows["values"].copy())
