"""Draws scenarios from the matrix. A scenario follows from its name, so a recording can resume."""

from pathlib import Path
from random import Random
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from dohwatch_common.errors import InputError
from dohwatch_models.simulation.draw import size, spread, weighted
from lab.clients.catalog import CLIENTS
from lab.draw import word
from lab.scenario import DNS_PORT, SERVER_NETWORK, UNLIMITED, Cipher, Link, Scenario, Tls, Visit, Wire
from lab.servers.catalog import SERVERS
from lab.workloads.catalog import WORKLOADS

DEFAULT_MATRIX = Path(__file__).with_name("matrix.toml")
# These workloads bring their own client, so the matrix only names it.
_OWN_CLIENTS: dict[str, tuple[Wire, ...]] = {"paho": ("tls",), "redis-py": ("tls",), "git": ("h1", "h2")}
_ONE_SHOT_REQUESTS = (22, 32)
_FIRST_VISIT_REQUESTS = 140
_LATER_START_SECONDS = 3, 20  # by when the host's own resolver is ready

Positive = Annotated[float, Meta(gt=0, le=1e6)]
Share = Annotated[float, Meta(ge=0, le=1)]
Range = tuple[Positive, Positive]
Weights = Annotated[dict[str, Positive], Meta(min_length=1)]


class Network(Struct, forbid_unknown_fields=True):
    rtt_ms: Range
    jitter_share: Range
    lossy_share: Share
    loss: Range
    mbit_per_s: Range
    mtu: Annotated[list[Annotated[int, Meta(ge=1280, le=9000)]], Meta(min_length=1)]
    tls13_share: Share


class Family(Struct, forbid_unknown_fields=True):
    name: Annotated[str, Meta(pattern=r"^[a-z0-9-]{1,40}\Z")]  # it names folders
    runs: Annotated[int, Meta(ge=0, le=100_000)]
    workloads: Weights
    clients: Weights
    servers: Weights
    wires: dict[Wire, Positive]
    seconds: Range = (10, 50)
    requests: Range = (15, 110)
    pace: Range = (1, 1)
    one_shot_share: Share = 0.0
    short_share: Share = 0.0
    visits: Annotated[int, Meta(ge=1, le=100)] = 1
    first_workload: str | None = None
    beside: list[str] = []  # families of which one visit each shares the host, which makes it a whole host

    def __post_init__(self) -> None:
        unknown = {*self.workloads, *filter(None, [self.first_workload])} - WORKLOADS.keys()
        unknown |= self.clients.keys() - CLIENTS.keys() - _OWN_CLIENTS.keys()
        unknown |= self.servers.keys() - SERVERS.keys()
        if unknown:
            raise ValueError(f"the lab has no {min(unknown)!r}")


class Matrix(Struct, forbid_unknown_fields=True):
    format: Literal[1]
    seed: str
    network: Network
    family: list[Family]

    def __post_init__(self) -> None:
        if len({family.name for family in self.family}) < len(self.family):
            raise ValueError("a family's name is used twice")
        names = {family.name for family in self.family}
        if unknown := {name for family in self.family for name in family.beside} - names:
            raise ValueError(f"there is no family {min(unknown)!r}")


def load(path: Path) -> Matrix:
    try:
        return msgspec.toml.decode(path.read_text(encoding="utf-8-sig"), type=Matrix)
    except (OSError, UnicodeDecodeError, msgspec.DecodeError) as error:
        raise InputError(f"{path}: {error}") from error


def scenarios(matrix: Matrix) -> list[Scenario]:
    """The families interleaved, so that a recording stopped early has its share of each."""
    places = sorted(
        ((run + 0.5) / family.runs, index, run)
        for index, family in enumerate(matrix.family)
        for run in range(family.runs)
    )
    return [_scenario(matrix, matrix.family[index], run) for _, index, run in places]


