"""Keeps the findings of plain DNS and DNSCrypt in step with what the capture processes report."""

from collections import Counter, OrderedDict
from collections.abc import Hashable
from typing import TypeVar

from dohwatch.detect.detector import Detector
from dohwatch.detect.finding import Counted
from dohwatch.detect.report import MAX_PLAIN_RESOLVERS, PlainResolver
from dohwatch.detect.result import Connection
from dohwatch.monitor.alerts.tracker import AlertTracker
from dohwatch_flows.addresses import address_text
from dohwatch_flows.live.messages import DnsReport
from dohwatch_flows.plain_dns.monitor import Resolver
from dohwatch_flows.plain_dns.tunnels import DnsTunnel, earliest_clients

Value = TypeVar("Value")

MAX_TUNNELS, MAX_COUNTED = 2_000, 200_000  # the longest unchanged make room; their findings stay


class PlainDnsTracker:
    """A meter's totals only grow, so each report takes the place of the one before."""

    def __init__(self, detector: Detector, alerts: AlertTracker) -> None:
        self._detector, self._alerts = detector, alerts
        self._tunnels: OrderedDict[Hashable, DnsTunnel] = OrderedDict()
        self._counted: OrderedDict[Hashable, Counted] = OrderedDict()
        self._resolvers: dict[int, list[Resolver]] = {}
        self._losses: dict[int, int] = {}

    @property
    def resolvers(self) -> list[PlainResolver]:
        """The busiest, over all meters. Each client and resolver are seen by one meter only."""
        queries: Counter[bytes] = Counter()
        clients: Counter[bytes] = Counter()
        for resolver in (each for own in self._resolvers.values() for each in own):
            queries[resolver.server_ip] += resolver.queries
            clients[resolver.server_ip] += resolver.clients
        busiest = queries.most_common(MAX_PLAIN_RESOLVERS)
        return [PlainResolver(address_text(address), count, clients[address]) for address, count in busiest]

    @property
    def forgotten(self) -> int:
        return sum(self._losses.values())

    def add(self, meter: int, report: DnsReport) -> None:
        rules = self._detector.plain_dns
        if report.resolvers is not None:
            self._resolvers[meter] = report.resolvers
        self._losses[meter] = report.forgotten
        for use in report.uses:
            if row := rules.use(use):
                self._note((meter, use.client_ip, use.server_ip, row.segment, use.protocol), row)
        if not report.tunnels:
            return
        for tunnel in report.tunnels:
            _refresh(self._tunnels, (meter, tunnel.key), tunnel, MAX_TUNNELS)
        changed, earliest = (
            set(map(id, report.tunnels)),
            set(map(id, earliest_clients(self._tunnels.values()))),
        )
        for key, tunnel in self._tunnels.items():
            if id(tunnel) in earliest and id(tunnel) in changed:
                self._note(key, rules.tunnel(tunnel))
            elif id(tunnel) not in earliest and key in self._counted:
                row = rules.tunnel(tunnel)
                row.verdict, row.reason = "other", "this host only forwarded another client's queries"
                self._note(key, row)

    def _note(self, key: Hashable, row: Connection) -> None:
        if counted := self._alerts.note(row, self._counted.pop(key, None)):
            _refresh(self._counted, key, counted, MAX_COUNTED)


def _refresh(table: OrderedDict[Hashable, Value], key: Hashable, value: Value, capacity: int) -> None:
    table[key] = value
    table.move_to_end(key)
    if len(table) > capacity:
        table.popitem(last=False)
