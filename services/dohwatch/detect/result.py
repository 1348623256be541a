"""What dohwatch says about a flow or a connection."""

import builtins
from typing import Literal

from msgspec import UNSET, Struct, UnsetType

Verdict = Literal["other", "dns", "tunnel", "undecided"]
Protocol = Literal["doh", "dot", "doq", "do53", "dnscrypt"]
Basis = Literal["model", "name", "alpn", "port", "content"]
Transport = Literal["tcp", "quic", "udp"]
Placement = Literal["local", "edge"]

VLAN_BITS = 12
FOUND: tuple[Verdict, ...] = ("tunnel", "dns")  # the verdicts that make a finding, the worse first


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
    """The result for one TLS or QUIC connection of a capture, or for one client's plain DNS or DNSCrypt."""

    ts: float
    transport: Transport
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
    last_ts: float = 0.0  # of its last packet
    bytes_up: int = 0
    bytes_down: int = 0
    evidence: tuple[str, ...] = ()  # what was measured, in sentences
    suspected: bool = False  # undecided, but so like DNS that its server is worth a probe
    domain: str | None = None  # of a tunnel in plain DNS
    looked_up: str | None = None  # for want of a name of its own, the one for which plain DNS gave the server
    segment: int = 0  # the VLAN in the low 12 bits, and above them the VNI, GRE key, TEID or MPLS label
    sample: builtins.bytes | UnsetType = UNSET  # some records for a plot, if asked for; see `sample_of`

    @property
    def vlan(self) -> int | None:
        return self.segment % (1 << VLAN_BITS) or None


def table_fields(kind: type[Struct]) -> list[str]:
    """The columns of a table of such rows: the fields that every one of them has."""
    return [field for field in kind.__struct_fields__ if field not in ("placement", "schedule", "sample")]
