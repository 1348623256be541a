"""Reads the kept connections with their labels."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dohwatch.federation.flow_store.store import SIZES, TIMES, Hint, opened
from dohwatch_flows.batch import FlowBatch
from dohwatch_models.examples import Mask
from dohwatch_models.features import Ints

RESOLVER = "known resolver"
LARGE_OBJECT = "large object"
BORROWED = "its server sent a large object"
UNLABELLED = "unlabelled"
_DNS, _TUNNEL = "corrected to dns", "corrected to tunnel"

_SERVER = "coalesce(server_ip, ''), coalesce(server_port, 0), sni, quic"
_WITH_BASIS = f"""
SELECT connections.id, community_id IS NULL, quic, sizes, times_ms, CASE
    WHEN correction IS NOT NULL THEN coalesce(
        'corrected to ' || (SELECT label FROM corrections WHERE id = correction), '{UNLABELLED}'
    )
    WHEN hint = {Hint.RESOLVER} THEN '{RESOLVER}'
    WHEN hint = {Hint.LARGE_OBJECT} THEN '{LARGE_OBJECT}'
    WHEN hint = {Hint.NONE} AND ({_SERVER}) IN (
        SELECT {_SERVER} FROM connections WHERE kind = {Hint.LARGE_OBJECT} AND sni IS NOT NULL
    ) THEN '{BORROWED}'
    ELSE '{UNLABELLED}'
END AS basis FROM connections
"""


@dataclass(frozen=True)
class LabelledConnections:
    """Row `i` of each field describes one connection, oldest first."""

    flows: FlowBatch
    ids: Ints  # rising, and never used again
    dns: Mask
    tunnel: Mask
    tunnel_known: Mask  # only an operator says so: tunnels use public resolvers too
    borrowed: Mask  # the label comes from another connection, which so has a part in more than one row
    unnamed: int  # of these rows, the posted flows that have no Community ID

    def __len__(self) -> int:
        return len(self.ids)


def read_labelled(folder: Path) -> LabelledConnections:
    with opened(folder) as database:
        rows = database.execute(f"{_WITH_BASIS} WHERE basis != '{UNLABELLED}' ORDER BY id").fetchall()
    ids, unnamed, quic, sizes, times_ms, bases = zip(*rows, strict=True) if rows else [()] * 6
    flows = FlowBatch(
        np.frombuffer(b"".join(sizes), SIZES).astype(np.int32),
        np.frombuffer(b"".join(times_ms), TIMES).astype(np.float64),
        np.cumsum([0, *(len(own) // SIZES.itemsize for own in sizes)], dtype=np.int64),
        np.array(quic, np.bool_),
    )

    def by(*wanted: str) -> Mask:
        return np.array([basis in wanted for basis in bases], np.bool_)

    return LabelledConnections(
        flows,
        np.array(ids, np.int64),
        by(RESOLVER, _DNS, _TUNNEL),
        by(_TUNNEL),
        by(_DNS, _TUNNEL),
        by(BORROWED),
        sum(unnamed),
    )


def tally(folder: Path) -> Counter[str]:
    """How many connections are kept, by the basis of their label."""
    with opened(folder) as database:
        return Counter(dict(database.execute(f"SELECT basis, count(*) FROM ({_WITH_BASIS}) GROUP BY 1")))
