"""The one rule from evidence to verdict, for captures and for flows alike."""

from math import exp, log
from typing import NamedTuple

from dohwatch.findings.names import Clue
from dohwatch.findings.result import Basis, Protocol, Verdict
from dohwatch_models.evidence import Scores, doubt, logit
from dohwatch_models.features import MIN_JUDGED, STRETCH
from dohwatch_models.manifest import Thresholds

# Logits by which outside evidence lowers the model's bar.
LEAN = 3.5
UNRELATED = -4.0  # below this logit are page loads and downloads, whose tunnel score means nothing
# A longer connection has more stretches in which to look like a tunnel by chance, so its bar rises.
_CHANCE_FROM, _CHANCE_LOGITS = 2 * STRETCH, 0.5


class Pooled(NamedTuple):
    """What other connections add: each is a reason in words, or empty."""

    resolver: str = ""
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
        self._tunnel = logit(thresholds.tunnel)
        self.leaning = self.dns - LEAN

    def decide(self, scores: Scores, quic: bool, clue: Clue, pooled: Pooled = ALONE) -> Decision:
        verdict, basis, reason = self._is_dns(scores, clue, pooled)
        p_dns = p_tunnel = None
        if scores.records:
            p_dns, p_tunnel = _probability(scores.dns), _probability(scores.tunnel)
            # The model's tunnel score supposes DNS; where that is in doubt, so is the tunnel.
            if verdict != "dns" or scores.dns < UNRELATED:
                p_tunnel *= p_dns
            # Six decimals, at a third of the cost of `round`.
            p_dns, p_tunnel = int(p_dns * 1e6 + 0.5) / 1e6, int(p_tunnel * 1e6 + 0.5) / 1e6
        if verdict != "dns":
            return Decision(verdict, None, p_dns, p_tunnel, basis, reason)

        if scores.records >= MIN_JUDGED and self.looks_like_tunnel(scores):
            verdict, basis, reason = "tunnel", "model", f"its queries look like a tunnel's; {reason}"
        elif pooled.tunnel:
            verdict, basis, reason = "tunnel", "model", f"{pooled.tunnel}; {reason}"
        direct: Protocol = "doq" if quic else "dot"
        protocol = clue.protocol or ("doh" if scores.http >= 0 else direct)
        return Decision(verdict, protocol, p_dns, p_tunnel, basis, reason)

    def looks_like_tunnel(self, scores: Scores, lean: float = 0.0) -> bool:
        bar = self._tunnel + _CHANCE_LOGITS * log(max(scores.records / _CHANCE_FROM, 1))
        return scores.tunnel + lean >= bar and scores.dns >= UNRELATED

    def _is_dns(self, scores: Scores, clue: Clue, pooled: Pooled) -> tuple[Verdict, Basis, str]:
        if clue.decides:
            return "dns", clue.decides, clue.reason
        judged = scores.records >= MIN_JUDGED
        margin = scores.dns - doubt(scores.records) - self.dns
        if judged and margin >= 0:
            return "dns", "model", "its sizes and timing are those of DNS"
        if pooled.resolver:
            return "dns", "model", pooled.resolver
        if clue.suggests and scores.records and margin + LEAN >= 0:
            return "dns", clue.suggests, f"{clue.reason}, and its records fit DNS"
        if clue.relay:
            return "other" if judged else "undecided", "name", f"{clue.relay}, which hides any DNS inside it"
        if not judged:
            return "undecided", "model", f"fewer than {MIN_JUDGED} records, too few to judge"
        if scores.dns >= self.dns:
            return "other", "model", "its few exchanges fit a small API call as well as DNS"
        return "other", "model", "its sizes and timing are not those of DNS"


def _probability(score: float) -> float:
    return 1 / (1 + exp(-score))
