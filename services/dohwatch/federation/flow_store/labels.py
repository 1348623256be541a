"""Reads the kept connections with their labels."""

from collections import Counter
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Connection
from time import time

import numpy as np

from dohwatch.detect.marks import label_of
from dohwatch.detect.names import DNS_PORT
from dohwatch.federation.flow_store.recorder import plain_name
from dohwatch.federation.flow_store.store import SIZES, TIMES, CorrectedConnection, Ends, Hint, opened
from dohwatch.monitor.store import StateFile
from dohwatch_flows.batch import FlowBatch
from dohwatch_models.examples import Mask
from dohwatch_models.features import Ints

RESOLVER = "known resolver"
LARGE_OBJECT = "large object"
BORROWED = "its server sent a large object"
UNLABELLED = "unlabelled"
_CORRECTED = "corrected to "
_DNS, _TUNNEL = f"{_CORRECTED}dns", f"{_CORRECTED}tunnel"

_SERVER = "coalesce(server_ip, ''), coalesce(server_port, 0), sni, quic"
_MARKED = f"marked(client_ip, server_ip, sni, hint = {Hint.RESOLVER} OR server_port = {DNS_PORT})"
_WITH_BASIS = f"""
SELECT *, CASE
    WHEN correction IS NOT NULL THEN coalesce(
        '{_CORRECTED}' || (SELECT label FROM corrections WHERE id = correction), '{UNLABELLED}'
    )
    WHEN hint = {Hint.LARGE_OBJECT} THEN '{LARGE_OBJECT}'
    WHEN {_MARKED} IS NOT NULL THEN '{_CORRECTED}' || {_MARKED}
    WHEN hint = {Hint.RESOLVER} THEN '{RESOLVER}'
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
    columns = "id, community_id IS NULL, quic, sizes, times_ms, basis"
    with _with_marks(folder) as database:
        query = f"SELECT {columns} FROM ({_WITH_BASIS}) WHERE basis != '{UNLABELLED}' ORDER BY id"
        rows = database.execute(query).fetchall()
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


def read_corrected(folder: Path, findings: Container[str]) -> list[CorrectedConnection]:
    """Those that a correction labels, or the mark of one of these findings."""
    columns = f"basis, correction, quic, sizes, times_ms, {', '.join(Ends._fields)}"
    with _with_marks(folder, findings) as database:
        query = f"SELECT {columns} FROM ({_WITH_BASIS}) WHERE basis LIKE '{_CORRECTED}%' ORDER BY id"
        return [
            CorrectedConnection(
                Ends(*ends),
                basis.removeprefix(_CORRECTED),
                correction,
                bool(quic),
                np.frombuffer(sizes, SIZES).tolist(),
                np.frombuffer(times_ms, TIMES).tolist(),
            )
            for basis, correction, quic, sizes, times_ms, *ends in database.execute(query)
        ]


def tally(folder: Path) -> Counter[str]:
    """How many connections are kept, by the basis of their label."""
    with _with_marks(folder) as database:
        return Counter(dict(database.execute(f"SELECT basis, count(*) FROM ({_WITH_BASIS}) GROUP BY 1")))


@contextmanager
def _with_marks(folder: Path, findings: Container[str] | None = None) -> Iterator[Connection]:
    """The store, with a function that gives the label of a finding's own mark.

    It reads the mark and not the finding, so that no connection's label depends on another connection. A real
    tunnel's mark gives none, since the same client and server may also carry ordinary DNS.
    """
    file = StateFile(folder.parent)
    marks = {
        (mark.client, mark.server, name): mark
        for mark in reversed(file.overview(time()).marks.all if file.path.exists() else [])
        if mark.scope == "pair" and not mark.domain and (findings is None or mark.id in findings)
        for name in (plain_name(mark.name), None)  # its name may be one that plain DNS gave
    }

    def marked(client: str | None, server: str | None, sni: str | None, known: int | None) -> str | None:
        if not (client and (mark := marks.get((client, server, sni)))):
            return None
        label = label_of(mark.status, "tunnel" if mark.tunnels else "dns", known_resolver=bool(known))
        return None if label == "tunnel" else label

    with opened(folder) as database:
        database.create_function("marked", 4, marked, deterministic=True)
        yield database
