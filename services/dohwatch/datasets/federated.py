"""Labelled flows or DoHLyzer rows for a federation, whose privacy guarantee is for whole connections."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import pairwise

import msgspec
import numpy as np
from numpy.typing import NDArray

from dohwatch.datasets.captures import is_capture
from dohwatch.datasets.flows import LabelledFlow
from dohwatch.datasets.reading import read_texts
from dohwatch.datasets.sheets import ADDRESSES, PORTS
from dohwatch_common.errors import InputError
from dohwatch_common.streams import Named, name_of
from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_flows.dohlyzer.csv_reader import UNKNOWN
from dohwatch_models.federated.records import Labelled
from dohwatch_models.sheet import Sheet


def read_data(sources: Sequence[Named]) -> Labelled:
    if captures := [source for source in sources if is_capture(source)]:
        raise InputError(f"{captures[0]} is a capture or a folder; give labelled flows, or DoHLyzer's CSV")
    files, sheets = read_texts(sources)
    labelled = _of_sheets(sheets) if sheets else _of_flows([flow for _, flows in files for flow in flows])
    if not len(labelled):
        raise InputError(f"{', '.join(map(name_of, sources))}: no labelled flow")
    return labelled


def fingerprints(data: Labelled) -> NDArray[np.uint64]:
    """For each row, hashes of its connection and of its values. Either one recognises it in another file."""
    if isinstance(flows := data.data, FlowBatch):
        spans = (slice(*ends) for ends in pairwise(flows.offsets.tolist()))
        values = (flows.sizes[span].tobytes() + flows.times_ms[span].tobytes() for span in spans)
    else:
        values = (row.tobytes() for row in flows)
    return np.column_stack([data.connection, _hashes(values)])


def _of_flows(flows: Sequence[LabelledFlow]) -> Labelled:
    answers = [
        (0, UNKNOWN, UNKNOWN)
        if flow.label == "other"
        else (1, flow.label == "tunnel", flow.protocol == "doh" if flow.protocol else UNKNOWN)
        for flow in flows
    ]
    named = list(map(_connection_key, flows))
    keys = _hashes(key or (flow.sizes, flow.times_ms) for key, flow in zip(named, flows, strict=True))
    return Labelled(FlowBatch.of(flows), np.array(answers, np.int8), keys, unnamed=named.count(None))


def _connection_key(flow: LabelledFlow) -> object:
    """Equal for flows that may be slices of one connection, even in different files."""
    if flow.connection is not None:
        return flow.source, flow.capture, flow.connection
    if flow.community_id:
        return flow.community_id
    if flow.client_port is not None:
        return flow.client_ip, str(flow.client_port), flow.server_ip, flow.server_port
    if (name := flow.position[0]) is not None:
        return flow.source, flow.capture, name
    return None


def _of_sheets(sheets: Sequence[Sheet]) -> Labelled:
    # By the headers alone. What the rows hold must decide nothing but gradients.
    columns = tuple(name for name in STATISTICS if all(name in sheet.header for sheet in sheets))
    if not columns:
        raise InputError("the files have no DoHLyzer column in common")
    values = np.concatenate([sheet.values[:, list(map(STATISTICS.index, columns))] for sheet in sheets])
    dns, tunnel = (np.concatenate([sheet.labels[stage] for sheet in sheets]) for stage in ("dns", "tunnel"))
    # What is not DoH is no tunnel, so labels that name no tunnels give a model that finds none.
    answers = np.column_stack([dns, np.where(dns == 0, 0, tunnel)]).astype(np.int8)
    ends = (
        zip(*([cell for sheet in sheets for cell in sheet.note(name)] for name in end), strict=True)
        for end in zip(ADDRESSES, PORTS, strict=True)
    )
    # DoHLyzer cuts a long connection into rows, and may swap its ends between them.
    named = [sorted(pair) if any(port for _, port in pair) else None for pair in zip(*ends, strict=True)]
    keys = _hashes(key or row.tobytes() for key, row in zip(named, values, strict=True))
    labelled = Labelled(values, answers, keys, columns, _unit(sheets), named.count(None))
    return labelled.take(np.flatnonzero(dns != UNKNOWN))


def _unit(sheets: Sequence[Sheet]) -> str:
    """What the headers' identifying columns can tell apart."""

    def have(names: Iterable[str]) -> bool:
        return all(name in sheet.notes for sheet in sheets if len(sheet) for name in names)

    if not have(PORTS):
        return "one row"
    return "one connection" if have(ADDRESSES) else "the rows of one pair of ports"


def _hashes(keys: Iterable[object]) -> NDArray[np.uint64]:
    digests = (hashlib.blake2b(msgspec.json.encode(key), digest_size=8).digest() for key in keys)
    return np.frombuffer(b"".join(digests), "<u8").astype(np.uint64)
