"""The capture that `dohwatch demo` scans: a minute of a small office. It is never among the lab's flows."""

import tempfile
from pathlib import Path

from dohwatch_common.errors import InputError
from lab.link import read_capture, write_capture
from lab.recorder import read_outcome, record
from lab.run import CAPTURE
from lab.scenario import CLIENT_NETWORK, SERVER_NETWORK, UNLIMITED, Link, Scenario, Tls, Visit, Wire
from lab.workloads.catalog import WORKLOADS

_SEED = "dohwatch-demo"
_LINK = Link(rtt_ms=24, jitter_ms=1, loss=0, mbit_per_s=100, mtu=1500, tap=0)
_TLS = Tls("1.3", "gcm", rsa=False, tickets=2)
_SECONDS = 45
# Each server's last address byte, port, front and wire.
_SERVERS: dict[str, tuple[int, int, str, Wire]] = {
    "www.news.example": (10, 443, "nginx", "h2"),
    "img.news.example": (11, 443, "go", "h3"),
    "search.shop.example": (12, 443, "caddy", "h2"),
    "api.weather.example": (20, 443, "haproxy", "h2"),
    "metrics.build.example": (21, 443, "nginx", "h1"),
    "broker.sensors.example": (30, 8883, "nginx", "tls"),
    "ns.office.example": (53, 53, "asyncio", "tls"),
    "dot.resolver.example": (54, 853, "unbound", "tls"),
    "cdn.quiet-harbor.example": (80, 443, "nginx", "h2"),
    "doh.resolver.example": (55, 443, "dnsdist", "h2"),
}
# For each host's last address byte: the client stack, workload, server and number of requests of its visits.
_HOSTS = {
    11: [
        ("chromium", "browser", "cdn.quiet-harbor.example", 14),
        ("chromium", "page-load", "www.news.example", 3),
        ("chromium", "small-objects", "img.news.example", 7),
        ("chromium", "autocomplete", "search.shop.example", 9),
    ],
    12: [("stubby", "browsing", "dot.resolver.example", 24), ("go", "polling", "api.weather.example", 12)],
    13: [
        ("dnss", "iodine-interactive", "doh.resolver.example", 66),
        ("go", "telemetry", "metrics.build.example", 8),
    ],
    14: [("asyncio", "plain-dns", "ns.office.example", 8), ("paho", "mqtt", "broker.sensors.example", 14)],
}


def _visit(client: str, workload: str, name: str, requests: int) -> Visit:
    host, port, server, wire = _SERVERS[name]
    return Visit(
        seed=f"{_SEED}/{name}",
        workload=workload,
        label=WORKLOADS[workload].label,
        client=client,
        server=server,
        wire=wire,
        name=name,
        address=f"{SERVER_NETWORK}.{host}",
        port=port,
        tls=_TLS,
        seconds=_SECONDS,
        requests=requests,
        reuse=UNLIMITED,
    )


def record_demo(out: Path) -> None:
    """Record the hosts at the same time, and merge what each saw."""
    scenarios = [
        Scenario(f"{_SEED}-{host}", _LINK, [_visit(*visit) for visit in visits], f"{CLIENT_NETWORK}.{host}")
        for host, visits in _HOSTS.items()
    ]
    with tempfile.TemporaryDirectory() as runs:
        folders = [
            Path(runs, scenario.name) for scenario in list(record(scenarios, Path(runs), len(scenarios)))
        ]
        for folder in folders:
            outcome = read_outcome(folder)
            if outcome is None or any(outcome.failures):
                raise InputError(
                    f"{folder.name} failed: {outcome.failures if outcome else 'it did not start'}"
                )
        write_capture(out, (packet for folder in folders for packet in read_capture(folder / CAPTURE)))
