"""Draws scenarios from the matrix. A scenario follows from its name, so a recording can resume."""

from pathlib import Path
from random import Random

import msgspec
from msgspec import Struct

from dohwatch_flows.errors import InputError
from lab.clients.catalog import CLIENTS
from lab.draw import size, spread, weighted, word
from lab.scenario import SERVER_NETWORK, UNLIMITED, Cipher, Link, Scenario, Tls, Visit, Wire
from lab.servers.catalog import SERVERS
from lab.workloads.catalog import WORKLOADS

DEFAULT_MATRIX = Path(__file__).with_name("matrix.toml")
# These workloads bring their own client, so the matrix only names it.
_OWN_CLIENTS: dict[str, tuple[Wire, ...]] = {"paho": ("tls",), "redis-py": ("tls",)}
_ONE_SHOT_REQUESTS = (22, 32)

Range = tuple[float, float]
Weights = dict[str, float]


class Network(Struct, forbid_unknown_fields=True):
    rtt_ms: Range
    jitter_share: Range
    lossy_share: float
    loss: Range
    mbit_per_s: Range
    mtu: list[int]
    tls13_share: float


class Family(Struct, forbid_unknown_fields=True):
    name: str
    runs: int
    workloads: Weights
    clients: Weights
    servers: Weights
    wires: dict[Wire, float]
    seconds: Range = (10, 50)
    requests: Range = (15, 110)
    pace: Range = (1, 1)
    one_shot_share: float = 0.0
    short_share: float = 0.0
    visits: int = 1
    first_workload: str | None = None


class Matrix(Struct, forbid_unknown_fields=True):
    seed: str
    network: Network
    family: list[Family]


def load(path: Path) -> Matrix:
    try:
        matrix = msgspec.toml.decode(path.read_bytes(), type=Matrix)
    except (OSError, UnicodeDecodeError, msgspec.DecodeError) as error:
        raise InputError(f"{path}: {error}") from error
    for family in matrix.family:
        unknown = {*family.workloads, *filter(None, [family.first_workload])} - WORKLOADS.keys()
        unknown |= family.clients.keys() - CLIENTS.keys() - _OWN_CLIENTS.keys()
        unknown |= family.servers.keys() - SERVERS.keys()
        if unknown:
            raise InputError(
                f"{path}: family {family.name!r} names {min(unknown)!r}, which the lab does not have"
            )
        if not family.name.replace("-", "").isalnum():
            raise InputError(f"{path}: family {family.name!r} must be named with letters, digits and hyphens")
    return matrix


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
    return Scenario(name, _link(matrix.network, Random(f"{seed}/link")), visits)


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
        seconds, requests = family.seconds[1], round(family.requests[1] * 2)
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
        port=443,
        tls=_tls(network, Random(f"{seed}/tls"), wire),
        seconds=seconds,
        requests=requests,
        reuse=reuse,
        server_reuse=server_reuse,
        pace=spread(rng, *family.pace),
    )
