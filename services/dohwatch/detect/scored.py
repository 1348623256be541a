"""Connections with the model's evidence about them: what pooling and reports start from."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from dohwatch.detect.result import VLAN_BITS
from dohwatch.detect.sample import join_samples
from dohwatch_flows.slices import FACTS, Names, Slices
from dohwatch_models.assessment import set_totals, tallies_of
from dohwatch_models.card import ModelCard
from dohwatch_models.evidence import EVIDENCE, Evidence, Scores, joined
from dohwatch_models.exchanges.counts import WIDTH, as_counts
from dohwatch_models.features import Floats, Ints

Mask = NDArray[np.bool_]

_FACTS = ("connection", "ts", "client_ip", "client_port", "server_ip", "server_port")
_TOTALS = ("last_ts", "packets", "bytes_up", "bytes_down", "flags")
_LONE = np.dtype(
    [("facts", FACTS), ("quic", np.bool_), ("evidence", EVIDENCE), ("tallies", np.float32, WIDTH)]
)
_LONE_FIELDS = _LONE.names or ()


class ScoredConnection(Struct, gc=False):
    id: int
    ts: float
    client_ip: bytes  # in the meter's form
    client_port: int
    server_ip: bytes
    server_port: int
    segment: int  # the VLAN or tunnel, since private addresses repeat between them
    last_ts: float
    packets: int
    bytes_up: int
    bytes_down: int
    flags: int
    quic: bool
    names: Names
    scores: Scores
    tally: Floats
    sample: bytes | None = None  # some of its records, as `sample_of` packs them


class LoneConnection(Struct, gc=False):
    """One row of `ScoredConnections`. Bytes are far quicker to part and to join than arrays of one item."""

    columns: bytes
    last_ts: float
    names: Names
    sample: bytes | None


class EarlierSlices(NamedTuple):
    scores: Scores
    tally: Floats
    sample: bytes | None


@dataclass(frozen=True, slots=True)
class ScoredConnections:
    """Many of them as columns, since most are only counted and never need an object of their own."""

    facts: NDArray[np.void]  # of dtype `slices.FACTS`
    quic: Mask
    names: list[Names]
    evidence: Evidence
    tallies: Floats  # a row of `exchanges.Counts` for each
    samples: list[bytes | None]

    @classmethod
    def of(cls, slices: Slices, evidence: Evidence, model: ModelCard) -> Self:
        """A row for each slice. Those of a longer connection must be given to `carry_on` in turn."""
        tallies = tallies_of(slices.flows, evidence, model)
        return cls(slices.facts, slices.flows.quic, slices.names, evidence, tallies, [None] * len(slices))

    @classmethod
    def joining(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([part.facts for part in parts]),
            np.concatenate([part.quic for part in parts]),
            [names for part in parts for names in part.names],
            np.concatenate([part.evidence for part in parts]),
            np.concatenate([part.tallies for part in parts]),
            [sample for part in parts for sample in part.samples],
        )

    @classmethod
    def together(cls, parts: Sequence[LoneConnection]) -> Self:
        whole = np.frombuffer(b"".join([part.columns for part in parts]), _LONE)
        facts, quic, evidence, tallies = (whole[field].copy() for field in _LONE_FIELDS)
        names, samples = [part.names for part in parts], [part.sample for part in parts]
        return cls(facts, quic, names, evidence, tallies, samples)

    def __len__(self) -> int:
        return len(self.facts)

    def __iter__(self) -> Iterator[ScoredConnection]:
        return map(
            ScoredConnection,
            *(self.facts[field].tolist() for field in _FACTS),
            self.segments.tolist(),
            *(self.facts[field].tolist() for field in _TOTALS),
            self.quic.tolist(),
            self.names,
            map(Scores._make, self.evidence.tolist()),
            self.totals(),
            self.samples,
        )

    @property
    def segments(self) -> NDArray[np.int64]:
        return np.asarray(self.facts["tunnel"].astype(np.int64) << VLAN_BITS | self.facts["vlan"])

    def ends(self) -> Iterator[Hashable]:
        """For each, a value that it shares with the other connections of its finding."""
        columns = (self.facts[field].tolist() for field in ("client_ip", "server_ip", "server_port"))
        return zip(*columns, self.segments.tolist(), [names.target for names in self.names], strict=True)

    def totals(self) -> Floats:
        """The tallies, with what is known of each connection as a whole."""
        set_totals(self.tallies, self.evidence)
        counts = as_counts(self.tallies)
        counts["new_connections"], counts["followed"] = self.facts["new_connections"], self.facts["followed"]
        return self.tallies

    def carry_on(self, row: int, earlier: EarlierSlices | None) -> EarlierSlices:
        """Make the row stand for the connection's earlier slices too. Returns that, for its next slice."""
        scores = Scores._make(self.evidence[row].item())
        if earlier:
            self.evidence[row] = scores = joined(earlier.scores, scores)
            self.tallies[row] += earlier.tally
            self.samples[row] = join_samples(earlier.sample, self.samples[row])
        return EarlierSlices(scores, self.tallies[row].copy(), self.samples[row])

    def apart(self, rows: Ints) -> list[LoneConnection]:
        """Those rows, of which none keeps another in memory."""
        whole, listed = np.empty(len(rows), _LONE), rows.tolist()
        for field in _LONE_FIELDS:
            whole[field] = getattr(self, field).take(rows, 0)
        return list(
            map(
                LoneConnection,
                whole.view(f"V{_LONE.itemsize}").tolist(),
                whole["facts"]["last_ts"].tolist(),
                map(self.names.__getitem__, listed),
                map(self.samples.__getitem__, listed),
            )
        )

    def take(self, chosen: Mask) -> Self:
        rows, listed = np.flatnonzero(chosen), chosen.tolist()
        names, samples = list(compress(self.names, listed)), list(compress(self.samples, listed))
        return type(self)(
            self.facts.take(rows),
            self.quic[rows],
            names,
            self.evidence.take(rows),
            self.tallies[rows],
            samples,
        )
