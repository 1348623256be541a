"""The one rule from evidence to verdict, for captures and for flows alike."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from dohwatch.detect.names import NameEvidence
from dohwatch.detect.result import Basis, Protocol, Verdict
from dohwatch_flows.slices import Flag
from dohwatch_models.assessment import (
    CLEARS,
    JUDGED,
    LEAN,
    LEANS,
    OVER_HTTP,
    PAGE_LOAD,
    REACHES,
    SCORED,
    TUNNELS,
    assess,
    tunnel_margin,
)
from dohwatch_models.card import ModelCard
from dohwatch_models.evidence import Evidence, Scores, logit
from dohwatch_models.features import MIN_JUDGED

_HIDDEN = {
    Flag.ONE_WAY.value: "only one direction was captured",
    Flag.SNAPPED.value: "the capture's snap length hid records",
}
HIDING_FLAGS = sum(_HIDDEN)


class Pooled(NamedTuple):
    """What other connections add: each is a reason in words, or empty."""

    resolver: str = ""
    tunnel: str = ""


ALONE = Pooled()


# The fields of a `Result` between `id` and `model`: verdict, protocol, p_dns, p_tunnel, basis and reason.
Decision = tuple[Verdict, Protocol | None, float | None, float | None, Basis, str]


class Rule:
    def __init__(self, model: ModelCard) -> None:
        self.model = model
        self.dns = logit(model.thresholds.dns)
        self._tunnel = logit(model.thresholds.tunnel)
        self.leaning = self.dns - LEAN
        self._conclude = lru_cache(maxsize=1 << 12)(self._conclusion)

    def decide(
        self,
        evidence: Evidence,
        quic: Iterable[bool],
        capture_flags: Iterable[int],
        names: Iterable[NameEvidence],
        pooled: Iterable[Pooled],
    ) -> Iterator[Decision]:
        assessed = assess(evidence, self.dns, self._tunnel, self.model.prior_shift)
        knows_dns, knows_tunnels, conclude = self.model.knows_dns, self.model.knows_tunnels, self._conclude
        for flags, p_dns, p_if_dns, p_both, context in zip(
            *assessed, zip(quic, capture_flags, names, pooled, strict=False), strict=False
        ):
            verdict, protocol, basis, reason = conclude(flags, context)
            if not flags & SCORED:
                yield verdict, protocol, None, None, basis, reason
                continue
            # The model's tunnel score supposes DNS; where that is in doubt, so is the tunnel.
            p_tunnel = (p_if_dns if protocol else p_both) if knows_tunnels else None
            yield verdict, protocol, p_dns if knows_dns else None, p_tunnel, basis, reason

    def looks_like_tunnel(self, scores: Scores, lean: float = 0.0) -> bool:
        return tunnel_margin(scores.records, scores.dns, scores.tunnel, self._tunnel) + lean >= 0

    def _conclusion(
        self, flags: int, context: tuple[bool, int, NameEvidence, Pooled]
    ) -> tuple[Verdict, Protocol | None, Basis, str]:
        quic, capture_flags, names, pooled = context
        verdict, basis, reason = _is_dns(flags, names, pooled)
        if verdict != "dns":
            if capture_flags & HIDING_FLAGS:  # what the capture does not show whole is never cleared
                verdict = "undecided"
                reason = next(why for flag, why in _HIDDEN.items() if capture_flags & flag)
            elif self.model.unscored and not flags & SCORED:
                reason = self.model.unscored
            return verdict, None, basis, reason
        if flags & TUNNELS:
            verdict, basis, reason = "tunnel", "model", f"its queries look like a tunnel's; {reason}"
        elif pooled.tunnel:
            verdict, basis, reason = "tunnel", "model", f"{pooled.tunnel}; {reason}"
        if flags & SCORED and not self.model.knows_dns:
            kind = "benign" if verdict == "dns" else "malicious"
            reason = f"this model takes every row for DoH; it looks {kind}"
        direct: Protocol = "doq" if quic else "dot"
        return verdict, names.protocol or ("doh" if flags & OVER_HTTP else direct), basis, reason


def _is_dns(flags: int, names: NameEvidence, pooled: Pooled) -> tuple[Verdict, Basis, str]:
    if names.decides == "name" and flags & PAGE_LOAD:
        return "other", "model", f"{names.reason}, but this is a page load or a download"
    if names.decides:
        return "dns", names.decides, names.reason
    if flags & CLEARS:
        return "dns", "model", "its sizes and timing are those of DNS"
    if pooled.resolver:
        return "dns", "model", pooled.resolver
    if names.suggests and flags & LEANS:
        return "dns", names.suggests, f"{names.reason}, and its records fit DNS"
    judged = flags & JUDGED
    if names.relay:
        return "other" if judged else "undecided", "name", f"{names.relay}, which hides any DNS inside it"
    if not judged:
        return "undecided", "model", f"fewer than {MIN_JUDGED} records, too few to judge"
    if flags & REACHES:
        return "other", "model", "its few exchanges fit a small API call as well as DNS"
    return "other", "model", "its sizes and timing are not those of DNS"