def _scenario(matrix: Matrix, family: Family, run: int) -> Scenario:
    name = f"{family.name}-{run:04}"
    seed = f"{matrix.seed}/{name}"
    client = weighted(Random(f"{seed}/client"), family.clients)
    visits = [_visit(matrix.network, family, client, seed, number) for number in range(family.visits)]
    families = {each.name: each for each in matrix.family}
    for number, other in enumerate(map(families.__getitem__, family.beside), len(visits)):
        rng = Random(f"{seed}/beside/{number}")
        visit = _visit(matrix.network, other, weighted(rng, other.clients), seed, number)
        start = rng.uniform(*_LATER_START_SECONDS) if visit.label == "other" else 0
        visits.append(msgspec.structs.replace(visit, start=start))
    link = _link(matrix.network, Random(f"{seed}/link"))
    return Scenario(name, link, visits, whole_host=bool(family.beside))


def _link(network: Network, rng: Random) -> Link:
    rtt_ms = spread(rng, *network.rtt_ms)
    return Link(
        rtt_ms=rtt_ms,
        jitter_ms=rtt_ms * spread(rng, *network.jitter_share),
        loss=spread(rng, *network.loss) if rng.random() < network.lossy_share else 0,
        mbit_per_s=spread(rng, *network.mbit_per_s),
        mtu=rng.choice(network.mtu),
        tap=rng.choice((0, 0, rng.uniform(0, 0.3), rng.uniform(0, 1))),
    )


def _tls(network: Network, rng: Random, wire: Wire) -> Tls:
    ciphers: dict[Cipher, float] = {"gcm": 6, "chacha": 2, "cbc": 0 if wire == "h2" else 1.5}
    return Tls(
        version="1.3" if rng.random() < network.tls13_share else "1.2",
        cipher=weighted(rng, ciphers),
        rsa=rng.random() < 0.4,
        tickets=weighted(rng, {0: 3, 1: 2, 2: 4}),
    )


def _visit(network: Network, family: Family, client: str, scenario_seed: str, number: int) -> Visit:
    seed = f"{scenario_seed}/{number}"
    rng = Random(seed)
    workload = (number == 0 and family.first_workload) or weighted(rng, family.workloads)
    label = WORKLOADS[workload].label
    client = workload if workload in _OWN_CLIENTS else client
    spoken = CLIENTS[client].wires if client in CLIENTS else _OWN_CLIENTS[client]
    servers = {
        name: weight
        for name, weight in family.servers.items()
        if label != "other" or not SERVERS[name].dns_only
    }
    served = {wire for name in servers for wire in SERVERS[name].wires}
    wires = {wire: weight for wire, weight in family.wires.items() if wire in spoken and wire in served}
    if not wires:
        raise InputError(f"family {family.name!r}: no server and wire suit {client} running {workload}")
    wire = weighted(rng, wires)
    seconds, requests = spread(rng, *family.seconds), size(rng, *family.requests)
    reuse, chance = UNLIMITED, rng.random()
    if chance < family.one_shot_share or (client in CLIENTS and CLIENTS[client].one_shot):
        reuse, requests, seconds = 1, rng.randint(*_ONE_SHOT_REQUESTS), family.seconds[1]
    elif chance < family.one_shot_share + family.short_share:
        reuse = size(rng, 2, 12)
        requests = min(requests, reuse * rng.randint(3, 8))
    limits = Random(f"{seed}/server reuse")
    server_reuse = size(limits, 12, 100) if limits.random() < 0.25 else UNLIMITED
    if workload == family.first_workload:
        # It serves the other visits throughout. A browser keeps one connection, unless the server ends it.
        server_reuse = size(limits, 25, 120)
        seconds, requests = family.seconds[1], _FIRST_VISIT_REQUESTS
    return Visit(
        seed=seed,
        workload=workload,
        label=label,
        client=client,
        server=weighted(
            rng, {name: weight for name, weight in servers.items() if wire in SERVERS[name].wires}
        ),
        wire=wire,
        name=f"{word(rng, 1, 12)}{number}.{word(rng, 2, 14)}.example",
        address=f"{SERVER_NETWORK}.{number + 1}",
        port=DNS_PORT if wire == "udp" else 443,
        tls=_tls(network, Random(f"{seed}/tls"), wire),
        seconds=seconds,
        requests=requests,
        reuse=reuse,
        server_reuse=server_reuse,
        pace=spread(rng, *family.pace),
    )
