"""The verdicts that labelled connections get alone, pooled and with their names, beside their labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dohwatch.detect.detector import Detector
from dohwatch.detect.lists import Lists
from dohwatch.detect.pooling import MAX_TALLIES
from dohwatch.evaluate.scored import ScoredCapture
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
    host: Texts  # equal for one client in one capture
    server: Texts
    session: Ints
    long: Mask  # enough for a verdict of its own
    asks: Mask  # whether the client ever sent a request
    shows_server: Mask  # by a name, an address or a port
    dns: NDArray[np.float64]  # logits
    tunnel: NDArray[np.float64]
    alone: Texts  # the verdict of `classify`, without names
    pooled: Texts  # the verdict of `scan --no-names`
    named: Texts  # the verdict of `scan`

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, chosen: Mask) -> Self:
        return type(self)(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def judged(captures: Iterable[ScoredCapture], card: ModelCard) -> Outcomes:
    """Each capture has a detector of its own, which also sees the connections that have no label."""
    lists = Lists()
    return Outcomes.joined([_of_capture(capture, card, lists) for capture in captures])


def _of_capture(capture: ScoredCapture, card: ModelCard, lists: Lists) -> Outcomes:
    counted, examples = capture.connections.take(capture.labelled), capture.examples
    rows, evidence = capture.example[capture.labelled], counted.evidence

    def verdicts(*, names: bool, pooled: bool) -> Texts:
        detector = Detector(card, lists, names=names, pool_size=min(len(capture.connections), MAX_TALLIES))
        if pooled:
            detector.observe(capture.connections)
        return np.array([decision[0] for _, decision in detector.decide(counted)], object)

    # As a finding's are told apart.
    hosts = [f"{capture.name} {each.segment} {each.client_ip.hex()}" for each in counted]
    servers = [f"{each.server_ip.hex()} {each.server_port} {each.names.target}" for each in counted]
    return Outcomes(
        examples.label[rows],
        examples.source[rows],
        examples.tool[rows],
        examples.from_lab[rows],
        np.array(hosts, object),
        np.array(servers, object),
        examples.session[rows],
        examples.judged[rows],
        capture.asks[capture.labelled],
        examples.shows_server[rows],
        np.where(evidence["records"] > 0, evidence["dns"], -SURE),
        evidence["tunnel"],
        verdicts(names=False, pooled=False),
        verdicts(names=False, pooled=True),
        verdicts(names=True, pooled=True),
    )


def shares_called(examples: Examples, evidence: Evidence, thresholds: Thresholds) -> dict[str, float]:
    """Of the flows long enough to judge, the share of each label that gets each verdict, flow by flow."""
    results = Detector(ModelCard("", thresholds)).decide_unnamed(
        range(len(examples)), evidence, examples.flows
    )
    verdicts = np.array([result.verdict for result in results], object)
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
