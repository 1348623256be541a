from ipaddress import ip_network

import pytest

from dohwatch.detect.matching import Selector
from dohwatch.lists.allow import read_allow_list
from dohwatch_common.errors import InputError
from tests.conftest import ROOT
from tests.services.monitor.alerts.samples import row

OFFICE, QUAD9 = ip_network("10.0.0.0/8"), ip_network("9.9.9.9")


def test_an_allow_list_needs_both_ends_to_match(saved):
    allow = read_allow_list(
        saved("Sanctioned\n\nServer;Client;Note\n9.9.9.9;10.0.0.0/8;office\n2620:fe::fe;fd00::/8;\n")
    )
    assert allow.allows(row(client_ip="10.1.2.3", server_ip="9.9.9.9"))
    assert allow.allows(row(client_ip="fd00::1", server_ip="2620:fe::fe"))
    assert not allow.allows(row(client_ip="192.168.0.1", server_ip="9.9.9.9"))
    assert not allow.allows(row(client_ip="10.1.2.3", server_ip="8.8.8.8"))


@pytest.mark.parametrize(
    "text",
    [
        "10.0.0.0/8,9.9.9.9",
        '\ufeff"10.0.0.0/8"; "9.9.9.9"\r\n;\r\n',
        "10.0.0.0/8 , 9.9.9.9  # for every client, by order\n#10.0.0.1,8.8.8.8\n",
        "# Each client, and its server\nclient,server\n# 10.0.0.1,8.8.8.8\n10.0.0.0/8,9.9.9.9 # a, b\n",
        "# server,client\n9.9.9.9,10.0.0.0/8\n",
        '#,note,client,server\n1,"a # b, c",10.0.0.0/8,9.9.9.9\n',
        "note,client,server\nticket #12,10.0.0.0/8,9.9.9.9\n",
        "client,server,Name\n10.0.0.0/8,9.9.9.9,Quad9\n",
    ],
)
def test_headers_and_comments_are_optional(saved, text):
    assert read_allow_list(saved(text)).rules == (Selector(OFFICE, QUAD9),)


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("10.0.0.0/8,9.9.9.9:853", Selector(OFFICE, QUAD9, 853)),
        ("*,[2620:fe::fe]:443", Selector(None, ip_network("2620:fe::fe"), 443)),
        ("10.0.0.0/8,DNS.Quad9.net.", Selector(OFFICE, name="dns.quad9.net")),
        ("10.0.0.0/8,*.quad9.net:443", Selector(OFFICE, None, 443, "*.quad9.net")),
        ("10.0.0.0/8,9.9.9.9,853.0,dns.quad9.net", Selector(OFFICE, QUAD9, 853, "dns.quad9.net")),
        ("name,client,server\ndns.quad9.net,10.0.0.0/8,", Selector(OFFICE, name="dns.quad9.net")),
    ],
)
def test_a_rule_may_have_a_port_and_a_name(saved, text, rule):
    assert read_allow_list(saved(text)).rules == (rule,)


@pytest.mark.parametrize("first", ["client,server", "# no header"])
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("192.0.2.11/2,9.9.9.9", "has host bits set: write 192.0.2.11 or 192.0.0.0/2"),
        ("10.0.0.1,192.0.2.11/2", "has host bits set"),
        (",9.9.9.9", "is not an address or a CIDR range"),
        ("10.0.0.1,", "is not an address or a CIDR range"),
        ("10.0.0.1,9.9.9", "is not an address or a CIDR range"),
        ("10.0.0.1,9.9.9.9-9.9.9.11", "is not an address or a CIDR range"),
        ("laptop.example,9.9.9.9", "is not an address or a CIDR range"),
        ("10.0.0.1,nonsense", "is not an address, a range or a full name"),
        ("10.0.0.1,*", "is not an address, a range or a full name"),
        ("10.0.0.1,dns.*.example", "is not a host name"),
        ("10.0.0.1,9.9.9.9:70000", "is not a port"),
    ],
)
def test_a_bad_rule_is_refused_with_its_line(saved, first, line, words):
    with pytest.raises(InputError, match=f"line 2: .*{words}"):
        read_allow_list(saved(f"{first}\n{line}\n"))


def test_a_list_may_have_no_rules_but_an_emptied_file_is_refused(saved):
    assert not read_allow_list(saved("# none yet\n"))
    assert not read_allow_list(ROOT / "k8s/base/lists/allow.csv")
    with pytest.raises(InputError, match="is empty"):
        read_allow_list(saved(""))
