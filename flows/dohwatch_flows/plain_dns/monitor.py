"""The meter's view of plain DNS, from Python."""

from collections.abc import Callable
from functools import cache
from math import inf
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.addresses import as_addresses
from dohwatch_flows.packets import SECOND_US
from dohwatch_flows.plain_dns.lookups import ROW_MASK
from dohwatch_flows.plain_dns.scoring.engine import score_queue
from dohwatch_flows.plain_dns.scoring.scores import SETTLE_US
from dohwatch_flows.plain_dns.scoring.state import new_scoring
from dohwatch_flows.plain_dns.state import new_dns_state
from dohwatch_flows.plain_dns.traffic import DnsTraffic, name_text, query_counts, traffic_fields
from dohwatch_flows.plain_dns.tunnels import DnsTunnel, describe, domain_of, earliest_clients
from dohwatch_flows.slices import Names

DnsProtocol = Literal["do53", "dnscrypt"]
MAX_CACHED_NAMES = 1 << 14


class ResolverUse(DnsTraffic, frozen=True):
    """One client's queries to one resolver. DNSCrypt's include its requests for a certificate."""

    protocol: DnsProtocol
    provider: str | None  # DNSCrypt's name for the resolver, if the certificate exchange was seen
    answers: int
    client_is_resolver: bool  # this meter has seen the client answer queries


class Resolver(msgspec.Struct, frozen=True):
    """All the queries in the clear to one address."""

    server_ip: bytes
    queries: int
    answers: int
    clients: int


class DnsCounts(msgspec.Struct, frozen=True):
    messages: int = 0  # in the clear
    malformed: int = 0
    cut: int = 0  # read only in part: cut by the snap length, or long and in several TCP segments
    tcp_gaps: int = 0
    unscored: int = 0  # messages for which the queue had no room
    # Rows that full tables gave up while they were still of use.
    lost_pairs: int = 0
    lost_domains: int = 0
    lost_lookups: int = 0
    lost_streams: int = 0


