"""The verdicts that labelled flows get alone, pooled and with their names, beside their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dohwatch.detect.detector import Detector
from dohwatch.detect.scored import ScoredConnections
from dohwatch_flows.addresses import as_addresses
from dohwatch_flows.slices import FACTS, Names
from dohwatch_models.card import ModelCard
from dohwatch_models.evidence import SURE, Evidence
from dohwatch_models.examples import Examples, Mask, Texts
from dohwatch_models.features import Ints
from dohwatch_models.manifest import Thresholds


@dataclass(frozen=True)
class Outcomes:
    label: Texts  # also "doh", for a row that is DNS but does not say of which kind
    source: Texts
    tool: Texts
    from_lab: Mask
    host: Ints
    session: Ints
    long: Mask  # enough for a verdict of its own
    dns: NDArray[np.float64]  # logits
    tunnel: NDArray[np.float64]
    alone: Texts  # the verdict of `classify`
    pooled: Texts  # the verdict of `scan --no-names`
    named: Texts  # the verdict of `scan`; empty for a flow that shows nothing of its server

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, chosen: Mask) -> Self:
        return type(self)(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def judged(examples: Examples, evidence: Evidence, thresholds: Thresholds) -> Outcomes:
    connections = _as_connections(examples, evidence)
    card = ModelCard("", thresholds)

    def verdicts(*, names: bool, pooled: bool) -> Texts:
        detector = Detector(card, names=names)
        if pooled:
            detector.observe(connections)
        return np.array([decision[0] for _, decision in detector.decide(connections)], object)

    shows_server = np.array([server is not None for server in examples.server], np.bool_)
    return Outcomes(
        examples.label,
        examples.source,
        examples.tool,
        examples.from_lab,
        examples.host,
        examples.session,
        examples.judged,
        np.where(evidence["records"] > 0, evidence["dns"], -SURE),
        evidence["tunnel"],
        verdicts(names=False, pooled=False),
        verdicts(names=False, pooled=True),
        np.where(shows_server, verdicts(names=True, pooled=True), ""),
    )


def _as_connections(examples: Examples, evidence: Evidence) -> ScoredConnections:
    facts = np.zeros(len(examples), FACTS)
    for field, numbers in (("client_ip", examples.host), ("server_ip", examples.session)):
        facts[field] = as_addresses(np.column_stack([np.ones_like(numbers), numbers]))
    facts["server_port"] = [(server and server.port) or 0 for server in examples.server]
    names = [Names(server.sni, tuple(server.alpn)) if server else Names() for server in examples.server]
    return ScoredConnections(facts, examples.flows.quic, names, evidence, [None] * len(examples))


def shares_called(examples: Examples, evidence: Evidence, thresholds: Thresholds) -> dict[str, float]:
    """Of the flows long enough to judge, the share of each label that gets each verdict, flow by flow."""
    verdicts = judged(examples, evidence, thresholds).alone
    tunnel = verdicts == "tunnel"
    dns = tunnel | (verdicts == "dns")
    cases = {
        "dns called dns": (examples.is_dns, dns),
        "other called dns": (~examples.is_dns, dns),
        "tunnel called tunnel": (examples.is_tunnel, tunnel),
        "dns called tunnel": (examples.label == "dns", tunnel),
    }
    return {
        f"{case}{origin}": round(float(called[rows].mean()), 4)
        for origin, part in (("", ~examples.from_lab), (" (lab)", examples.from_lab))
        for case, (truth, called) in cases.items()
        if (rows := part & truth & examples.judged).any()
    }
