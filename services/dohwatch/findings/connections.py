"""Judges the connections of a capture: the model's evidence, names and pooling together."""

from dohwatch.findings.allow import AllowList
from dohwatch.findings.names import NO_CLUE, Clue, Resolvers
from dohwatch.findings.pooling import Pool
from dohwatch.findings.result import Connection
from dohwatch.findings.seen import Seen
from dohwatch.findings.verdicts import Decision, Rule
from dohwatch_flows.addresses import address_text, community_id
from dohwatch_flows.slices import Flag
from dohwatch_models.manifest import Manifest

_HIDDEN = {
    Flag.ONE_WAY.value: "only one direction was captured",
    Flag.SNAPPED.value: "the capture's snap length hid records",
}
_ANY_HIDDEN = sum(_HIDDEN)


class ConnectionJudge:
    """`resolvers` is None where names, ALPN, addresses and ports are not to count as evidence."""

    def __init__(self, model: Manifest, resolvers: Resolvers | None, allow: AllowList) -> None:
        self._model = model.name
        self._resolvers = resolvers
        self._allow = allow
        self.rule = Rule(model.thresholds)
        self.pool = Pool(self.rule)

    def observe(self, seen: Seen) -> bool:
        """Pool a connection's evidence. Returns whether it could turn out a finding."""
        scores, clue = seen.scores, self._clue(seen)
        if not seen.flags & Flag.ONE_WAY.value:
            self.pool.add(*self._ends(seen), scores)
        return bool(clue.decides or clue.relay or (scores.records and scores.dns >= self.rule.leaning))

    def decide(self, seen: Seen) -> Decision:
        named = bool(seen.names.target or (self._resolvers and seen.names.sni))
        pooled = self.pool.about(*self._ends(seen), seen.scores, named=named)
        decision = self.rule.decide(seen.scores, seen.quic, self._clue(seen), pooled)
        if seen.flags & _ANY_HIDDEN and decision.verdict in ("other", "undecided"):
            reason = next(reason for flag, reason in _HIDDEN.items() if seen.flags & flag)
            return decision._replace(verdict="undecided", reason=reason)
        return decision

    def allowed(self, seen: Seen, decision: Decision) -> bool:
        if decision.verdict != "dns" or not self._allow:
            return False
        return self._allow.allows(
            address_text(seen.client_ip), address_text(seen.server_ip), seen.names.target
        )

    def relay(self, seen: Seen) -> str | None:
        return self._clue(seen).relay

    def result(self, seen: Seen, decision: Decision) -> Connection:
        return Connection(
            seen.id,
            *decision,
            self._model,
            ts=seen.ts,
            transport="quic" if seen.quic else "tcp",
            client_ip=address_text(seen.client_ip),
            client_port=seen.client_port,
            server_ip=address_text(seen.server_ip),
            server_port=seen.server_port,
            community_id=community_id(
                seen.client_ip, seen.client_port, seen.server_ip, seen.server_port, seen.quic
            ),
            sni=seen.names.sni,
            alpn=seen.names.alpn,
            target=seen.names.target,
            packets=seen.packets,
            bytes=seen.bytes,
            records=seen.scores.records,
            listed=self._clue(seen).listed if self._resolvers else None,
            allowed=self.allowed(seen, decision),
        )

    def _clue(self, seen: Seen) -> Clue:
        if self._resolvers is None:
            return NO_CLUE
        name, alpn, target = seen.names
        port = seen.server_port
        if target:  # behind a proxy, the destination is what counts
            host, _, asked = target.rpartition(":")
            name, port = name or host, int(asked) if asked.isdecimal() else port
        return self._resolvers.clue(name, alpn, port, seen.quic, seen.server_ip)

    def _ends(self, seen: Seen) -> tuple[tuple[object, ...], tuple[object, ...]]:
        """The client and the server for pooling. Names keep apart the sites on one address or proxy."""
        name = seen.names.sni if self._resolvers else None
        return (seen.client_ip, seen.segment), (
            seen.server_ip,
            seen.server_port,
            seen.quic,
            name,
            seen.names.target,
        )
