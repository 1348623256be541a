"""The one way from evidence to verdicts, for captures, live traffic, posted flows and evaluation."""

import re
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import repeat
from operator import add, attrgetter

import numpy as np
from msgspec import UNSET, Struct

from dohwatch.detect.explain import describe_exchanges
from dohwatch.detect.lists import Lists
from dohwatch.detect.names import NO_NAME_EVIDENCE, NameEvidence
from dohwatch.detect.plain_dns import PlainDnsRules
from dohwatch.detect.pool_keys import client_key, server_in, service_key, without_name
from dohwatch.detect.pooling import MAX_TALLIES, NOWHERE, Pool
from dohwatch.detect.result import FOUND, Connection, Result
from dohwatch.detect.scored import Mask, ScoredConnection, ScoredConnections
from dohwatch.detect.verdicts import (
    BY_ALL_CLIENTS,
    BY_SHAPE,
    HIDING_FLAGS,
    SURE,
    SUSPICION,
    Decision,
    Pooled,
    Rule,
)
from dohwatch_flows.addresses import address_text, community_id, packed
from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.flow import Flow
from dohwatch_flows.slices import Flag, Names
from dohwatch_models.assessment import are_candidates, are_page_loads, are_unusual, set_totals, tallies_of
from dohwatch_models.card import ModelCard
from dohwatch_models.evidence import Evidence
from dohwatch_models.exchanges import WIDTH, Measurement, describe_tunnel, measure_tunnel, signs_of
from dohwatch_models.exchanges.counts import as_counts
from dohwatch_models.features import MIN_JUDGED, Floats, Ints
from dohwatch_models.pair_model import without_coincidences

_REMEMBERED_SERVERS, _MAX_PROVEN = 1 << 13, 1 << 15
_TARGET = re.compile(r"\[?(.{1,255}?)]?:(\d{1,5})")
_FLAGS = {str(flag.name).lower(): flag.value for flag in Flag}


class Server(Struct, gc=False):
    """What is the same for every connection to one address, port and name."""

    service: bytes  # its key in the pool, less the address
    names: NameEvidence
    notable: bool  # whether its names may call for a report where the model does not lean to DNS

    def key(self, address: bytes) -> bytes:
        return address + self.service


class _Members(Struct):
    """The rows of a batch that belong in the pool, and their keys."""

    rows: Ints
    pairs: list[bytes]
    servers: list[bytes]


