"""The one rule from evidence to verdict, for captures and for flows alike."""

from math import exp
from typing import NamedTuple

from dohwatch.findings.names import Clue
from dohwatch.findings.result import Basis, Protocol, Verdict
from dohwatch_models.evidence import Scores, doubt, logit
from dohwatch_models.features import MIN_JUDGED
from dohwatch_models.manifest import Thresholds

# Logits by which outside evidence lowers the model's bar.
LEAN = 4.0


class Pooled(NamedTuple):
    """What other connections add: each is a reason in words, or empty."""

    resolver: str = ""
    not_resolver: str = ""
    tunnel: str = ""


ALONE = Pooled()


class Decision(NamedTuple):
    """The fields of a `Result` between `id` and `model`."""

    verdict: Verdict
    protocol: Protocol | None
    p_dns: float | None
    p_tunnel: float | None
    basis: Basis
    reason: str


class Rule:
    def __init__(self, thresholds: Thresholds) -> None:
        self.dns = logit(thresholds.dns)
        self.tunnel = logit(thresholds.tunnel)
        self.leaning = self.dns - LEAN

    def decide(self, scores: Scores, quic: bool, clue: Clue, pooled: Pooled = ALONE) -> Decision:
        verdict, basis, reason = self._is_dns(scores, clue, pooled)
        p_dns = p_tunnel = None
        if scores.records:
            p_dns, p_tunnel = _probability(scores.dns), _probability(scores.tunnel)
            # The model's tunnel score supposes DNS; where that is in doubt, so is the tunnel.
            p_tunnel = round(p_tunnel if verdict == "dns" else p_tunnel * p_dns, 6)
            p_dns = round(p_dns, 6)
        if verdict != "dns":
            return Decision(verdict, None, p_dns, p_tunnel, basis, reason)

        if scores.records >= MIN_JUDGED and scores.tunnel >= self.tunnel:
            verdict, basis, reason = "tunnel", "model", f"its queries look like a tunnel's; {reason}"
        elif pooled.tunnel:
            verdict, basis, reason = "tunnel", "model", f"{pooled.tunnel}; {reason}"
        direct: Protocol = "doq" if quic else "dot"
        protocol = clue.protocol or ("doh" if scores.http >= 0 else direct)
        return Decision(verdict, protocol, p_dns, p_tunnel, basis, reason)

    def _is_dns(self, scores: Scores, clue: Clue, pooled: Pooled) -> tuple[Verdict, Basis, str]:
        if clue.decides:
            return "dns", clue.decides, clue.reason
        judged = scores.records >= MIN_JUDGED
        if judged and scores.dns >= self.dns + doubt(scores.records) and not pooled.not_resolver:
            return "dns", "model", "its sizes and timing are those of DNS"
        if scores.records and pooled.resolver:
            return "dns", "model", pooled.resolver
        leans = scores.records and scores.dns >= self.leaning
        if leans and clue.suggests:
            return "dns", clue.suggests, f"{clue.reason}, and its records fit DNS"
        if clue.relay:
            return "other" if judged else "undecided", "name", f"{clue.relay}, which hides any DNS inside it"
        if not judged:
            return "undecided", "model", f"fewer than {MIN_JUDGED} records, too few to judge"
        if leans and pooled.not_resolver:
            return "other", "model", pooled.not_resolver
        if scores.dns >= self.dns:
            return "other", "model", "its few exchanges fit a small API call as well as DNS"
        return "other", "model", "its sizes and timing are not those of DNS"


def _probability(score: float) -> float:
    return 1 / (1 + exp(-score))
