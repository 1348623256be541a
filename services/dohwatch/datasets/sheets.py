"""Reads labelled DoHLyzer CSV."""

from collections.abc import Iterable

import numpy as np

from dohwatch_common.streams import Named
from dohwatch_common.text.lines import Text, open_texts
from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_flows.dohlyzer.csv_reader import DohlyzerTable
from dohwatch_models.columns import STAGES, as_input
from dohwatch_models.sheet import Sheet

ADDRESSES, PORTS = ("SourceIP", "DestinationIP"), ("SourcePort", "DestinationPort")
_NOTES = ("source", "tool", *ADDRESSES, *PORTS)


def read_sheet(text: Text) -> Sheet:
    table = DohlyzerTable(text, labelled=True, notes=_NOTES)
    values = [np.empty((0, len(STATISTICS)), np.float32)]
    labels = {stage: [np.empty(0, np.int8)] for stage in STAGES}
    notes: dict[str, list[str]] = {}
    for rows in table.batches():
        values.append(as_input(rows.values))
        for stage, parts in labels.items():
            parts.append(getattr(rows, stage))
        for name, cells in rows.notes.items():
            notes.setdefault(name, []).extend(cells)
    by_stage = {stage: np.concatenate(parts) for stage, parts in labels.items()}
    return Sheet(text.name, table.columns, np.concatenate(values), by_stage, notes)


def read_sheets(sources: Iterable[Named]) -> list[Sheet]:
    return list(map(read_sheet, open_texts(sources)))