class Detector:
    """`observe` connections to pool their evidence, then `decide` each in the light of all.

    Without `names`, nothing that identifies a server as a resolver counts: no name, ALPN, address or port.
    """

    def __init__(
        self,
        model: ModelCard,
        lists: Lists | None = None,
        *,
        names: bool = True,
        pool_size: int = MAX_TALLIES,
    ) -> None:
        self._names = names
        # A bound method would make a cycle, and the pool's memory would wait for the garbage collector.
        self._server = lru_cache(_REMEMBERED_SERVERS)(partial(Detector._describe_server, weakref.proxy(self)))
        self._proven: dict[bytes, None] = {}
        self.lists = lists or Lists()
        self.rule = Rule(model)
        self.pool = Pool(pool_size)

    @property
    def plain_dns(self) -> PlainDnsRules:
        return PlainDnsRules(self.rule.model.name, self.lists, names=self._names)

    def use_lists(self, lists: Lists) -> None:
        self.lists = lists
        self._server.cache_clear()

    def use_model(self, model: ModelCard) -> None:
        """The pooled evidence stays, since every bundle's scores are calibrated alike."""
        self.rule = Rule(model)

    def forget_servers(self, rows: Iterable[Connection]) -> None:
        """Drop what has been pooled about the servers of these rows, for all their clients."""
        unwanted = {packed(row.server_ip) + service_key(row.server_port, None, row.target) for row in rows}
        if unwanted:
            self.pool.servers.clear(lambda server: without_name(server) in unwanted)
            self.pool.pairs.clear(lambda pair: without_name(server_in(pair)) in unwanted)

    def prove(self, key: bytes) -> None:
        """The server with this key has answered a DNS query."""
        self._proven[key] = None
        if len(self._proven) > _MAX_PROVEN:
            del self._proven[next(iter(self._proven))]
        self._server.cache_clear()

    def observe(self, connections: ScoredConnections, known: list[Server] | None = None) -> Mask:
        """Pool the evidence of these connections. Returns what `may_find` would.

        `known` is what `servers_of` gives for them, which spares looking it up.
        """
        servers, facts = known or self.servers_of(connections), connections.facts
        members = _members(connections, servers)
        tallies = connections.totals()[members.rows]
        spans = np.column_stack([facts["ts"][members.rows], facts["last_ts"][members.rows]])
        self.pool.pairs.add(members.pairs, tallies, spans)
        self.pool.servers.add(members.servers, without_coincidences(tallies), spans)
        return _may_find(connections.evidence, servers)

    def withdraw(self, connections: ScoredConnections) -> None:
        """Undo `observe`, for open connections that are about to be observed again."""
        members = _members(connections, self.servers_of(connections))
        tallies = connections.totals()[members.rows]
        self.pool.pairs.subtract(members.pairs, tallies)
        self.pool.servers.subtract(members.servers, without_coincidences(tallies))

    def may_find(self, connections: ScoredConnections) -> Mask:
        """Which of them could turn out findings, whatever else is pooled."""
        return _may_find(connections.evidence, self.servers_of(connections))

    @staticmethod
    def count_dismissed(ended: ScoredConnections, dismissed: Mask) -> Counter[str]:
        """The verdicts that `decide` would give the connections that `observe` ruled out, all at once."""
        judged = (ended.evidence["records"] >= MIN_JUDGED) & (ended.facts["flags"] & HIDING_FLAGS == 0)
        return +Counter(other=int((dismissed & judged).sum()), undecided=int((dismissed & ~judged).sum()))

    def decide(self, connections: ScoredConnections) -> Iterator[tuple[ScoredConnection, Decision]]:
        return zip(connections, self.decisions(connections, self.servers_of(connections)), strict=True)

    def decisions(self, connections: ScoredConnections, servers: list[Server]) -> Iterator[Decision]:
        """`decide`, without the cost of an object for each connection. `servers` are from `servers_of`."""
        return self._decisions(connections, servers, self._pooled(connections, servers))

    def early_decisions(
        self, connections: ScoredConnections, servers: list[Server]
    ) -> Iterator[tuple[Decision, bool]]:
        """Each with whether it is DNS on evidence that more traffic is unlikely to overturn."""
        pooled = self._pooled(connections, servers)
        by_name = np.array([server.names.decides is not None for server in servers], np.bool_)
        sure = by_name | (pooled.scores >= SURE)
        return zip(self._decisions(connections, servers, pooled), sure.tolist(), strict=True)

    def decide_flows(
        self, flows: Sequence[Flow], evidence: Evidence, records: FlowBatch | None = None
    ) -> list[Result]:
        """Each as a connection of which nothing else was seen. A model of columns needs no `records`."""
        decisions = self.rule.decide(
            evidence,
            self._tallies(evidence, records),
            [flow.transport == "quic" for flow in flows],
            [_flags_of(flow) if flow.flags else 0 for flow in flows],
            map(self._names_of, flows, evidence["records"].tolist()),
        )
        return self._results([flow.id for flow in flows], decisions)

    def decide_unnamed(
        self, ids: Iterable[str | int | None], evidence: Evidence, records: FlowBatch | None = None
    ) -> list[Result]:
        """Likewise for flows that show nothing of their servers, such as the rows of a table."""
        nothing = repeat(False), repeat(0), repeat(NO_NAME_EVIDENCE)
        return self._results(ids, self.rule.decide(evidence, self._tallies(evidence, records), *nothing))

    def row(
        self, connection: ScoredConnection, decision: Decision, known: Server | None = None
    ) -> Connection:
        """`known` is the connection's item of `servers_of`, which spares looking it up."""
        names, client, server = connection.names, connection.client_ip, connection.server_ip
        described = known or self._server_of(connection)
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
            listed=described.names.listed if self._names else None,
            allowed=False,
            last_ts=connection.last_ts,
            bytes_up=connection.bytes_up,
            bytes_down=connection.bytes_down,
            looked_up=names.looked_up,
            segment=connection.segment,
            sample=UNSET if connection.sample is None else connection.sample,
        )
        if row.verdict in FOUND or row.reason is SUSPICION:
            self._explain(row, connection, described)
        row.allowed = self.lists.allows(row)
        return row

    def possible_tunnels(
        self, connections: ScoredConnections, servers: list[Server]
    ) -> Iterator[tuple[ScoredConnection, str]]:
        """One connection of each pair that would be a tunnel if its server resolved, with the measurement."""
        members = _members(connections, servers)
        pairs = self.pool.pairs.rows_of(members.pairs)
        pairs, first = np.unique(pairs, return_index=True)
        unusual = are_unusual(self.pool.pairs.sums[pairs])
        for pair, row in zip(pairs[unusual].tolist(), members.rows[first[unusual]].tolist(), strict=True):
            if sentences := self._measure(pair)[1]:
                yield next(iter(connections.take(np.arange(len(connections)) == row))), sentences[0]

    def pair_of(self, connection: ScoredConnection) -> int:
        """The row of its client and server in `pool.pairs`, or NOWHERE."""
        return self._pair(connection, self._server_of(connection))

    def server_key(self, connection: ScoredConnection) -> bytes:
        return self._server_of(connection).key(connection.server_ip)

    def servers_of(self, connections: ScoredConnections) -> list[Server]:
        addresses, ports = connections.facts["server_ip"].tolist(), connections.facts["server_port"].tolist()
        listed = map(self._if_listed, addresses)
        return list(map(self._server, listed, ports, connections.quic.tolist(), connections.names))

    def _server_of(self, connection: ScoredConnection) -> Server:
        address = self._if_listed(connection.server_ip)
        return self._server(address, connection.server_port, connection.quic, connection.names)

    @property
    def _if_listed(self) -> Callable[[bytes], bytes | None]:
        """Gives None for an address that says nothing, so that the servers of one name are described once."""
        return bytes if self._proven or self.lists.own_resolvers else self.lists.resolvers.addresses.get

    def _pair(self, connection: ScoredConnection, server: Server) -> int:
        client = client_key(connection.client_ip, connection.segment)
        return self.pool.pairs.row_of(client + server.key(connection.server_ip))

    def _results(self, ids: Iterable[str | int | None], decisions: Iterable[Decision]) -> list[Result]:
        name = self.rule.model.name
        return [Result(id_, *decision, name) for id_, decision in zip(ids, decisions, strict=True)]

    def _tallies(self, evidence: Evidence, records: FlowBatch | None) -> Floats:
        if records is None:
            tallies = np.zeros((len(evidence), WIDTH), np.float32)
        else:
            tallies = tallies_of(records, evidence, self.rule.model)
        set_totals(tallies, evidence)
        return tallies

    def _decisions(
        self, connections: ScoredConnections, servers: list[Server], pooled: Pooled
    ) -> Iterator[Decision]:
        return self.rule.decide(
            connections.evidence,
            connections.totals(),
            connections.quic.tolist(),
            connections.facts["flags"].tolist(),
            [server.names for server in servers],
            pooled,
        )

    def _pooled(self, connections: ScoredConnections, servers: list[Server]) -> Pooled:
        pool, members = self.pool, _members(connections, servers)
        pairs, of_servers = pool.pairs.rows_of(members.pairs), pool.servers.rows_of(members.servers)
        rows, of_servers, pairs = (each[pairs != NOWHERE] for each in (members.rows, of_servers, pairs))
        scores, tallies = np.full(len(connections), np.nan), pool.pairs.sums[pairs]
        # What a server is to its other clients, it is to this one too.
        own, shared = self.rule.scores(tallies), self.rule.scores(pool.servers.sums[of_servers])
        borrowed = np.zeros(len(connections), np.bool_)
        scores[rows], borrowed[rows] = np.maximum(own, shared), (own < 0) & (shared >= 0)
        several = are_unusual(tallies) & (as_counts(tallies)["connections"] > 1)
        unusual = dict(zip(rows[several].tolist(), pairs[several].tolist(), strict=True))
        signs, measured = signs_of(connections.tallies).tolist() if unusual else [], cache(self._measure)

        def tunnel(row: int) -> list[str]:
            if row not in unusual:
                return []
            measurement, sentences = measured(unusual[row])
            return sentences if measurement.includes(signs[row]) else []

        return Pooled(scores, borrowed, tunnel)

    def _measure(self, pair: int) -> tuple[Measurement, list[str]]:
        first, last = self.pool.pairs.spans[pair].tolist()
        measurement = measure_tunnel(self.pool.pairs.sums[pair], last - first)
        return measurement, describe_tunnel(measurement)

    def _explain(self, row: Connection, connection: ScoredConnection, server: Server) -> None:
        """Give the row its pair's measurements, or its own if it is in no pool."""
        pair = self._pair(connection, server)
        tally = self.pool.pairs.sums[pair] if pair != NOWHERE else connection.tally
        row.evidence = describe_exchanges(tally) if self.rule.model.reads_records else ()
        row.suspected = row.reason is SUSPICION
        if row.verdict == "tunnel":
            together = self._measure(pair)[1] if pair != NOWHERE else []
            own = together if row.reason in together else describe_tunnel(measure_tunnel(connection.tally))
            row.evidence = (*own, *row.evidence)
        elif row.reason is BY_SHAPE and row.evidence:
            row.reason = f"{BY_SHAPE}: {row.evidence[0]}"
        elif row.reason is BY_ALL_CLIENTS:
            servers = self.pool.servers
            shared = servers.sums[servers.row_of(server.key(connection.server_ip))]
            row.reason = ": ".join((BY_ALL_CLIENTS, *describe_exchanges(shared, of_all_clients=True)[:1]))
            row.evidence = (row.reason, *row.evidence)
        if server.names.reason:
            row.evidence = (*row.evidence, server.names.reason)

    def _names_of(self, flow: Flow, scored_records: int) -> NameEvidence:
        if not (flow.sni or flow.alpn or flow.server_port or flow.target or flow.server_ip):
            return NO_NAME_EVIDENCE
        # Only the meter, which sets `flags`, vouches that a flow of hardly any records was a connection.
        if not scored_records and flow.stats is None and flow.flags is None:
            return NO_NAME_EVIDENCE
        alpn = (flow.alpn,) if isinstance(flow.alpn, str) else tuple(flow.alpn or ())
        names = Names(flow.sni, alpn, flow.target if isinstance(flow.target, str) else None)
        address = _address(flow.server_ip)
        listed = address and self._if_listed(address)
        return self._server(listed, flow.server_port, flow.transport == "quic", names).names

    def _is_own(self, address: bytes) -> bool:
        return bool(self.lists.own_resolvers) and address_text(address) in self.lists.own_resolvers

    def _describe_server(self, address: bytes | None, port: int | None, quic: bool, names: Names) -> Server:
        sni, target = names.sni, names.target
        if not self._names:
            return Server(service_key(port, None, target), NO_NAME_EVIDENCE, False)
        name, final_address, final_port = sni, address, port
        if target and (asked := _TARGET.fullmatch(target)):  # behind a proxy, the destination is what counts
            name, final_address, final_port = sni or asked[1], _address(asked[1]) or address, int(asked[2])
        own = final_address is not None and self._is_own(final_address)
        evidence = self.lists.resolvers.evidence(name, names.alpn, final_port, quic, final_address, own=own)
        service = service_key(port, sni, target)
        if address and address + service in self._proven and not (evidence.decides or evidence.cover):
            evidence = evidence._replace(decides="name", reason="the server answered a probe's DNS query")
        return Server(service, evidence, bool(evidence.decides or evidence.suggests or evidence.relay))


def _members(connections: ScoredConnections, servers: list[Server]) -> _Members:
    evidence, facts = connections.evidence, connections.facts
    usable = (evidence["records"] > 0) & (facts["flags"] & Flag.ONE_WAY.value == 0)
    rows = np.flatnonzero(usable & ~are_page_loads(evidence) & _may_find(evidence, servers))
    services = [servers[row].service for row in rows.tolist()]
    keys = list(map(add, facts["server_ip"][rows].tolist(), services))
    clients = map(client_key, facts["client_ip"][rows].tolist(), connections.segments[rows].tolist())
    return _Members(rows, list(map(add, clients, keys)), keys)


def _may_find(evidence: Evidence, servers: list[Server]) -> Mask:
    return np.fromiter(map(attrgetter("notable"), servers), np.bool_, len(servers)) | are_candidates(evidence)


def _address(text: object) -> bytes | None:
    """Users may hide an address behind any text or number."""
    if isinstance(text, str):
        with suppress(OSError, ValueError):
            return packed(text)
    return None


def _flags_of(flow: Flow) -> int:
    words = flow.flags if isinstance(flow.flags, list | tuple) else ()
    return sum(bit for word, bit in _FLAGS.items() if word in words)
