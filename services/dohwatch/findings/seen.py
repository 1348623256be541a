"""A finished connection with the model's evidence about it: what pooling and reports start from."""

from typing import NamedTuple

from dohwatch_flows.slices import Names
from dohwatch_models.evidence import Scores


class Seen(NamedTuple):
    id: int
    ts: float
    client_ip: bytes  # in the meter's form
    client_port: int
    server_ip: bytes
    server_port: int
    segment: int  # the VLAN or tunnel, since private addresses repeat between them
    packets: int
    bytes: int
    flags: int
    quic: bool
    names: Names
    scores: Scores
