"""Labelled flows, for training and evaluation."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.flow import Flow, Name
from dohwatch_models.features import MIN_JUDGED, MIN_SCORED, Ints

Label = Literal["other", "dns", "tunnel"]
LABELS: tuple[Label, ...] = ("other", "dns", "tunnel")
LAB_PREFIX = "lab/"  # of the sources that were recorded in a lab rather than on a real network

Texts = NDArray[np.object_]
Mask = NDArray[np.bool_]


class Example(Flow, kw_only=True, gc=False):
    label: Label
    protocol: Literal["doh", "dot", "doq"] | None = None
    tool: Name | None = None  # that made the tunnel
    source: Name | None = None  # the network or data set; what is held out is always a whole one
    capture: Name | int | None = None
    host: Name | int | None = None  # equal for connections from one client; by default, the capture
    server: Name | int | None = None  # equal for connections to one server
    server_stack: Name | None = None
    # As `dohwatch flows` writes them. They only stand in for `host` and `server`.
    client_ip: Name | None = None
    server_ip: Name | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.host is None:
            self.host = self.client_ip
        if self.server is None and self.server_ip:
            self.server = f"{self.server_ip} {self.server_port} {self.sni}"


@dataclass(frozen=True)
class Examples:
    """Row `i` of each column describes flow `i`. Text that was not given is empty."""

    flows: FlowBatch
    label: Texts
    protocol: Texts
    tool: Texts
    source: Texts
    server_stack: Texts
    host: Ints
    session: Ints  # equal for the connections to one server in one capture, which are much alike
    shows_server: Mask  # by a name, an address or a port, none of which a model reads

    @classmethod
    def of(cls, rows: Sequence[Example]) -> Self:
        def texts(field: str) -> Texts:
            return np.array([getattr(row, field) or "" for row in rows], object)

        return cls(
            FlowBatch.of(rows),
            texts("label"),
            texts("protocol"),
            texts("tool"),
            texts("source"),
            texts("server_stack"),
            numbered((row.source, row.capture, row.host) for row in rows),
            numbered(
                at if row.server is None else (row.source, row.capture, row.server)
                for at, row in enumerate(rows)
            ),
            np.array(
                [bool(row.sni or row.alpn or row.server_port or row.server_ip) for row in rows], np.bool_
            ),
        )

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, chosen: Mask) -> Self:
        columns: list[Any] = [getattr(self, field.name)[chosen] for field in fields(self)[1:]]
        return type(self)(self.flows.take(np.flatnonzero(chosen)), *columns)

    def __add__(self, more: Self) -> Self:
        ours, theirs = self.flows, more.flows
        flows = FlowBatch(
            np.concatenate([ours.sizes, theirs.sizes]),
            np.concatenate([ours.times_ms, theirs.times_ms]),
            np.concatenate([ours.offsets, theirs.offsets[1:] + ours.offsets[-1]]),
            np.concatenate([ours.quic, theirs.quic]),
        )
        apart = replace(more, host=more.host + len(self), session=more.session + len(self))
        names = [field.name for field in fields(self)[1:]]
        return type(self)(
            flows, *(np.concatenate([getattr(self, name), getattr(apart, name)]) for name in names)
        )

    @property
    def is_dns(self) -> Mask:
        return np.asarray(self.label != "other")

    @property
    def is_tunnel(self) -> Mask:
        return np.asarray(self.label == "tunnel")

    @cached_property
    def from_lab(self) -> Mask:
        return np.array([source.startswith(LAB_PREFIX) for source in self.source], np.bool_)

    @property
    def scored(self) -> Mask:
        return self.flows.lengths >= MIN_SCORED

    @cached_property
    def judged(self) -> Mask:
        return self.flows.lengths >= MIN_JUDGED


def numbered(keys: Iterable[Hashable]) -> Ints:
    """0, 1, 2... for each distinct key, in order of appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def folds(examples: Examples, groups: Ints, count: int, seed: int = 0) -> Ints:
    """Deal whole groups into `count` folds, so that each gets a like share of each label, lab and real."""
    kinds = numbered(zip(examples.label, examples.from_lab, strict=True))
    held = np.zeros((groups.max() + 1, kinds.max() + 1))
    np.add.at(held, (groups, kinds), examples.judged + 0.01)
    held /= held.sum(0)
    dealt, fold_of = np.zeros((count, held.shape[1])), np.zeros(len(held), np.int64)
    size = held.sum(1) * np.random.default_rng(seed).uniform(0.5, 1, len(held))
    for group in np.argsort(-size):
        fold_of[group] = np.argmin(dealt @ held[group] + 1e-9 * dealt.sum(1))
        dealt[fold_of[group]] += held[group]
    return fold_of[groups]
