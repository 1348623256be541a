"""Rows for what the meter reads in the clear: tunnels on port 53, DNSCrypt, and outside resolvers."""

from ipaddress import ip_address

from dohwatch.detect.lists import Lists
from dohwatch.detect.result import VLAN_BITS, Connection, Protocol, Verdict
from dohwatch_flows.addresses import address_text, community_id
from dohwatch_flows.plain_dns.monitor import ResolverUse
from dohwatch_flows.plain_dns.traffic import DnsTraffic
from dohwatch_flows.plain_dns.tunnels import DnsTunnel


class PlainDnsRules:
    """No model takes part, so the rows have no probabilities. Their `id` is for the caller to set."""

    def __init__(self, model: str, lists: Lists, *, names: bool) -> None:
        self._model, self._lists, self._names = model, lists, names

    def is_own(self, address: bytes) -> bool:
        """So is a stub resolver on loopback, whose upstream queries are judged by themselves."""
        text = address_text(address)
        return text in self._lists.own_resolvers or ip_address(text).is_loopback

    def tunnel(self, tunnel: DnsTunnel) -> Connection:
        reason, *_ = tunnel.evidence
        row = self._row(tunnel, "tunnel", "do53", reason.removesuffix("."), None)
        row.domain = tunnel.domain or None
        row.evidence = (*tunnel.evidence, *(f"Sample name: {name}" for name in tunnel.samples))
        return row

    def use(self, use: ResolverUse) -> Connection | None:
        """None for ordinary DNS that bypasses nothing, such as the upstream queries of an own resolver."""
        if use.protocol == "dnscrypt":
            reason = f"DNSCrypt to {use.provider}" if use.provider else "its messages are DNSCrypt's"
        elif self._lists.own_resolvers and not (self.is_own(use.server_ip) or self._is_own_client(use)):
            reason = "plain DNS to a resolver that is not the network's own"
        else:
            return None
        row = self._row(use, "dns", use.protocol, reason, use.provider)
        row.evidence = (f"Queries: {use.queries:,}. Answers: {use.answers:,}.",)
        row.allowed = self._lists.allows(row)
        return row

    def _is_own_client(self, use: ResolverUse) -> bool:
        return address_text(use.client_ip) in self._lists.own_resolvers

    def _row(
        self, traffic: DnsTraffic, verdict: Verdict, protocol: Protocol, reason: str, provider: str | None
    ) -> Connection:
        ends = traffic.client_ip, traffic.client_port, traffic.server_ip, traffic.server_port
        name = provider and provider.removeprefix("2.dnscrypt-cert.")
        known = self._lists.resolvers.evidence(name, (), None, False, traffic.server_ip).listed
        return Connection(
            None,
            verdict,
            protocol,
            None,
            None,
            "content",
            reason,
            self._model,
            ts=traffic.ts,
            transport="tcp" if traffic.tcp else "udp",
            client_ip=address_text(traffic.client_ip),
            client_port=traffic.client_port,
            server_ip=address_text(traffic.server_ip),
            server_port=traffic.server_port,
            community_id=community_id(*ends, not traffic.tcp),
            sni=None,
            alpn=(),
            target=None,
            packets=traffic.packets,
            bytes=traffic.bytes_up + traffic.bytes_down,
            records=traffic.queries,
            listed=(known or self.is_own(traffic.server_ip)) if self._names else None,
            allowed=False,
            last_ts=traffic.last_ts,
            bytes_up=traffic.bytes_up,
            bytes_down=traffic.bytes_down,
            segment=traffic.tunnel << VLAN_BITS | traffic.vlan,
        )
