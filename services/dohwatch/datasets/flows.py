"""Reads labelled flows from JSONL, and puts them back into the form in which a meter gave them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np
from msgspec import defstruct
from numpy.typing import NDArray

from dohwatch.datasets.dataset import LabelledCapture
from dohwatch_common.errors import InputError
from dohwatch_common.text.jsonl import read_jsonl
from dohwatch_common.text.lines import Text
from dohwatch_flows.addresses import packed
from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.flow import SLICE_ID, Name
from dohwatch_flows.slices import FACTS, Flag, Names, Slices
from dohwatch_models.examples import Example, numbered

_MADE_UP = packed("2001:db8::")[:7]  # IPv6's range for documentation, which is on no list
_CLIENT, _SERVER = b"\x01", b"\x02"


class LabelledFlow(Example, kw_only=True, gc=False):
    connection: Name | int | None = None
    slice: int | None = None  # the lab's flows are named CONNECTION/SLICE
    # As `dohwatch flows` writes them. Users' data has such columns too, so other values are ignored.
    client_port: Any = None
    looked_up: Any = None
    ech: Any = None

    @property
    def position(self) -> tuple[str | None, int | None]:
        """The name of its connection and its number in it, as far as its `id` tells them."""
        if named := SLICE_ID.fullmatch(str(self.id)):
            return named[1], int(named[2])
        if self.slice is not None and self.id is not None:
            return str(self.id).removesuffix(f"/{self.slice}"), self.slice
        return None, self.slice


# The meter's numbers, such as `ts` and `vlan`, which a flow may repeat under the same names.
_NUMBERS = [
    name
    for name in FACTS.names or ()
    if FACTS[name].kind in "iuf" and name not in ("connection", "slice", "flags")
]
_WITH_NUMBERS = cast(
    type[LabelledFlow],
    defstruct(
        "LabelledFlow",
        [(name, cast(type, Any), None) for name in _NUMBERS if name not in LabelledFlow.__struct_fields__],
        bases=(LabelledFlow,),
        kw_only=True,
    ),
)


def read_flows(text: Text) -> list[LabelledFlow]:
    flows = [flow for batch in read_jsonl(text, _WITH_NUMBERS) for flow in batch]
    if any(flow.sizes is None for flow in flows):
        raise InputError(f"{text.name}: a flow has no `sizes`; give DoHLyzer's columns as CSV")
    return flows


def captures_of_flows(flows: Iterable[LabelledFlow]) -> Iterator[LabelledCapture]:
    """One for each `source` and `capture`. Every flow is an example, also a connection's later slices."""
    captures: dict[tuple[object, object], list[LabelledFlow]] = defaultdict(list)
    for flow in flows:
        captures[flow.source, flow.capture].append(flow)
    for (source, capture), own in captures.items():
        facts = _facts(own)
        first = np.flatnonzero(facts["slice"] == 0)
        yield LabelledCapture(
            str(source) if capture is None else f"{source}/{capture}",
            [Slices(FlowBatch.of(own), facts, list(map(_names, own)))],
            list(own),
            dict(zip(facts["connection"][first].tolist(), first.tolist(), strict=True)),
        )


def _facts(flows: Sequence[LabelledFlow]) -> NDArray[np.void]:
    facts = np.zeros(len(flows), FACTS)
    for name in _NUMBERS:
        facts[name] = _numbers([getattr(flow, name, None) for flow in flows], FACTS[name])
    connection, number = facts["connection"], facts["slice"]
    connection[:], number[:] = zip(*_positions(flows), strict=True)
    facts["last"][list({each: at for at, each in enumerate(connection.tolist())}.values())] = True
    facts["flags"] = [_flags(flow.flags) for flow in flows]
    lasted_s = [flow.times_ms[-1] / 1000 if flow.times_ms else 0 for flow in flows]
    facts["last_ts"] = np.where(facts["last_ts"], facts["last_ts"], facts["ts"] + lasted_s)
    hosts = [flow.host for flow in flows]
    facts["client_ip"] = _addresses(hosts, hosts, _CLIENT)
    servers = [
        ("of connection", each) if flow.server is None else flow.server
        for flow, each in zip(flows, connection.tolist(), strict=True)
    ]
    facts["server_ip"] = _addresses([flow.server_ip for flow in flows], servers, _SERVER)
    return facts


def _positions(flows: Iterable[LabelledFlow]) -> Iterator[tuple[int, int]]:
    """Each flow's connection and slice number. A flow that names no connection is one of its own."""
    latest: dict[Hashable, tuple[int, int, int]] = {}
    for at, flow in enumerate(flows):
        named, stated = flow.position
        name = flow.connection if flow.connection is not None else named
        key = at if name is None and not flow.community_id else (name, flow.community_id, flow.label)
        connection, number, last_stated = latest.get(key, (at + 1, -1, -1))
        if stated is not None and stated <= last_stated:  # numbering starts again in each run of `flows`
            connection, number = at + 1, -1
        latest[key] = connection, number + 1, -1 if stated is None else stated
        yield connection, number + 1


def _numbers(values: Iterable[object], kind: np.dtype[Any]) -> list[float]:
    """0 for what is missing, or is no number that the field can hold."""
    most = np.iinfo(kind).max if kind.kind in "iu" else float(np.finfo(kind).max)
    least = 0 if kind.kind == "u" else -most
    return [value if isinstance(value, int | float) and least <= value <= most else 0 for value in values]


def _flags(words: object) -> int:
    named = words if isinstance(words, list) else ()
    return sum(flag for flag in Flag if str(flag.name).lower() in named)


def _addresses(given: Sequence[object], keys: Iterable[Hashable], side: bytes) -> NDArray[np.void]:
    """Those `given` that are addresses, and for the rest a made-up one for each key."""
    addresses = [_MADE_UP + side + number.to_bytes(8) for number in numbered(keys).tolist()]
    for at, text in enumerate(given):
        if isinstance(text, str):
            with suppress(OSError, ValueError):
                addresses[at] = packed(text)
    return np.frombuffer(b"".join(addresses), "V16")


def _names(flow: LabelledFlow) -> Names:
    target, looked_up = (name if isinstance(name, str) else None for name in (flow.target, flow.looked_up))
    alpn = (flow.alpn,) if isinstance(flow.alpn, str) else tuple(flow.alpn or ())
    return Names(flow.sni, alpn, target, looked_up, flow.ech is True)
