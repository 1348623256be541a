import json

from dohwatch.monitor.alerts.records import eve_line, json_line, webhook_body
from tests.services.monitor.alerts.samples import alert


def test_a_json_line_has_the_pair_and_the_fields_of_a_scan():
    line = json.loads(json_line(alert()))
    assert len(line["id"]) == 16
    assert line.items() >= {
        "format": 1, "event": "new", "severity": "medium", "time": "2023-11-14T22:13:20.250000+00:00",
        "sensor": "sensor-1", "connections": 1, "vlan": None, "verdict": "dns", "community_id": "1:1/50000",
    }.items()  # fmt: skip


def test_an_eve_record_has_suricatas_fields():
    record = json.loads(eve_line(alert("tunnel", vlan=10)))
    metadata = record["alert"].pop("metadata")
    assert record == {
        "timestamp": "2023-11-14T22:13:20.250000+0000",
        "event_type": "alert",
        "host": "sensor-1",
        "vlan": [10],
        "src_ip": "10.0.0.1",
        "src_port": 50000,
        "dest_ip": "192.0.2.1",
        "dest_port": 443,
        "proto": "TCP",
        "community_id": "1:1/50000",
        "alert": {
            "action": "allowed",
            "gid": 1,
            "signature_id": 1853001,
            "rev": 1,
            "signature": "DOHWATCH Tunnel in encrypted DNS",
            "category": "Potentially Bad Traffic",
            "severity": 1,
        },
        "app_proto": "tls",
        "tls": {"sni": "a.example"},
    }
    assert (metadata["dohwatch_p_dns"], "dohwatch_target" in metadata) == (["0.99"], False)


def test_an_eve_record_leaves_out_what_is_not_known():
    record = json.loads(eve_line(alert(transport="quic", sni=None, listed=True)))
    assert (record["proto"], record["app_proto"], record["alert"]["severity"]) == ("UDP", "quic", 3)
    assert not record.keys() & {"vlan", "quic", "tls"}


def test_a_chat_service_is_shown_no_name():
    body = json.loads(webhook_body(alert(sni="<!channel>", target="<!here>:1", server_ip="fd00::1")))
    assert body["text"].startswith("Encrypted DNS to a resolver on no list: 10.0.0.1 to [fd00::1]:443; ")
    assert ("<" in body["text"], body["sni"]) == (False, "<!channel>")
