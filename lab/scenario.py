"""What one run of the lab does, as plain data."""

from random import Random
from typing import Literal

from msgspec import Struct

Label = Literal["other", "dns", "tunnel"]
# What is spoken: a version of HTTP, a bare TLS stream, bare QUIC streams, or plain DNS over UDP.
Wire = Literal["h1", "h2", "h3", "tls", "quic", "udp"]
Cipher = Literal["gcm", "chacha", "cbc"]

# Documentation ranges (RFC 5737). The first two are routed to each other. Invented names resolve to the
# third, which only a whole host can reach.
CLIENT_NETWORK = "192.0.2"
SERVER_NETWORK = "203.0.113"
WEB_NETWORK = "198.51.100"
WEB_ADDRESSES = [f"{WEB_NETWORK}.{host}" for host in range(1, 255)]
# A forwarder runs on the server. Its upstream is on the client, so that both legs cross the capture point.
UPSTREAM_ADDRESS = f"{CLIENT_NETWORK}.253"
DNS_PORT = 53

UNLIMITED = 100_000  # requests over one connection
_LONGEST_MACHINE_PAUSE = 0.5  # seconds


class LabError(Exception):
    """A program or a request of one visit did not work."""


class Link(Struct, frozen=True):
    rtt_ms: float
    jitter_ms: float
    loss: float
    mbit_per_s: float
    mtu: int
    tap: float  # where the capture is taken: 0 at the client, 1 at the server


class Tls(Struct, frozen=True):
    version: Literal["1.2", "1.3"]
    cipher: Cipher  # for TLS 1.2; every suite of 1.3 adds the same number of bytes
    rsa: bool
    tickets: int


class Visit(Struct, frozen=True):
    """One client stack running one workload against a server of its own."""

    seed: str
    workload: str
    label: Label
    client: str
    server: str
    wire: Wire
    name: str
    address: str
    port: int
    tls: Tls
    seconds: float
    requests: int  # the visit ends after this many, or after `seconds`
    reuse: int  # requests that the client sends over one connection
    server_reuse: int = UNLIMITED  # requests after which a front that can do so closes the connection
    pace: float = 1.0  # stretches the pauses that a person or a timer makes
    start: float = 0.0  # seconds into the run

    def rng(self, purpose: str) -> Random:
        return Random(f"{self.seed}/{purpose}")

    def paced(self, seconds: float) -> float:
        return seconds * self.pace if seconds > _LONGEST_MACHINE_PAUSE else seconds

    @property
    def is_http(self) -> bool:
        return self.wire in ("h1", "h2", "h3")

    @property
    def is_quic(self) -> bool:
        return self.wire in ("h3", "quic")

    @property
    def is_plain(self) -> bool:
        return self.wire == "udp"

    @property
    def protocol(self) -> str | None:
        if self.label == "other":
            return None
        return {"tls": "dot", "quic": "doq", "udp": "do53"}.get(self.wire, "doh")


class Scenario(Struct, frozen=True):
    name: str
    link: Link
    visits: list[Visit]
    client_address: str = f"{CLIENT_NETWORK}.10"
    # Its programs look their servers' names up, and it connects to the addresses that it is told.
    whole_host: bool = False


class Moved(Struct):
    """Bytes of payload that a tunnel delivered."""

    up: int = 0
    down: int = 0


class Outcome(Struct, frozen=True):
    scenario: Scenario
    failures: list[str | None]  # for each visit, why it cannot be used
    cpu_seconds: float
    moved: list[Moved] = []  # for each visit
