"""Slices and DoHLyzer's statistics as users see them: each row is a valid `Flow`, with more fields."""

from collections.abc import Iterator
from itertools import pairwise

from msgspec import Struct

from dohwatch_flows.addresses import address_text, community_id
from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_flows.dohlyzer.meter import Statistics
from dohwatch_flows.flow import Transport
from dohwatch_flows.slices import Flag, Slices

FLAG_NAMES = [tuple(str(flag.name).lower() for flag in Flag(bits)) for bits in range(1 << len(Flag))]


class FlowRow(Struct, gc=False):
    id: str
    transport: Transport
    ts: float
    last_ts: float
    client_ip: str
    client_port: int
    server_ip: str
    server_port: int
    community_id: str
    vlan: int
    tunnel: int
    sni: str | None
    alpn: tuple[str, ...]
    target: str | None
    packets: int
    bytes: int
    flags: tuple[str, ...]
    last: bool
    sizes: list[int]
    times_ms: list[float]


class StatisticsRow(Struct, gc=False):
    ts: float
    source_ip: str
    source_port: int
    destination_ip: str
    destination_port: int
    stats: dict[str, float]


def flow_rows(slices: Slices) -> Iterator[FlowRow]:
    flows, fields = slices.flows, slices.facts.dtype.names or ()
    sizes, times_ms, spans = flows.sizes.tolist(), flows.times_ms.tolist(), pairwise(flows.offsets.tolist())
    for values, names, quic, (start, end) in zip(
        slices.facts.tolist(), slices.names, flows.quic.tolist(), spans, strict=True
    ):
        facts = dict(zip(fields, values, strict=True))
        client, server = facts.pop("client_ip"), facts.pop("server_ip")
        yield FlowRow(
            id=f"{facts.pop('connection')}.{facts.pop('slice')}",
            transport="quic" if quic else "tcp",
            client_ip=address_text(client),
            server_ip=address_text(server),
            community_id=community_id(client, facts["client_port"], server, facts["server_port"], quic),
            flags=FLAG_NAMES[facts.pop("flags")],
            sizes=sizes[start:end],
            times_ms=times_ms[start:end],
            **names._asdict(),
            **facts,
        )


def statistics_rows(statistics: Statistics) -> Iterator[StatisticsRow]:
    for key, values in zip(statistics.keys.tolist(), statistics.values.tolist(), strict=True):
        source, destination, source_port, destination_port, ts = key
        stats = dict(zip(STATISTICS, values, strict=True))
        yield StatisticsRow(
            ts, address_text(source), source_port, address_text(destination), destination_port, stats
        )
