"""A capture process: it meters its share of the packets, and never waits for whoever reads the slices.

Its standard input is a Unix socket. Packet sockets arrive on it, each with a byte that numbers its interface,
and `messages.Message`s go back. When the other end stops writing, it hands over what is left and exits.
"""

import os
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterable
from functools import partial
from itertools import count
from math import inf

from dohwatch_flows.live.backlog import Backlog
from dohwatch_flows.live.messages import DnsReport, Message, SliceBatch
from dohwatch_flows.live.rings import Rings
from dohwatch_flows.meter import Meter
from dohwatch_flows.packets import SECOND_US
from dohwatch_flows.plain_dns.monitor import PlainDns
from dohwatch_flows.slices import Slices

LOOK_EVERY_S = 1.0  # at open connections; each look has their unfilled slices scored again
CLOSED_QUIET_S = 0.5  # for the packets that were under way when a connection closed
_BUSIEST_RESOLVERS, _BUSIEST_EVERY = 32, 5  # how many are listed, and at every how-many-th look
# Waking costs as much as metering hundreds of packets. So a nap is long, unless the ring could fill in it.
_SHORTEST_NAP_S, _NAP_S = 0.01, 0.05
_BURST_BYTES_A_S = 10**10 / 8
_GATHER_S = 0.25  # a batch costs milliseconds to make, judge and save, however small it is


class _Outbox(threading.Thread):
    def __init__(self, channel: socket.socket) -> None:
        super().__init__(daemon=True)
        self._channel = channel
        self._backlog = Backlog()
        self._lock = threading.Lock()
        self._dns: DnsReport | None = None
        self._closing = False

    def put(self, batches: Iterable[Slices], *, unfilled: bool = False) -> None:
        for slices in batches:
            batch = SliceBatch.of(slices, unfilled=unfilled)
            with self._lock:
                self._backlog.put(batch)

    def report(self, dns: DnsReport) -> None:
        with self._lock:
            self._dns = dns.after(self._dns) if self._dns else dns

    def close(self) -> None:
        self._closing = True
        self.join()

    def run(self) -> None:
        try:
            self._channel.sendall(Message().encoded())
            while True:
                closing = self._closing
                if not self._send_turn():
                    if closing:
                        return
                    time.sleep(_NAP_S)
        except ConnectionError:  # the reader was killed
            os._exit(0)

    def _send_turn(self) -> int:
        """Returns how many slices were left waiting."""
        with self._lock:
            batches, queued = self._backlog.take(time.monotonic()), len(self._backlog)
            skipped, self._backlog.skipped = self._backlog.skipped, 0
            dns, self._dns = self._dns, None
        if dns:
            self._channel.sendall(Message(queued=queued, dns=dns).encoded())
        for number, batch in enumerate(batches):
            unsent = sum(map(len, batches[number + 1 :]))
            self._channel.sendall(Message.of(batch, 0 if number else skipped, queued + unsent).encoded())
        return queued


def _place_next(channel: socket.socket, rings: Rings) -> bool:
    """Returns False if the other end has stopped."""
    try:
        number, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
    except ConnectionError:
        return False
    for descriptor in descriptors:
        with socket.socket(fileno=descriptor) as sock:
            rings.place(number[0], sock)
    return bool(number)


def dns_report(plain_dns: PlainDns, now: float, *, every_resolver: bool, busiest: bool) -> DnsReport:
    """Ordinary plain DNS is reported only with `every_resolver`, since most networks have much of it."""
    return DnsReport(
        plain_dns.changed_tunnels(now),
        plain_dns.resolver_use(None if every_resolver else "dnscrypt", changed_only=True),
        plain_dns.resolvers(_BUSIEST_RESOLVERS) if busiest else None,
        plain_dns.counts.lost_domains,
    )


def capture(channel: socket.socket, interfaces: int, ring_bytes: int, every_resolver: int) -> None:
    meter, rings, outbox = Meter(), Rings(interfaces, ring_bytes), _Outbox(channel)
    outbox.start()
    flush_at, nap_s = 0.0, min(max(ring_bytes / _BURST_BYTES_A_S / 2, _SHORTEST_NAP_S), _NAP_S)

    def meter_some() -> None:
        nonlocal flush_at
        if flush := time.monotonic() >= flush_at:
            flush_at = time.monotonic() + _GATHER_S
        with rings.packets(time.time()) as packets:
            outbox.put(meter.feed(rings.memory, packets, flush=flush))

    report = partial(dns_report, meter.plain_dns, every_resolver=bool(every_resolver))
    look_at, looks = time.monotonic(), count()
    while outbox.is_alive():
        meter_some()
        if time.monotonic() >= look_at:
            look_at = time.monotonic() + LOOK_EVERY_S
            outbox.put(meter.expire(rings.until_us / SECOND_US, CLOSED_QUIET_S))
            outbox.put(meter.peek(), unfilled=True)
            outbox.report(report(rings.until_us / SECOND_US, busiest=next(looks) % _BUSIEST_EVERY == 0))
        if select.select([channel], [], [], 0 if rings.behind else nap_s)[0] and not _place_next(
            channel, rings
        ):
            break
    stopped_us = time.time() * SECOND_US
    while rings.until_us < stopped_us:
        time.sleep(0 if rings.behind else nap_s)
        meter_some()
    outbox.put(meter.finish())
    outbox.report(report(inf, busiest=True))
    outbox.close()


if __name__ == "__main__":
    # systemd sends it to every process at once, but the agent still wants what is left.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    capture(socket.socket(fileno=sys.stdin.fileno()), *map(int, sys.argv[1:]))
