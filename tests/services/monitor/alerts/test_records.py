import json

from dohwatch.monitor.alerts.records import FIELDS, eve_line, json_line
from tests.services.monitor.alerts.samples import alert


def test_a_json_line_has_the_pair_and_the_fields_of_a_scan():
    line = json.loads(json_line(alert()))
    assert (len(line["id"]), line.keys()) == (16, FIELDS)
    assert line.items() >= {
        "format": 1, "event": "new", "severity": "medium", "time": "2023-11-14T22:13:20.250000+00:00",
        "sensor": "sensor-1", "connections": 1, "vlan": None, "verdict": "dns", "community_id": "1:1/50000",
    }.items()  # fmt: skip


def test_an_eve_record_has_suricatas_fields():
    record = json.loads(eve_line(alert("tunnel", vlan=10, ts=1_699_999_990.5)))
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
        "flow": {"start": "2023-11-14T22:13:10.500000+0000"},
    }
    assert (metadata["dohwatch_p_dns"], "dohwatch_target" in metadata) == (["0.99"], False)


def test_an_eve_record_leaves_out_what_is_not_known():
    record = json.loads(eve_line(alert(transport="quic", sni=None, listed=True)))
    assert (record["proto"], record["app_proto"], record["alert"]["severity"]) == ("UDP", "quic", 3)
    assert not record.keys() & {"vlan", "quic", "tls"}


def test_plain_dns_dnscrypt_and_retractions_have_their_own_signatures():
    plain = alert("tunnel", protocol="do53", transport="udp", sni=None, domain="t.example")
    dnscrypt = alert(protocol="dnscrypt", transport="udp")
    records = [json.loads(eve_line(each)) for each in (plain, dnscrypt, plain | {"event": "retracted"})]
    assert [(each["alert"]["signature_id"], each["app_proto"]) for each in records] == [
        (1853011, "dns"),
        (1853002, "failed"),
        (1853099, "dns"),
    ]
    assert "failed" not in records[1]
