"""Runs a capture through the live path on the capture's own clock, with no sockets."""

import io
from collections import Counter
from functools import cache
from math import inf

import numpy as np

from dohwatch.detect.allow import AllowList
from dohwatch.detect.detector import Detector
from dohwatch.detect.lists import Lists
from dohwatch.inference.slices import record_evidence
from dohwatch.monitor.alerts.tracker import AlertTracker
from dohwatch.monitor.connections import ConnectionTracker
from dohwatch.scanning.captures import Scan
from dohwatch_flows.live.worker import CLOSED_QUIET_S
from dohwatch_flows.meter import Meter
from dohwatch_models import bundle
from dohwatch_models.evidence import EVIDENCE, SURE
from harness.live_link import chunks_of
from tests.flows.traffic import tls_connection
from tests.flows.wire import merged, pcap

DNS, TUNNEL, WEB = [80, -200], [250, -266], [80, -9000]


@cache
def compact():
    return bundle.load("compact")


def by_size(slices):
    """In place of a model: a large answer is no DNS, and a large question is a tunnel's."""
    evidence, flows = np.zeros(len(slices), EVIDENCE), slices.flows
    for row, sizes in enumerate(np.split(flows.sizes, flows.offsets[1:-1])):
        if len(sizes) > 1:
            evidence[row]["records"], evidence[row]["http"] = len(sizes), -SURE
            evidence[row]["dns"] = -SURE if WEB[1] in sizes else SURE
            evidence[row]["tunnel"] = SURE if TUNNEL[0] in sizes else -SURE
    return evidence


def look_ups(clients, start):
    """A capture in which each of these hosts asks one server one query."""

    def one(n):
        client, sizes = (f"10.0.0.{n}", 1000), [80 + n, -200 - 3 * n]
        return tls_connection(sizes, client=client, sni="a.example", start=start + n)

    return pcap(merged(*map(one, clients)))


def scanned(capture, names=True):
    """The rows of TLS and QUIC, which are all that a `Follower` follows."""
    rows = Scan(compact(), names=names).read([capture]).rows()
    return [row for row in rows if row.protocol not in ("do53", "dnscrypt")]


class Follower:
    """`evidence` stands in for the model, given the slices."""

    def __init__(self, evidence=None, names=True, allow=None):
        model = compact()
        self._evidence = evidence or (lambda slices: record_evidence(model, None, slices))
        self._meter = Meter()
        self.findings, self.alerts, self.now = AlertTracker(3600, 10**6), [], 0
        detector = Detector(model.card, Lists(allow=allow or AllowList()), names=names)
        self.tracker = ConnectionTracker(detector, self.findings, 10_000)

    def follow(self, capture):
        for buffer, packets in chunks_of(io.BytesIO(capture) if isinstance(capture, bytes) else capture):
            for second in np.split(packets, np.flatnonzero(np.diff(packets["ts_us"] // 10**6)) + 1):
                self.now = int(second["ts_us"][-1]) // 10**6 + 1
                self._add(self._meter.feed(buffer, second))
                self.wait(0)
        return self

    def wait(self, seconds):
        self.now += seconds
        self._add(self._meter.expire(self.now, CLOSED_QUIET_S))
        self._add(self._meter.peek(), unfilled=True)
        self.tracker.settle(self.now)
        self._add([])
        return self

    def finish(self):
        self._add(self._meter.finish())
        self.tracker.settle(inf)
        self._add([])
        return self

    def _add(self, batches, unfilled=False):
        for slices in batches:
            self.tracker.add(slices, np.full(len(slices), unfilled), self._evidence(slices), self.now)
        self.alerts += [(alert.event, alert.row) for _, alert in self.findings.release(self.now)]


def findings(pairs):
    """The verdict and number of connections, by client and server."""
    return {
        ends_of(pair.example): (pair.example.verdict, pair.connections) for pair in pairs if pair.connections
    }


def findings_of_scan(rows):
    counts, tunnels = Counter(map(ends_of, rows)), {ends_of(row) for row in rows if row.verdict == "tunnel"}
    return {ends: ("tunnel" if ends in tunnels else "dns", count) for ends, count in counts.items()}


def ends_of(row):
    return row.client_ip, row.server_ip, row.server_port
