from dohwatch.detect.result import Connection
from dohwatch.detect.sample import sample_of
from dohwatch.monitor.alerts.records import alert_of
from dohwatch.monitor.alerts.tracker import AlertTracker
from harness.processes import wait_for

NOW = 1_700_000_000.25


def row(verdict="dns", client=1, at=NOW, port=50000, vlan=0, **changes):
    fields = {
        "id": port, "verdict": verdict, "protocol": "doh", "p_dns": 0.99, "p_tunnel": 0.5, "basis": "model",
        "reason": "its sizes and timing are those of DNS", "model": "compact", "ts": at, "transport": "tcp",
        "client_ip": f"10.0.0.{client}", "client_port": port, "server_ip": "192.0.2.1", "server_port": 443,
        "community_id": f"1:{client}/{port}", "sni": "a.example", "alpn": ("h2",), "target": None,
        "packets": 30, "bytes": 9000, "records": 20, "listed": False, "allowed": False, "last_ts": at,
        "bytes_up": 3000, "bytes_down": 6000, "segment": vlan, "sample": sample_of([80, -200], [0.0, 9.0]),
    }  # fmt: skip
    return Connection(**fields | changes)


def alert(verdict="dns", **changes):
    tracker = AlertTracker(60, 1)
    tracker.note(row(verdict, **changes), None)
    return alert_of(*next(tracker.release(NOW)), NOW, "sensor-1")


def clients(alerts):
    return [int(each["client_ip"].rpartition(".")[2]) for each in alerts]


def counts(delivery, name):
    """Sent, dropped and waiting."""
    return next((each.sent, each.dropped, each.waiting) for each in delivery.statuses(0) if each.name == name)


def settled(delivery):
    wait_for(lambda: not any(each.waiting for each in delivery.statuses(0)), "every alert's delivery", 60)
