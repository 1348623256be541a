from dohwatch.alerts.book import Book, Sighting
from dohwatch.alerts.records import alert_of
from dohwatch.findings.result import Connection
from dohwatch.findings.sample import sample_of

NOW = 1_700_000_000.25


def sighting(verdict="dns", client=1, at=NOW, port=50000, vlan=0, **changes):
    fields = {
        "id": port, "verdict": verdict, "protocol": "doh", "p_dns": 0.99, "p_tunnel": 0.5, "basis": "model",
        "reason": "its sizes and timing are those of DNS", "model": "compact", "ts": at, "transport": "tcp",
        "client_ip": f"10.0.0.{client}", "client_port": port, "server_ip": "192.0.2.1", "server_port": 443,
        "community_id": f"1:{client}/{port}", "sni": "a.example", "alpn": ("h2",), "target": None,
        "packets": 30, "bytes": 9000, "records": 20, "listed": False, "allowed": False,
    }  # fmt: skip
    return Sighting(Connection(**fields | changes), sample_of([80, -200], [0.0, 9.0]), vlan, vlan, at)


def alert(verdict="dns", **changes):
    book = Book(60, 1)
    book.note(sighting(verdict, **changes), None, verdict)
    return alert_of(*next(book.release(NOW)), NOW, "sensor-1")
