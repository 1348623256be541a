"""The one rule from evidence to verdict, for captures and for flows alike."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dohwatch.detect.names import NameEvidence
from dohwatch.detect.result import Basis, Protocol, Verdict
from dohwatch_flows.slices import Flag
from dohwatch_models.assessment import (
    CANDIDATE,
    JUDGED,
    OVER_HTTP,
    PAGE_LOAD,
    SCORED,
    TUNNELS,
    UNUSUAL,
    assess,
)
from dohwatch_models.card import ModelCard
from dohwatch_models.evidence import Evidence, logit
from dohwatch_models.exchanges import describe_tunnel, measure_tunnel
from dohwatch_models.features import MIN_JUDGED, Floats
from dohwatch_models.pair_model import pair_scores

_HIDDEN = {
    Flag.ONE_WAY.value: "only one direction was captured",
    Flag.SNAPPED.value: "the capture's snap length hid records",
}
HIDING_FLAGS = sum(_HIDDEN)

# Scores are logits beyond the pair model's threshold, and these are the steps in them that matter.
HINTED = -5.0  # enough at a resolver's address, or with a DNS ALPN
SUSPECTED = -2.5  # worth a probe
NAMED_LIKE = -1.5  # enough under a name like a resolver's. About 1% of real web flows reach it
SURE = 3.0  # enough for a connection to stand alone, whatever else its client does with the server
_STEPS = np.array([HINTED, SUSPECTED, NAMED_LIKE, 0.0])
_UNLIKE, _HINTED, _SUSPECTED, _NAMED_LIKE, _RESOLVES, _RESOLVES_FOR_OTHERS = range(6)

SUSPICION = "its exchanges fit an API as well as DNS, and nothing else speaks; `dohwatch probe` can settle it"
BY_SHAPE = "its sizes and timing are those of DNS"
BY_ALL_CLIENTS = "the traffic of all this server's clients is that of DNS"

# The fields of a `Result` between `id` and `model`: verdict, protocol, p_dns, p_tunnel, basis and reason.
Decision = tuple[Verdict, Protocol | None, float | None, float | None, Basis, str]


class Pooled(NamedTuple):
    """What other connections add to those of a batch."""

    scores: NDArray[np.float64]  # NaN for a connection that is in no pool
    borrowed: NDArray[np.bool_]  # the score passes only with the help of the server's other clients
    tunnel: Callable[[int], list[str]]  # for a row, the evidence of its pair's tunnel, if it took part in one


class Rule:
    def __init__(self, model: ModelCard) -> None:
        self.model = model
        self.dns = logit(model.thresholds.dns)
        self._tunnel = logit(model.thresholds.tunnel)
        self._weights = model.pair_model.vector
        self._conclude = lru_cache(maxsize=1 << 12)(self._conclusion)

    def scores(self, tallies: Floats) -> NDArray[np.float64]:
        return pair_scores(tallies, self.dns, self._weights)

    def decide(
        self,
        evidence: Evidence,
        tallies: Floats,
        quic: Iterable[bool],
        capture_flags: Iterable[int],
        names: Iterable[NameEvidence],
        pooled: Pooled | None = None,
    ) -> Iterator[Decision]:
        """Without `pooled`, each connection is all that its client and server have said to each other."""
        scores = self.scores(tallies)
        steps = _STEPS.searchsorted(scores, "right")
        if pooled:
            together = _STEPS.searchsorted(pooled.scores, "right")
            together[pooled.borrowed] = _RESOLVES_FOR_OTHERS
            steps = np.where(np.isnan(pooled.scores) | (scores >= SURE), steps, together)
        assessed = assess(evidence, tallies, self._tunnel, self.model.prior_shift)
        knows_dns, knows_tunnels, conclude = self.model.knows_dns, self.model.knows_tunnels, self._conclude
        for row, flags, p_dns, p_if_dns, p_both, context in zip(
            count(), *assessed, zip(steps.tolist(), quic, capture_flags, names, strict=False), strict=False
        ):
            verdict, protocol, basis, reason = conclude(flags, context)
            if not flags & SCORED:
                yield verdict, protocol, None, None, basis, reason
                continue
            if protocol and (tunnel := self.tunnel_evidence(row, flags, tallies, pooled)):
                verdict, basis, reason = "tunnel", "model", tunnel[0]
            # The model's tunnel score supposes DNS; where that is in doubt, so is the tunnel.
            p_tunnel = (p_if_dns if protocol else p_both) if knows_tunnels else None
            yield verdict, protocol, p_dns if knows_dns else None, p_tunnel, basis, reason

    def tunnel_evidence(self, row: int, flags: int, tallies: Floats, pooled: Pooled | None) -> list[str]:
        """For a connection that is DNS. Empty unless it is a tunnel."""
        if not self.model.reads_records:
            return ["its statistics are those of a tunnel"] if flags & TUNNELS else []
        if pooled and (together := pooled.tunnel(row)):
            return together
        return describe_tunnel(measure_tunnel(tallies[row])) if flags & UNUSUAL else []

    def _conclusion(
        self, flags: int, context: tuple[int, bool, int, NameEvidence]
    ) -> tuple[Verdict, Protocol | None, Basis, str]:
        step, quic, capture_flags, names = context
        verdict, basis, reason = _is_dns(flags, step if flags & CANDIDATE else _UNLIKE, names)
        if verdict != "dns":
            if capture_flags & HIDING_FLAGS:  # what the capture does not show whole is never cleared
                verdict = "undecided"
                reason = next(why for flag, why in _HIDDEN.items() if capture_flags & flag)
            elif self.model.unscored and not flags & SCORED:
                reason = self.model.unscored
            elif reason is SUSPICION and not self.model.reads_records and flags & JUDGED:
                verdict, reason = "other", "its statistics are not those of DNS"
            return verdict, None, basis, reason
        if flags & SCORED and not self.model.knows_dns:
            reason = "this model takes every row for DoH; it looks benign"
        direct: Protocol = "doq" if quic else "dot"
        return verdict, names.protocol or ("doh" if flags & OVER_HTTP else direct), basis, reason


def _is_dns(flags: int, step: int, names: NameEvidence) -> tuple[Verdict, Basis, str]:
    if names.decides == "name" and flags & PAGE_LOAD:
        return "other", "model", f"{names.reason}, but this is a page load or a download"
    if names.decides:
        return "dns", names.decides, names.reason
    if step >= _RESOLVES:
        return "dns", "model", BY_SHAPE if step == _RESOLVES else BY_ALL_CLIENTS
    if names.suggests and step >= (_NAMED_LIKE if names.suggests == "name" else _HINTED):
        return "dns", names.suggests, f"{names.reason}, and its records fit DNS"
    judged = flags & JUDGED
    if names.relay:
        return "other" if judged else "undecided", "name", f"{names.relay}, which hides any DNS inside it"
    if step >= _SUSPECTED:
        return "undecided", "model", SUSPICION
    if not judged:
        return "undecided", "model", f"fewer than {MIN_JUDGED} records, too few to judge"
    return "other", "model", "its sizes and timing are not those of DNS"
