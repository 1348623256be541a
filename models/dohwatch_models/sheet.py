"""A file of labelled DoHLyzer rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_models.features import Floats


@dataclass(frozen=True)
class Sheet:
    name: str
    header: list[str]  # those of DoHLyzer's columns that it names
    values: Floats  # all of DoHLyzer's columns; NaN where it has no value
    labels: dict[str, NDArray[np.int8]]  # for "dns" and "tunnel": 1, 0 or UNKNOWN
    notes: dict[str, list[str]]  # such as `source` and `tool`, where it has them

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def columns(self) -> frozenset[str]:
        """Those that hold a value."""
        return frozenset(np.compress(~np.isnan(self.values).all(0), STATISTICS).tolist())

    @property
    def classes(self) -> NDArray[np.str_]:
        """Each row's `other`, `dns` or `tunnel`; `doh` for DNS of unknown kind, and empty for no label."""
        dns, tunnel = self.labels["dns"], self.labels["tunnel"]
        return np.select(
            [dns == 0, tunnel == 0, tunnel == 1, dns == 1], ["other", "dns", "tunnel", "doh"], ""
        )

    def note(self, name: str, default: str = "") -> list[str]:
        return self.notes.get(name, [default] * len(self))
