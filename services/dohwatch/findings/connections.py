"""Judges the connections of a capture: the model's evidence, names and pooling together."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import compress
from operator import attrgetter

import numpy as np
from msgspec import UNSET, Struct

from dohwatch.findings.allow import AllowList
from dohwatch.findings.names import NO_CLUE, Clue, Resolvers
from dohwatch.findings.pooling import Pool
from dohwatch.findings.result import Connection
from dohwatch.findings.seen import Connections, Mask, Seen
from dohwatch.findings.verdicts import Decision, Pooled, Rule
from dohwatch_flows.addresses import address_text, community_id
from dohwatch_flows.slices import Flag, Names
from dohwatch_models.evidence import Evidence, Scores
from dohwatch_models.features import MIN_JUDGED
from dohwatch_models.manifest import Manifest

_HIDDEN = {
    Flag.ONE_WAY.value: "only one direction was captured",
    Flag.SNAPPED.value: "the capture's snap length hid records",
}
_ANY_HIDDEN = sum(_HIDDEN)
_REMEMBERED_SERVERS = 1 << 15


class _Server(Struct, gc=False):
    """What is the same for every connection to one address, port and name."""

    key: tuple[object, ...]  # for pooling. Names keep apart the sites on one address or proxy
    named: bool
    clue: Clue
    telling: bool  # whether the clue may call for a report where the model does not lean to DNS


class ConnectionJudge:
    """`resolvers` is None where names, ALPN, addresses and ports are not to count as evidence."""

    def __init__(self, model: Manifest, resolvers: Resolvers | None, allow: AllowList) -> None:
        self._model = model.name
        self._server = lru_cache(_REMEMBERED_SERVERS)(self._work_out_server)
        self.use_lists(resolvers, allow)
        self.rule = Rule(model.thresholds)
        self.pool = Pool(self.rule)

    def use_lists(self, resolvers: Resolvers | None, allow: AllowList) -> None:
        self._resolvers = resolvers
        self._allow = allow
        self._server.cache_clear()

    def observe(self, ended: Connections) -> Mask:
        """Pool the evidence of these connections. Returns what `may_find` would."""
        facts, evidence, servers = ended.facts, ended.evidence, self._servers_of(ended)
        counted = (evidence["records"] > 0) & (facts["flags"] & Flag.ONE_WAY.value == 0)
        leans = self._leans(evidence)
        near = np.flatnonzero(counted & leans)
        clients = zip(facts["client_ip"][near].tolist(), ended.segments[near].tolist(), strict=True)
        scores, add_far = map(Scores._make, evidence.take(near).tolist()), self.pool.add_far
        columns = leans[counted].tolist(), evidence["dns"][counted].tolist()
        for server, is_near, dns in zip(compress(servers, counted.tolist()), *columns, strict=True):
            if is_near:
                self.pool.add(next(clients), server.key, next(scores))
            else:
                add_far(server.key, dns)
        return self._may_find(evidence, servers)

    def may_find(self, connections: Connections) -> Mask:
        """Which of them could turn out findings, whatever else is pooled."""
        return self._may_find(connections.evidence, self._servers_of(connections))

    @staticmethod
    def count_dismissed(ended: Connections, dismissed: Mask) -> Counter[str]:
        """The verdicts that `decide` would give the connections that `observe` ruled out, all at once."""
        judged = (ended.evidence["records"] >= MIN_JUDGED) & (ended.facts["flags"] & _ANY_HIDDEN == 0)
        return +Counter(other=int((dismissed & judged).sum()), undecided=int((dismissed & ~judged).sum()))

    def decide(self, seen: Seen) -> Decision:
        server = self._server_of(seen)
        decision = self.rule.decide(seen.scores, seen.quic, server.clue, self._pooled(seen, server))
        return _unless_hidden(seen, decision)

    def decide_all(self, connections: Connections) -> Iterator[tuple[Seen, Decision, Clue]]:
        """As `decide` does for each, and faster for more than a few."""
        seen, servers = list(connections), self._servers_of(connections)
        clues, pooled = [server.clue for server in servers], map(self._pooled, seen, servers)
        fields = self.rule.decide_all(connections.evidence, connections.quic.tolist(), clues, pooled)
        return zip(seen, map(_unless_hidden, seen, map(Decision._make, fields)), clues, strict=True)

    def allowed(self, seen: Seen, decision: Decision) -> bool:
        if decision.verdict != "dns" or not self._allow:
            return False
        return self._allow.allows(
            address_text(seen.client_ip), address_text(seen.server_ip), seen.names.target
        )

    def relay(self, seen: Seen) -> str | None:
        return self._server_of(seen).clue.relay

    def result(self, seen: Seen, decision: Decision) -> Connection:
        sni, alpn, target, *_ = seen.names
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
            sni=sni,
            alpn=alpn,
            target=target,
            packets=seen.packets,
            bytes=seen.bytes,
            records=seen.scores.records,
            listed=self._server_of(seen).clue.listed if self._resolvers else None,
            allowed=self.allowed(seen, decision),
            sample=UNSET if seen.sample is None else seen.sample,
        )

    def ends(self, seen: Seen) -> tuple[tuple[object, ...], tuple[object, ...]]:
        """The client and the server, as the pool knows them."""
        return (seen.client_ip, seen.segment), self._server_of(seen).key

    def _may_find(self, evidence: Evidence, servers: list[_Server]) -> Mask:
        telling = np.fromiter(map(attrgetter("telling"), servers), np.bool_, len(servers))
        return telling | self._leans(evidence)

    def _leans(self, evidence: Evidence) -> Mask:
        return np.asarray((evidence["records"] > 0) & (evidence["dns"] >= self.rule.leaning))

    def _pooled(self, seen: Seen, server: _Server) -> Pooled:
        return self.pool.about((seen.client_ip, seen.segment), server.key, seen.scores, named=server.named)

    def _servers_of(self, connections: Connections) -> list[_Server]:
        addresses, ports = connections.facts["server_ip"].tolist(), connections.facts["server_port"].tolist()
        return list(map(self._server, addresses, ports, connections.quic.tolist(), connections.names))

    def _server_of(self, seen: Seen) -> _Server:
        return self._server(seen.server_ip, seen.server_port, seen.quic, seen.names)

    def _work_out_server(self, address: bytes, port: int, quic: bool, names: Names) -> _Server:
        sni, alpn, target, *_ = names
        if self._resolvers is None:
            return _Server((address, port, quic, None, target), bool(target), NO_CLUE, False)
        name, asked_port = sni, port
        if target:  # behind a proxy, the destination is what counts
            host, _, asked = target.rpartition(":")
            name, asked_port = sni or host, int(asked) if asked.isdecimal() else port
        clue = self._resolvers.clue(name, alpn, asked_port, quic, address)
        key = address, port, quic, sni, target
        return _Server(key, bool(sni or target), clue, bool(clue.decides or clue.suggests or clue.relay))


def _unless_hidden(seen: Seen, decision: Decision) -> Decision:
    """A connection that the capture does not show whole is never cleared."""
    if seen.flags & _ANY_HIDDEN and decision.verdict in ("other", "undecided"):
        reason = next(reason for flag, reason in _HIDDEN.items() if seen.flags & flag)
        return decision._replace(verdict="undecided", reason=reason)
    return decision
