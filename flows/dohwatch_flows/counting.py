"""Counting packets by what they carry, in compiled code. `coverage` is how the counts are read."""

from typing import Annotated

from dohwatch_common.native import Rows, Struct, compiled
from dohwatch_flows.coverage import Kind


class Counts(Struct):
    packets: Annotated[Rows[int], len(Kind)]
    bytes: Annotated[Rows[int], len(Kind)]


@compiled
def count(counts: Counts, kind: int, packets: int, size: int) -> None:
    counts.packets[kind] += packets
    counts.bytes[kind] += size


@compiled
def count_flow(counts: Counts, kind: int, protocol: int, server_port: int, packets: int, size: int) -> None:
    count(counts, kind, packets, size)
