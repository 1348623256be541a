"""Running the meter, with each connection's slices joined up again."""

import io
from dataclasses import dataclass, field
from itertools import chain

from dohwatch_flows.addresses import address_text
from dohwatch_flows.meter import Meter
from dohwatch_flows.slices import Flag, Names


@dataclass
class Connection:
    client: tuple[str, int] = ("", 0)
    server: tuple[str, int] = ("", 0)
    quic: bool = False
    names: Names = field(default_factory=Names)
    flags: int = 0
    ts: float = 0
    last_ts: float = 0
    packets: int = 0
    bytes: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    vlan: int = 0
    tunnel: int = 0
    sizes: list[int] = field(default_factory=list)
    times_ms: list[list[float]] = field(default_factory=list)  # a list for each slice
    ended: bool = False


def connections_of(batches):
    """In the order of their first packets. Checks what holds for every run: slices count up to one last."""
    found = {}
    for slices in batches:
        for row, (facts, names) in enumerate(zip(slices.facts, slices.names, strict=True)):
            each = found.setdefault(int(facts["connection"]), Connection())
            assert not each.ended
            assert facts["slice"] == len(each.times_ms)
            records = slice(*slices.flows.offsets[row : row + 2])
            each.sizes += slices.flows.sizes[records].tolist()
            each.times_ms.append(slices.flows.times_ms[records].tolist())
            each.client = address_text(facts["client_ip"].tobytes()), int(facts["client_port"])
            each.server = address_text(facts["server_ip"].tobytes()), int(facts["server_port"])
            each.quic, each.names, each.flags = bool(slices.flows.quic[row]), names, Flag(int(facts["flags"]))
            for name in ("ts", "last_ts", "packets", "bytes", "bytes_up", "bytes_down", "vlan", "tunnel"):
                setattr(each, name, facts[name].item())
            each.ended = bool(facts["last"])
    assert all(each.ended for each in found.values())
    return [found[number] for number in sorted(found)]


def metered(*captures, **options):
    """The connections in captures, given as bytes or paths, and the coverage."""
    meter = Meter(**options)
    reads = (meter.read(io.BytesIO(each) if isinstance(each, bytes) else each) for each in captures)
    return connections_of(chain(chain.from_iterable(reads), meter.finish())), meter.coverage


def only(*captures, **options):
    """The one connection that the captures must hold."""
    (connection,), _ = metered(*captures, **options)
    return connection
