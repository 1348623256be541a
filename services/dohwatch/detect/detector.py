"""The one way from evidence to verdicts, for captures, live traffic, posted flows and evaluation."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import compress, repeat
from operator import attrgetter

import numpy as np
from msgspec import UNSET, Struct

from dohwatch.detect.lists import Lists
from dohwatch.detect.names import NO_NAME_EVIDENCE, NameEvidence
from dohwatch.detect.plain_dns import PlainDnsRules
from dohwatch.detect.pooling import Pool
from dohwatch.detect.result import Connection, Result
from dohwatch.detect.scored import Mask, ScoredConnection, ScoredConnections
from dohwatch.detect.verdicts import ALONE, HIDING_FLAGS, Decision, Pooled, Rule
from dohwatch_flows.addresses import address_text, community_id, packed
from dohwatch_flows.flow import Flow
from dohwatch_flows.slices import Flag, Names
from dohwatch_models.card import ModelCard
from dohwatch_models.evidence import Evidence, Scores
from dohwatch_models.features import MIN_JUDGED

_REMEMBERED_SERVERS = 1 << 15
_TARGET = re.compile(r"\[?(.{1,255}?)]?:(\d{1,5})")
_FLAGS = {str(flag.name).lower(): flag.value for flag in Flag}


class Server(Struct, gc=False):
    """What is the same for every connection to one address, port and name."""

    key: tuple[object, ...]  # for pooling. Names keep apart the sites on one address or proxy
    named: bool
    names: NameEvidence
    notable: bool  # whether its names may call for a report where the model does not lean to DNS


class Detector:
    """`observe` connections to pool their evidence, then `decide` each in the light of all.

    Without `names`, nothing that identifies a server as a resolver counts: no name, ALPN, address or port.
    """

    def __init__(self, model: ModelCard, lists: Lists | None = None, *, names: bool = True) -> None:
        self._names = names
        self._server = lru_cache(_REMEMBERED_SERVERS)(self._describe_server)
        self.lists = lists or Lists()
        self.rule = Rule(model)
        self.pool = Pool(self.rule)

    @property
    def plain_dns(self) -> PlainDnsRules:
        return PlainDnsRules(self.rule.model.name, self.lists, names=self._names)

    def use_lists(self, lists: Lists) -> None:
        self.lists = lists
        self._server.cache_clear()

    def use_model(self, model: ModelCard) -> None:
        """The pooled evidence stays, since every bundle's scores are calibrated alike."""
        self.rule = self.pool.rule = Rule(model)

    def observe(self, ended: ScoredConnections) -> Mask:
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

    def may_find(self, connections: ScoredConnections) -> Mask:
        """Which of them could turn out findings, whatever else is pooled."""
        return self._may_find(connections.evidence, self._servers_of(connections))

    @staticmethod
    def count_dismissed(ended: ScoredConnections, dismissed: Mask) -> Counter[str]:
        """The verdicts that `decide` would give the connections that `observe` ruled out, all at once."""
        judged = (ended.evidence["records"] >= MIN_JUDGED) & (ended.facts["flags"] & HIDING_FLAGS == 0)
        return +Counter(other=int((dismissed & judged).sum()), undecided=int((dismissed & ~judged).sum()))

    def decide(self, connections: ScoredConnections) -> Iterator[tuple[ScoredConnection, Decision]]:
        each, servers = list(connections), self._servers_of(connections)
        decisions = self.rule.decide(
            connections.evidence,
            connections.quic.tolist(),
            connections.facts["flags"].tolist(),
            [server.names for server in servers],
            map(self._pooled, each, servers),
        )
        return zip(each, decisions, strict=True)

    def decide_flows(self, flows: Sequence[Flow], evidence: Evidence) -> list[Result]:
        """Each as a connection of which nothing else was seen."""
        decisions = self.rule.decide(
            evidence,
            [flow.transport == "quic" for flow in flows],
            [_flags_of(flow) if flow.flags else 0 for flow in flows],
            map(self._names_of, flows, evidence["records"].tolist()),
            repeat(ALONE),
        )
        return self._results([flow.id for flow in flows], decisions)

    def decide_rows(self, ids: Iterable[str | int | None], evidence: Evidence) -> list[Result]:
        """For the rows of a table of DoHLyzer's columns, which show nothing but those."""
        nothing = repeat(False), repeat(0), repeat(NO_NAME_EVIDENCE), repeat(ALONE)
        return self._results(ids, self.rule.decide(evidence, *nothing))

    def row(self, connection: ScoredConnection, decision: Decision) -> Connection:
        names, client, server = connection.names, connection.client_ip, connection.server_ip
        row = Connection(
            connection.id,
            *decision,
            self.rule.model.name,
            ts=connection.ts,
            transport="quic" if connection.quic else "tcp",
            client_ip=address_text(client),
            client_port=connection.client_port,
            server_ip=address_text(server),
            server_port=connection.server_port,
            community_id=community_id(
                client, connection.client_port, server, connection.server_port, connection.quic
            ),
            sni=names.sni,
            alpn=names.alpn,
            target=names.target,
            packets=connection.packets,
            bytes=connection.bytes_up + connection.bytes_down,
            records=connection.scores.records,
            listed=self.server_of(connection).names.listed if self._names else None,
            allowed=False,
            last_ts=connection.last_ts,
            bytes_up=connection.bytes_up,
            bytes_down=connection.bytes_down,
            looked_up=names.looked_up,
            segment=connection.segment,
            sample=UNSET if connection.sample is None else connection.sample,
        )
        row.allowed = self.lists.allows(row)
        return row

    def server_of(self, connection: ScoredConnection) -> Server:
        return self._server(connection.server_ip, connection.server_port, connection.quic, connection.names)

    def _results(self, ids: Iterable[str | int | None], decisions: Iterable[Decision]) -> list[Result]:
        name = self.rule.model.name
        return [Result(id_, *decision, name) for id_, decision in zip(ids, decisions, strict=True)]

    def _may_find(self, evidence: Evidence, servers: list[Server]) -> Mask:
        notable = np.fromiter(map(attrgetter("notable"), servers), np.bool_, len(servers))
        return notable | self._leans(evidence)

    def _leans(self, evidence: Evidence) -> Mask:
        return np.asarray((evidence["records"] > 0) & (evidence["dns"] >= self.rule.leaning))

    def _pooled(self, connection: ScoredConnection, server: Server) -> Pooled:
        client = connection.client_ip, connection.segment
        return self.pool.about(client, server.key, connection.scores, named=server.named)

    def _servers_of(self, connections: ScoredConnections) -> list[Server]:
        addresses, ports = connections.facts["server_ip"].tolist(), connections.facts["server_port"].tolist()
        return list(map(self._server, addresses, ports, connections.quic.tolist(), connections.names))

    def _names_of(self, flow: Flow, scored_records: int) -> NameEvidence:
        if not (flow.sni or flow.alpn or flow.server_port or flow.target or flow.server_ip):
            return NO_NAME_EVIDENCE
        # Only the meter, which sets `flags`, vouches that a flow of hardly any records was a connection.
        if not scored_records and flow.stats is None and flow.flags is None:
            return NO_NAME_EVIDENCE
        alpn = (flow.alpn,) if isinstance(flow.alpn, str) else tuple(flow.alpn or ())
        names = Names(flow.sni, alpn, flow.target if isinstance(flow.target, str) else None)
        return self._server(_address(flow.server_ip), flow.server_port, flow.transport == "quic", names).names

    def _describe_server(self, address: bytes | None, port: int | None, quic: bool, names: Names) -> Server:
        sni, target = names.sni, names.target
        if not self._names:
            return Server((address, port, quic, None, target), bool(target), NO_NAME_EVIDENCE, False)
        name, final_address, final_port = sni, address, port
        if asked := _TARGET.fullmatch(target or ""):  # behind a proxy, the destination is what counts
            name, final_address, final_port = sni or asked[1], _address(asked[1]) or address, int(asked[2])
        evidence = self.lists.resolvers.evidence(name, names.alpn, final_port, quic, final_address)
        notable = bool(evidence.decides or evidence.suggests or evidence.relay)
        named = bool(sni or target) and not evidence.cover
        return Server((address, port, quic, sni, target), named, evidence, notable)


def _address(text: object) -> bytes | None:
    """Users may hide an address behind any text or number."""
    if isinstance(text, str):
        with suppress(OSError, ValueError):
            return packed(text)
    return None


def _flags_of(flow: Flow) -> int:
    words = flow.flags if isinstance(flow.flags, list | tuple) else ()
    return sum(bit for word, bit in _FLAGS.items() if word in words)
