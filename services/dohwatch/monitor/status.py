"""How watching is going, so that finding nothing can be told from seeing nothing."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Literal, get_args

from msgspec import Struct
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dohwatch.detect.finding import SEVERITIES, Severity
from dohwatch.detect.report import PlainResolver
from dohwatch.monitor.alerts.delivery import SinkStatus

InterfaceState = Literal["up", "silent", "down", "missing"]

WARN_EVERY_S = 60
# Any network has a few flawed connections, such as those that get no answer.
_NOTABLE_SHARE, _ENOUGH_CONNECTIONS = 0.05, 1000
_FLAWS = {
    "gaps": "lacked packets; a mirror port may be losing some",
    "one_way": "were seen in one direction only, where DNS could hide",
    "snapped": "had packets cut short, where DNS could hide",
    "evicted": "were ended early, because the flow table was full",
}

log = logging.getLogger(__name__)


class InterfaceStatus(Struct):
    name: str
    state: InterfaceState
    packets: int = 0
    dropped: int = 0  # of those, by the kernel, for lack of room in a ring


class Status(Struct, kw_only=True):
    """Counts are since the agent started."""

    interfaces: list[InterfaceStatus]
    restarts: int  # of capture processes
    connections: int
    flawed: dict[str, int]
    slices: int
    skipped_slices: int
    queued_slices: int
    forgotten: int  # findings and pooled tallies that had to make room
    plain_resolvers: list[PlainResolver] = []  # the busiest
    capped_alerts: int  # waiting for the rate cap
    sinks: list[SinkStatus]
    lists: list[str]
    broken_lists: dict[str, str]
    save_failures: int
    names: bool = True  # false if what identifies a server as a resolver is ignored
    model: str = ""  # the one in force


class LossWarnings:
    """Logs each kind of loss when it first shows, and then sums it up at intervals."""

    def __init__(self) -> None:
        self._told: Counter[str] = Counter()
        self._quiet_until: dict[str, float] = {}
        self._connections: Counter[str] = Counter()

    def check(self, status: Status, now: float) -> None:
        for each in status.interfaces:
            advice = "raise --buffer-mib or --capture-workers, or narrow --filter"
            self._warn(f"packets on {each.name} were dropped by the kernel; {advice}", each.dropped, now)
        self._warn("slices were skipped, since judging cannot keep up", status.skipped_slices, now)
        self._warn("findings and tallies were forgotten to make room", status.forgotten, now)
        for sink in status.sinks:
            self._warn(f"alerts for {sink.name} were dropped", sink.dropped, now)
        for flaw, count in status.flawed.items():
            words = f"connections {_FLAWS[flaw]}"
            flawed, of = count - self._told[words], status.connections - self._connections[flaw]
            if flawed > _NOTABLE_SHARE * of:
                self._warn(words, count, now)
            elif of >= _ENOUGH_CONNECTIONS:
                self._told[words] = count
            if self._told[words] == count and (flawed or of >= _ENOUGH_CONNECTIONS):
                self._connections[flaw] = status.connections

    def _warn(self, words: str, total: int, now: float) -> None:
        if total > self._told[words] and now >= self._quiet_until.get(words, 0):
            log.warning("%s %s", f"{total - self._told[words]:,}", words)
            self._told[words], self._quiet_until[words] = total, now + WARN_EVERY_S


class WatchMetrics(Collector):
    def __init__(
        self, status: Callable[[], Status], open_findings: Callable[[], Mapping[Severity, int]]
    ) -> None:
        self._status, self._open_findings = status, open_findings

    def collect(self) -> Iterator[Metric]:
        status, findings = self._status(), self._open_findings()
        links, sinks = status.interfaces, status.sinks
        counter, gauge = CounterMetricFamily, GaugeMetricFamily
        packets, dropped = {one.name: one.packets for one in links}, {one.name: one.dropped for one in links}
        yield _family(counter, "capture_packets", "Packets that passed the filter", "interface", packets)
        yield _family(counter, "capture_dropped_packets", "Those that found no room", "interface", dropped)
        states = gauge("dohwatch_capture_state", "1 for the state it is in", labels=["interface", "state"])
        for link in links:
            for state in get_args(InterfaceState):
                states.add_metric([link.name, state], link.state == state)
        yield states
        yield counter("dohwatch_capture_restarts", "Capture processes that ended", status.restarts)
        yield counter("dohwatch_live_connections", "TLS and QUIC connections", status.connections)
        yield _family(counter, "live_flawed_connections", "Those not seen whole", "flaw", status.flawed)
        yield counter("dohwatch_live_slices", "Slices judged", status.slices)
        yield counter("dohwatch_live_skipped_slices", "Slices skipped in overload", status.skipped_slices)
        yield gauge("dohwatch_live_queued_slices", "Slices waiting", status.queued_slices)
        yield counter("dohwatch_live_forgotten", "Findings and tallies that made room", status.forgotten)
        by_severity: dict[str, int] = {each: findings.get(each, 0) for each in SEVERITIES}
        yield _family(gauge, "findings", "Open findings", "severity", by_severity)
        yield _family(counter, "alerts", "Alerts delivered", "sink", {one.name: one.sent for one in sinks})
        yield _family(
            counter, "alerts_dropped", "Alerts lost", "sink", {one.name: one.dropped for one in sinks}
        )
        waiting = status.capped_alerts + max(one.waiting for one in sinks)
        yield gauge("dohwatch_alerts_waiting", "For the rate cap or the slowest receiver", waiting)
        broken = {name: name in status.broken_lists for name in status.lists}
        yield _family(gauge, "list_broken", "1 while an older version is in use", "list", broken)
        yield counter("dohwatch_state_save_failures", "Failed writes of the state", status.save_failures)


def _family(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    meaning: str,
    label: str,
    values: Mapping[str, float],
) -> Metric:
    family = kind(f"dohwatch_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
