"""A flow as users write it: one JSON object, validated and documented by one schema."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Transport = Literal["tcp", "quic"]

MAX_RECORDS = 100_000
MAX_RECORD_BYTES = 1 << 20
MAX_TIME_MS = 1e13
SLICE_ID = re.compile(r"(\d+)\.(\d+)")  # as `dohwatch flows` names a slice: the connection, then its number

Size = Annotated[int, Meta(ge=-MAX_RECORD_BYTES, le=MAX_RECORD_BYTES)]
TimeMs = Annotated[float, Meta(ge=-MAX_TIME_MS, le=MAX_TIME_MS)]
Name = Annotated[str, Meta(max_length=1024)]
Port = Annotated[int, Meta(ge=0, le=65535)]


class Flow(Struct, omit_defaults=True, gc=False):
    """A slice of one connection: the sizes and times of its encrypted records."""

    id: Name | int | None = None
    transport: Transport = "tcp"
    sizes: (
        Annotated[
            list[Size],
            Meta(
                max_length=MAX_RECORDS,
                description="Bytes on the wire of each TLS record or QUIC datagram after the handshake, "
                "positive from the client.",
            ),
        ]
        | None
    ) = None
    times_ms: (
        Annotated[
            list[TimeMs],
            Meta(max_length=MAX_RECORDS, description="When each record was seen, counted from the first."),
        ]
        | None
    ) = None
    sni: Name | None = None
    alpn: Name | Annotated[list[Name], Meta(max_length=64)] | None = None
    server_port: Port | None = None
    stats: (
        Annotated[dict[str, float | None], Meta(description="DoHLyzer columns, in place of sizes.")] | None
    ) = None
    community_id: Annotated[Name, Meta(description="Equal for the slices of one connection.")] | None = None

    # As `dohwatch flows` writes them. Users' data has such columns too, so other values are ignored.
    server_ip: Annotated[Any, Meta(description="The server's address.")] = None
    target: Annotated[Any, Meta(description="The host:port that was asked of a proxy.")] = None
    flags: Annotated[Any, Meta(description='What the capture lacks, such as ["one_way"].')] = None

    def __post_init__(self) -> None:
        if self.sizes is None:
            if self.stats is None:
                raise ValueError("`sizes` is required (or `stats`, for a model of DoHLyzer columns)")
        elif self.times_ms is not None and len(self.times_ms) != len(self.sizes):
            raise ValueError(f"`times_ms` has {len(self.times_ms)} values but `sizes` has {len(self.sizes)}")
        elif 0 in self.sizes:
            raise ValueError("`sizes` holds a 0, which has no direction")
