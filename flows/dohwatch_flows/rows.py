"""Slices and DoHLyzer's statistics as users see them: each row is a valid `Flow`, with more fields."""

from collections.abc import Iterator
from itertools import pairwise, starmap
from math import isnan
from operator import attrgetter

from msgspec import Struct

from dohwatch_flows.addresses import address_text, community_id
from dohwatch_flows.coverage import Coverage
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
    bytes_up: int
    bytes_down: int
    flags: tuple[str, ...]
    last: bool
    sizes: list[int]
    times_ms: list[float] | None  # None if the capture's timestamps are of no use


class StatisticsRow(Struct, gc=False):
    ts: float
    source_ip: str
    source_port: int
    destination_ip: str
    destination_port: int
    stats: dict[str, float]


def flow_rows(slices: Slices) -> Iterator[FlowRow]:
    flows, quic = slices.flows, slices.flows.quic.tolist()
    facts = {field: slices.facts[field].tolist() for field in slices.facts.dtype.names or ()}
    client, server = (facts["client_ip"], facts["client_port"]), (facts["server_ip"], facts["server_port"])
    spans = list(starmap(slice, pairwise(flows.offsets.tolist())))
    columns = facts | {
        "id": map("{}.{}".format, facts["connection"], facts["slice"]),
        "transport": map(("tcp", "quic").__getitem__, quic),
        "client_ip": map(address_text, facts["client_ip"]),
        "server_ip": map(address_text, facts["server_ip"]),
        "community_id": map(community_id, *client, *server, quic),
        **{field: map(attrgetter(field), slices.names) for field in ("sni", "alpn", "target")},
        "flags": map(FLAG_NAMES.__getitem__, facts["flags"]),
        "sizes": map(flows.sizes.tolist().__getitem__, spans),
        "times_ms": map(_known_times, map(flows.times_ms.tolist().__getitem__, spans)),
    }
    return map(FlowRow, *(columns[field] for field in FlowRow.__struct_fields__))


def _known_times(times_ms: list[float]) -> list[float] | None:
    return None if times_ms and isnan(times_ms[0]) else times_ms


def coverage_notices(coverage: Coverage) -> list[str]:
    """What made the rows fewer or shorter than the traffic was."""
    evictions = [f"flows evicted from a full table: {coverage.evictions:,}"] if coverage.evictions else []
    return [*coverage.notices, *evictions]


def statistics_rows(statistics: Statistics) -> Iterator[StatisticsRow]:
    for key, values in zip(statistics.keys.tolist(), statistics.values.tolist(), strict=True):
        source, destination, source_port, destination_port, ts = key
        stats = dict(zip(STATISTICS, values, strict=True))
        yield StatisticsRow(
            ts, address_text(source), source_port, address_text(destination), destination_port, stats
        )
