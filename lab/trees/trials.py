"""Tries the shipped `trees` on sources, and on tunnel tools, that training did not see."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_models.columns import STAGES
from dohwatch_models.training.columns.headers import shifted
from dohwatch_models.training.columns.train import threshold_for
from lab.trees.boosted import fit
from lab.trees.corpus import (
    BENIGN,
    CAPTURES,
    CIRA,
    MIXED,
    OTHER,
    SIMULATED,
    Corpus,
    Mask,
)

SOURCE_FOLDS = 3
TESTED_CHANGES = (0, -2, 2)
FALSE_ALARM_RATE = 0.01
FEW_PACKETS = 50  # a handshake, a goodbye and a handful of queries
# To leave a tool out is to leave out every row that it may have made.
_KIN = {
    "dns2tcp": ("dns2tcp", MIXED),
    "dummy": ("dummy",),
    "iodine": ("iodine", MIXED),
    MIXED: (MIXED, "dns2tcp", "iodine"),
}


class Fold(NamedTuple):
    training: Mask
    tested: Mask


def _dealt(corpus: Corpus, count: int) -> NDArray[np.int64]:
    """A fold for each row's source. Simulated rows are in none: they always train and are never tested."""
    return np.where(corpus.origin == SIMULATED, -1, np.unique(corpus.source, return_inverse=True)[1] % count)


def by_source(corpus: Corpus) -> Iterator[Fold]:
    dealt = _dealt(corpus, SOURCE_FOLDS)
    return (Fold(dealt != fold, dealt == fold) for fold in range(SOURCE_FOLDS))


def by_tool(corpus: Corpus) -> Iterator[Fold]:
    """Each fold tests all of one tool's tunnels, and a share of the sources of the other rows."""
    dealt = np.where(corpus.tool == "", _dealt(corpus, len(_KIN)), -1)
    for fold, (tool, kin) in enumerate(_KIN.items()):
        yield Fold((dealt != fold) & ~np.isin(corpus.tool, kin), (dealt == fold) | (corpus.tool == tool))


@dataclass(frozen=True)
class Trial:
    rows: Corpus
    logits: dict[str, NDArray[np.float32]]  # by stage, with a row for each of `TESTED_CHANGES`

    @classmethod
    def run(cls, corpus: Corpus, folds: Iterable[Fold]) -> Self:
        parts, logits = [], {name: list[NDArray[np.float32]]() for name in STAGES}
        for fold in folds:
            parts.append(tested := corpus.take(fold.tested & corpus.whole))
            changed = np.concatenate([shifted(tested.values, change) for change in TESTED_CHANGES])
            for name, stage in fit(corpus.take(fold.training)).items():
                logits[name].append(stage.logits(changed).reshape(len(TESTED_CHANGES), -1))
        return cls(Corpus.of(parts), {name: np.hstack(found) for name, found in logits.items()})

    @property
    def thresholds(self) -> dict[str, float]:
        # The lab's `other` is made to resemble DNS, so its rate of false alarms says little of a network's.
        negatives = {
            "dns": (self.rows.label == OTHER) & (self.rows.origin == CAPTURES),
            "tunnel": (self.rows.label == BENIGN) & self.rows.measured,
        }
        return {
            name: max(threshold_for(self.logits[name][0, negatives[name]], FALSE_ALARM_RATE), 0)
            for name in STAGES
        }

    def report(self) -> dict[str, dict[str, Any]]:
        """The shares of each group of rows that are flagged."""
        dns, if_dns = (self.logits[name] >= threshold for name, threshold in self.thresholds.items())
        # What a threshold would give that need not keep the lab's look-ups quiet.
        real = (self.rows.label == BENIGN) & np.isin(self.rows.origin, (CAPTURES, CIRA))
        tunnel = self.logits["tunnel"][0]
        eager = dns[0] & (tunnel >= threshold_for(tunnel[real], FALSE_ALARM_RATE))
        return {
            group: {
                "rows": int(rows.sum()),
                "dns": round(dns[0, rows].mean().item(), 4),
                "tunnel_if_dns": round(if_dns[0, rows].mean().item(), 4),
                "tunnel_by_header_change": (dns & if_dns)[:, rows].mean(1).round(4).tolist(),
                "tunnel_at_real_rows_bar": round(eager[rows].mean().item(), 4),
            }
            for group, rows in self._groups()
        }

    def _groups(self) -> Iterator[tuple[str, Mask]]:
        rows, column = self.rows, dict(zip(STATISTICS, self.rows.values.T, strict=True))
        packets = np.rint(
            (column["FlowBytesSent"] + column["FlowBytesReceived"]) / column["PacketLengthMean"]
        )
        names = np.array(
            [" ".join(words).strip() for words in zip(rows.label, rows.origin, rows.tool, strict=True)]
        )
        for name in np.unique(names).tolist():
            yield name, names == name
            if CIRA in name and (longer := (names == name) & (packets > FEW_PACKETS)).any():
                yield f"{name}, over {FEW_PACKETS} packets", longer
        yield f"{BENIGN}, all measured", (rows.label == BENIGN) & rows.measured
