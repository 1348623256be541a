"""What dohwatch says about a flow or a connection."""

import builtins
from typing import Literal

from msgspec import UNSET, Struct, UnsetType

Verdict = Literal["other", "dns", "tunnel", "undecided"]
Protocol = Literal["doh", "dot", "doq"]
Basis = Literal["model", "name", "alpn", "port"]
Placement = Literal["local", "edge"]


class Schedule(Struct, gc=False):
    """Why the work ran where it did."""

    priority: float
    d_local_ms: float
    d_edge_ms: float | None
    reason: str


class Result(Struct, gc=False):
    """The probabilities are the model's alone, and null for a flow that it could not score."""

    id: str | int | None
    verdict: Verdict
    protocol: Protocol | None
    p_dns: float | None
    p_tunnel: float | None
    basis: Basis
    reason: str
    model: str
    placement: Placement | UnsetType = UNSET
    schedule: Schedule | UnsetType = UNSET


class Connection(Result, kw_only=True, gc=False):
    """The result for one TLS or QUIC connection of a capture."""

    ts: float
    transport: Literal["tcp", "quic"]
    client_ip: str
    client_port: int
    server_ip: str
    server_port: int
    community_id: str
    sni: str | None
    alpn: tuple[str, ...]
    target: str | None  # the host:port asked of a proxy
    packets: int
    bytes: int
    records: int
    listed: bool | None  # whether a list of resolvers has the name; null if names were not consulted
    allowed: bool  # ordinary DNS that the allow-list sanctions
    sample: builtins.bytes | UnsetType = UNSET  # some records for a plot, if asked for; see `sample_of`


def table_fields(kind: type[Struct]) -> list[str]:
    """The columns of a table of such rows: the fields that every one of them has."""
    return [field for field in kind.__struct_fields__ if field not in ("placement", "schedule", "sample")]
