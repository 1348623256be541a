"""Reads labelled flows or DoHLyzer rows, and tells which of them are slices of one connection."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from dohwatch_common.errors import InputError
from dohwatch_common.text.jsonl import holds_json, read_jsonl
from dohwatch_common.text.lines import Text, open_text
from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_flows.dohlyzer.csv_reader import UNKNOWN, DohlyzerTable
from dohwatch_flows.flow import SLICE_ID, Name, Port
from dohwatch_models.columns import as_input
from dohwatch_models.examples import Example
from dohwatch_models.federated.records import Labelled
from dohwatch_models.labelled import is_capture

_ENDS = (("SourceIP", "SourcePort"), ("DestinationIP", "DestinationPort"))


class _Slice(Example, kw_only=True, gc=False):
    connection: Name | int | None = None
    client_port: Port | None = None
    slice: int | None = None  # the lab's flows are named CONNECTION/SLICE

    @property
    def key(self) -> object:
        """Equal for the slices of one connection."""
        if self.connection is not None:
            return self.source, self.capture, self.connection
        if self.community_id:
            return self.community_id
        if self.client_port is not None:
            return self.client_ip, self.client_port, self.server_ip, self.server_port
        if named := SLICE_ID.fullmatch(str(self.id)):
            return self.source, self.capture, named[1]
        if self.slice is not None and self.id is not None:
            return self.source, self.capture, str(self.id).removesuffix(f"/{self.slice}")
        return self.sizes, self.times_ms


def read_data(sources: Sequence[str | Path]) -> Labelled:
    if captures := [source for source in sources if is_capture(source)]:
        raise InputError(f"{captures[0]} is a capture or a folder; give labelled flows, or DoHLyzer's CSV")
    with ExitStack() as files:
        texts = [files.enter_context(open_text(source)) for source in sources]
        tables = [text for text in texts if not holds_json(text)]
        if 0 < len(tables) < len(texts):
            raise InputError(f"{tables[0].name} is not JSONL; DoHLyzer CSV cannot be mixed with flows")
        labelled = _rows(tables) if tables else _flows(texts)
    if not len(labelled):
        raise InputError(f"{', '.join(text.name for text in texts)}: no labelled flow")
    return labelled


def _flows(texts: Iterable[Text]) -> Labelled:
    flows: list[_Slice] = []
    for text in texts:
        for batch in read_jsonl(text, _Slice):
            if any(flow.sizes is None for flow in batch):
                raise InputError(f"{text.name}: a flow has no `sizes`; give DoHLyzer's columns as CSV")
            flows += batch
    answers = [
        (0, UNKNOWN, UNKNOWN)
        if flow.label == "other"
        else (1, flow.label == "tunnel", flow.protocol == "doh" if flow.protocol else UNKNOWN)
        for flow in flows
    ]
    return Labelled(FlowBatch.of(flows), np.array(answers, np.int8), _hashes(flow.key for flow in flows))


def _rows(texts: Iterable[Text]) -> Labelled:
    tables = [DohlyzerTable(text, labelled=True, notes=[*_ENDS[0], *_ENDS[1]]) for text in texts]
    # By the headers alone. What the rows hold must decide nothing but gradients.
    columns = tuple(name for name in STATISTICS if all(name in table.columns for table in tables))
    if not columns:
        raise InputError("the files have no DoHLyzer column in common")
    values = [np.empty((0, len(columns)), np.float32)]
    answers = [np.empty((0, 2), np.int8)]
    keys: list[object] = []
    known = {*_ENDS[0], *_ENDS[1]}
    for rows in (rows for table in tables for rows in table.batches(columns)):
        known &= rows.notes.keys()
        values.append(as_input(rows.values))
        # What is not DoH is no tunnel, so labels that name no tunnels give a model that finds none.
        answers.append(np.column_stack([rows.dns, np.where(rows.dns == 0, 0, rows.tunnel)]))
        ends = [zip(*(rows.notes.get(name, [""] * len(rows)) for name in end), strict=True) for end in _ENDS]
        # DoHLyzer cuts a long connection into rows, and may swap its ends between them.
        for row, *pair in zip(values[-1], *ends, strict=True):
            keys.append(sorted(pair) if any(port for _, port in pair) else row.tobytes())
    labelled = Labelled(
        np.concatenate(values), np.concatenate(answers, dtype=np.int8), _hashes(keys), columns, _unit(known)
    )
    return labelled.take(np.flatnonzero(labelled.answers[:, 0] != UNKNOWN))


def _unit(known: set[str]) -> str:
    """What the headers' identifying columns can tell apart."""
    addresses, ports = zip(*_ENDS, strict=True)
    if not known.issuperset(ports):
        return "one row"
    return "one connection" if known.issuperset(addresses) else "the rows of one pair of ports"


def _hashes(keys: Iterable[object]) -> NDArray[np.uint64]:
    digests = (hashlib.blake2b(msgspec.json.encode(key), digest_size=8).digest() for key in keys)
    return np.frombuffer(b"".join(digests), "<u8").astype(np.uint64)
