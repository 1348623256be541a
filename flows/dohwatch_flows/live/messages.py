"""Slices on their way from a capture process to whoever judges them."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Self

import numpy as np
from msgspec import Struct, msgpack
from numpy.typing import NDArray

from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.plain_dns.monitor import Resolver, ResolverUse
from dohwatch_flows.plain_dns.tunnels import DnsTunnel
from dohwatch_flows.slices import FACTS, Names, Slices

LENGTH = struct.Struct("<I")  # comes before each message

_RECORD = np.dtype([("size", np.int32), ("ms", np.float64)])
# An `unfilled` slice is only a look at an open one, and will come again.
ROW = np.dtype([("facts", FACTS), ("records", np.int64), ("quic", np.bool_), ("unfilled", np.bool_)])


@dataclass(frozen=True, slots=True)
class SliceBatch:
    """Each slice's records are an object of their own, so that choosing among slices copies none."""

    rows: NDArray[np.void]  # of dtype `ROW`
    records: list[bytes]
    names: list[Names]

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def of(cls, slices: Slices, *, unfilled: bool) -> Self:
        flows = slices.flows
        rows, records = np.zeros(len(slices), ROW), np.empty(len(flows.sizes), _RECORD)
        rows["facts"], rows["records"] = slices.facts, flows.lengths
        rows["quic"], rows["unfilled"] = flows.quic, unfilled
        records["size"], records["ms"] = flows.sizes, flows.times_ms
        packed, spans = records.tobytes(), pairwise((flows.offsets * _RECORD.itemsize).tolist())
        return cls(rows, [packed[start:end] for start, end in spans], slices.names)

    @classmethod
    def joining(cls, batches: Sequence[Self]) -> Self:
        return cls(
            np.frombuffer(b"".join([batch.rows.tobytes() for batch in batches]), ROW),
            list(chain.from_iterable(batch.records for batch in batches)),
            list(chain.from_iterable(batch.names for batch in batches)),
        )

    def take(self, rows: NDArray[np.integer]) -> Self:
        listed = rows.tolist()
        return type(self)(
            self.rows.take(rows), [self.records[at] for at in listed], [self.names[at] for at in listed]
        )

    def slices(self) -> Slices:
        rows, records = self.rows, np.frombuffer(b"".join(self.records), _RECORD)
        offsets = np.concatenate(([0], rows["records"].cumsum()))
        flows = FlowBatch(records["size"].copy(), records["ms"].copy(), offsets, rows["quic"].copy())
        return Slices(flows, rows["facts"].copy(), self.names)


class DnsReport(Struct):
    """What has changed in plain DNS and DNSCrypt since the last report. Totals are since the meter began."""

    tunnels: list[DnsTunnel] = []
    uses: list[ResolverUse] = []
    resolvers: list[Resolver] | None = None  # the busiest, now and then
    forgotten: int = 0

    def after(self, earlier: "DnsReport") -> "DnsReport":
        """Both as one, for a reader that has not taken the earlier one yet."""
        tunnels = {each.key: each for each in (*earlier.tunnels, *self.tunnels)}
        uses = {
            (each.client_ip, each.server_ip, each.vlan, each.tunnel, each.protocol): each
            for each in (*earlier.uses, *self.uses)
        }
        resolvers = earlier.resolvers if self.resolvers is None else self.resolvers
        return DnsReport(list(tunnels.values()), list(uses.values()), resolvers, self.forgotten)


class Message(Struct):
    """The first one is empty, and says that the process is ready."""

    rows: bytes = b""
    records: list[bytes] = []
    names: list[Names] = []
    skipped: int = 0  # slices given up since the last message
    queued: int = 0
    dns: DnsReport | None = None

    @classmethod
    def of(cls, batch: SliceBatch, skipped: int, queued: int) -> Self:
        return cls(batch.rows.tobytes(), batch.records, batch.names, skipped, queued)

    @classmethod
    def decoded(cls, data: bytes) -> Self:
        return msgpack.decode(data, type=cls)

    def encoded(self) -> bytes:
        data = msgpack.encode(self)
        return LENGTH.pack(len(data)) + data

    def batch(self) -> SliceBatch:
        return SliceBatch(np.frombuffer(bytearray(self.rows), ROW), self.records, self.names)