class PlainDns:
    """Everything is cumulative. Call it between the meter's reads, from the same thread."""

    def __init__(self) -> None:
        self.state = new_dns_state()
        self._tables: Any = self.state
        self._scoring: Any = new_scoring(self.state.control)
        self._score_queue = score_queue.bind(self._scoring)
        self._tunnels: dict[int, tuple[int, DnsTunnel]] = {}  # by row, with the row's key
        self._names: dict[int, str | None] = {}

    def drain(self) -> None:
        """Score the messages that the packet loop has queued."""
        control = self.state.control
        if control.queued:
            self._score_queue(self.state.queue[: control.queued], self.state.queue_bytes)
            control.queued = control.queued_bytes = 0

    def restart(self) -> None:
        """The packets that follow are of an unrelated capture, so earlier look-ups explain nothing in it."""
        self.drain()
        self.state.control.capture_seed += 1

    def with_lookups(self, names: list[Names], facts: NDArray[np.void]) -> list[Names]:
        """With the name that was looked up, where a connection shows none or shows that very name.

        Any other name says nothing about it, since many sites share an address.
        """

        @cache  # most connections of a batch go to a few servers
        def completed(own: Names, number: int) -> Names:
            name = self._name(number) if own.target is None else None
            adds = name and (own.sni is None or own.sni.removesuffix(".") == name)
            return msgspec.structs.replace(own, looked_up=name) if adds else own

        rows = np.flatnonzero(facts["lookup"])
        for row, number in zip(rows.tolist(), facts["lookup"][rows].tolist(), strict=True):
            names[row] = completed(names[row], number)
        return names

    def tunnels(self) -> list[DnsTunnel]:
        """Every tunnel so far, each for its earliest client in view."""
        self._update_tunnels(inf)
        return earliest_clients(tunnel for _, tunnel in self._tunnels.values())

    def changed_tunnels(self, now: float) -> list[DnsTunnel]:
        """For live capture: those that are new or have grown since this or `tunnels` was last called.

        `now` is on the packets' clock. Forwarders are included: keep the latest item for each `key`, from
        all meters, and give those to `earliest_clients`.
        """
        return self._update_tunnels(now)

    def resolver_use(
        self,
        protocol: DnsProtocol | None = None,
        *,
        skip_resolver: Callable[[bytes], bool] | None = None,
        changed_only: bool = False,
    ) -> list[ResolverUse]:
        """An item for each client, resolver and protocol.

        `skip_resolver` is asked once about each resolver's address. `changed_only` leaves out the items
        that have not grown since the last call that had it, for this protocol.
        """
        pairs = self._pairs()
        traffic = pairs["traffic"]
        wanted = pairs["dnscrypt"] == (protocol == "dnscrypt") if protocol else np.ones(len(pairs), bool)
        if changed_only:
            wanted &= traffic["changed"]
            traffic["changed"][wanted] = False
        chosen = np.flatnonzero(wanted)
        if skip_resolver:
            servers = as_addresses(traffic["ends"]["server"][chosen]).tolist()
            skipped = set(filter(skip_resolver, set(servers)))
            chosen = chosen[np.array([server not in skipped for server in servers], bool)]
        if not len(chosen):
            return []
        rows, answering = pairs[chosen], self.answering_addresses()
        details = zip(*(each.tolist() for each in (rows["dnscrypt"], rows["provider"])), strict=True)
        return [
            ResolverUse(  # type: ignore[misc]
                *fields,
                protocol="dnscrypt" if dnscrypt else "do53",
                provider=self._name(provider) if provider else None,
                answers=answers,
                client_is_resolver=fields[0] in answering,
            )
            for fields, (dnscrypt, provider), answers in zip(
                traffic_fields(rows["traffic"]), details, rows["traffic"]["answers"].tolist(), strict=True
            )
        ]

    def answering_addresses(self) -> set[bytes]:
        """The resolvers and forwarders: every address that has answered a query."""
        traffic = self._pairs()["traffic"]
        return set(as_addresses(traffic["ends"]["server"][traffic["answers"] > 0]).tolist())

    def resolvers(self, limit: int | None = None) -> list[Resolver]:
        """The addresses that were asked in the clear, the busiest first."""
        pairs = self._pairs()
        traffic, plain = pairs["traffic"], ~pairs["dnscrypt"]
        addresses = as_addresses(traffic["ends"]["server"][plain])
        servers, groups, clients = np.unique(addresses, return_inverse=True, return_counts=True)
        queries = np.bincount(groups, query_counts(traffic)[plain])
        answers = np.bincount(groups, traffic["answers"][plain])
        return [
            Resolver(servers[at].tobytes(), int(queries[at]), int(answers[at]), int(clients[at]))
            for at in np.argsort(-queries, kind="stable")[:limit]
        ]

    @property
    def counts(self) -> DnsCounts:
        state, control = self.state, self.state.control
        return DnsCounts(
            messages=int(control.messages),
            malformed=int(control.malformed),
            cut=int(control.cut),
            tcp_gaps=int(control.stream_gaps),
            unscored=int(control.unqueued),
            lost_pairs=int(state.pair_table.usage.lost),
            lost_domains=int(self._scoring.domain_table.usage.lost),
            lost_lookups=int(state.lookup_table.usage.lost + state.name_table.usage.lost),
            lost_streams=int(state.stream_table.usage.lost),
        )

    def _pairs(self) -> NDArray[np.void]:
        pairs: NDArray[np.void] = self._tables.pairs[: self.state.pair_table.usage.rows]
        return pairs

    def _update_tunnels(self, now: float) -> list[DnsTunnel]:
        domains = self._scoring.domains[: self._scoring.domain_table.usage.rows]
        suspects = np.flatnonzero(domains["suspected_us"])
        settled = domains["suspected_us"][suspects] + SETTLE_US <= now * SECOND_US
        due = suspects[(settled | domains["confirmed"][suspects]) & domains["traffic"]["changed"][suspects]]
        domains["confirmed"][due] = True
        domains["traffic"]["changed"][due] = False
        rows, changed = domains[due], []
        for index, row, fields in zip(due.tolist(), rows, traffic_fields(rows["traffic"]), strict=True):
            key, earlier = self._tunnels.get(index, (None, None))
            tunnel = describe(
                fields, row, earlier.domain if earlier and key == row["key"] else domain_of(row)
            )
            self._tunnels[index] = int(row["key"]), tunnel
            changed.append(tunnel)
        return changed

    def _name(self, number: int) -> str | None:
        """A stored name in lower case, unless a full table has given it up."""
        if number not in self._names:
            if len(self._names) == MAX_CACHED_NAMES:
                self._names.clear()
            stored = self._tables.names[number & ROW_MASK]
            self._names[number] = name_text(stored["text"]).lower() if stored["number"] == number else None
        return self._names[number]
