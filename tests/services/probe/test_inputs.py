import csv
import json

import pytest

from dohwatch.probe.inputs import named_servers, read_servers
from dohwatch.probe.servers import Server
from dohwatch_common.errors import InputError

ROW = {
    "verdict": "dns",
    "transport": "tcp",
    "server_ip": "192.0.2.1",
    "server_port": 443,
    "sni": "a.example",
    "alpn": ["h2", "http/1.1"],
    "target": None,
    "listed": False,
    "suspected": None,
}


@pytest.fixture(params=["jsonl", "csv"])
def select(request, tmp_path):
    def read(*changes, tunnels=False):
        rows = [ROW | each for each in changes]
        with (tmp_path / "scan").open("w") as file:
            if request.param == "jsonl":
                file.writelines(json.dumps(row) + "\n" for row in rows)
            else:
                writer = csv.DictWriter(file, ROW)
                writer.writeheader()
                writer.writerows(row | {"alpn": "|".join(row["alpn"])} for row in rows)
        return read_servers(str(tmp_path / "scan"), tunnels=tunnels)

    return read


@pytest.mark.parametrize(
    ("row", "chosen"),
    [
        ({}, True),
        ({"listed": None}, True),
        ({"verdict": "undecided"}, True),
        ({"verdict": "undecided", "suspected": True}, True),
        ({"verdict": "undecided", "suspected": False}, False),
        ({"verdict": "other"}, False),
        ({"listed": True}, False),
        ({"transport": "udp"}, False),
    ],
)
def test_suspected_servers_are_chosen_once(select, row, chosen):
    assert select(row, row).servers == [Server("192.0.2.1", 443, "a.example", "tcp", True)] * chosen


def test_a_scan_without_findings_chooses_nothing(select):
    assert not select().servers


def test_a_tunnels_server_is_left_out_in_all_of_its_rows_unless_asked_for(select):
    rows = (
        {"sni": "b.example", "server_port": 8443},
        {"server_ip": "192.0.2.2"},
        {"verdict": "tunnel"},
        {"server_ip": "192.0.2.3", "sni": None},
    )
    assert [server.host for server in select(*rows).servers] == ["192.0.2.3"]
    assert len(select(*rows).tunnels) == 3
    assert len(select(*rows, tunnels=True).servers) == 4


def test_behind_a_proxy_the_target_is_chosen(select):
    selection = select({"target": "[2001:db8::1]:853", "alpn": ["dot"]}, {"target": "no such thing"})
    assert selection.servers == [Server("2001:db8::1", 853, "a.example", "tcp", False, via_proxy=True)]
    assert selection.unusable == 1


@pytest.mark.parametrize("row", [{"server_ip": "a.example"}, {"server_port": 70_000}, {"verdict": "maybe"}])
def test_a_bad_row_names_its_line(select, row):
    with pytest.raises(InputError, match=r"line [23]: "):
        select({}, row)


def test_a_plain_list(tmp_path):
    lines = """Servers
        A.example # ours
        [2001:db8::1]:8443
        https://b.example/Secret{?dns}
        c.example:853 at 192.0.2.1"""
    (tmp_path / "list").write_text(lines)
    assert read_servers(str(tmp_path / "list"), tunnels=False).servers == [
        Server("a.example", 443, over_http=True),
        Server("a.example", 853, over_http=False),
        Server("2001:db8::1", 8443),
        Server("b.example", 443, over_http=True, path="/Secret"),
        Server("192.0.2.1", 853, "c.example"),
    ]


@pytest.mark.parametrize(
    "text", ["192.0.2.0/24", "a.example:0", "a.example:99999", "ftp://a.example", "a b", ""]
)
def test_what_is_no_server_is_refused(text):
    with pytest.raises(ValueError, match=r"not a server|schemes"):
        named_servers(text)


@pytest.mark.parametrize(("port", "number"), [("", 443), (":8443", 8443)])
def test_a_url_at_an_address_keeps_its_name_and_its_path(port, number):
    assert named_servers(f"https://a.example{port}/secret at 2001:db8::1") == [
        Server("2001:db8::1", number, "a.example", over_http=True, path="/secret")
    ]
