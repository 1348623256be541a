"""Connections with real exchanges and chosen scores, for the detector to decide."""

import numpy as np

from dohwatch.detect.detector import Detector
from dohwatch.detect.scored import ScoredConnections
from dohwatch_flows.addresses import packed
from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.flow import Flow
from dohwatch_flows.slices import FACTS, Names, Slices
from dohwatch_models.card import ModelCard
from dohwatch_models.evidence import EVIDENCE
from dohwatch_models.manifest import Thresholds
from tests.models.exchanges import traffic

# At these thresholds a logit is also its margin.
CARD = ModelCard("", Thresholds(dns=0.5, tunnel=0.5))
CLEAR, FITS, UNLIKE, WEB = 5.0, 1.5, -8.0, -12.0
PAGE = Flow(sizes=[400, *[-16_000] * 19])


def connections(
    lookups,
    dns=CLEAR,
    tunnel=traffic.ORDINARY,
    *,
    each=None,
    framing="h2-apart",
    sni=None,
    client="10.0.0.1",
    server="192.0.2.1",
    **facts,
):
    """They take `each` of the look-ups in turn. A list of flows may stand in for those."""
    each = each or max(len(lookups), 1)
    flows = lookups
    if not lookups or not isinstance(lookups[0], Flow):
        parts = [lookups[first : first + each] for first in range(0, max(len(lookups), 1), each)]
        flows = [traffic.connection(framing, part) for part in parts]
    batch, rows, evidence = FlowBatch.of(flows), np.zeros(len(flows), FACTS), np.zeros(len(flows), EVIDENCE)
    rows["connection"], rows["ts"] = np.arange(len(flows)), 1000 + 3 * each * np.arange(len(flows))
    rows["last_ts"], rows["last"], rows["server_port"] = rows["ts"] + 3 * each, True, 443
    rows["client_ip"], rows["server_ip"] = packed(client), packed(server)
    for field, value in facts.items():
        rows[field] = value
    evidence["records"], evidence["dns"], evidence["tunnel"] = batch.lengths, dns, tunnel
    evidence["http"] = 1 if framing[0] == "h" else -1
    evidence["answered"] = [-sum(size for size in flow.sizes[:20] if size < 0) for flow in flows]
    return ScoredConnections.of(Slices(batch, rows, [Names(sni)] * len(flows)), evidence, CARD)


def pooled(*groups, card=CARD, **options):
    detector = Detector(card, **options)
    for group in groups:
        detector.observe(group)
    return detector


def rows_of(detector, group):
    return [detector.row(*decided) for decided in detector.decide(group)]


def decided(group, **options):
    """The row of its first connection."""
    return rows_of(pooled(group, **options), group)[0]


def verdicts(*groups, **options):
    """Those of each group, when all are seen together."""
    detector = pooled(*groups, **options)
    return ["/".join(sorted({row.verdict for row in rows_of(detector, group)})) for group in groups]
