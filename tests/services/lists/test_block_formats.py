"""Each format, in the real program that it is for."""

import json
import shutil
import socket
import subprocess
from contextlib import closing

import dns.message
import dns.query
import dns.rcode
import pytest

from dohwatch.lists.block_formats import FORMATS
from dohwatch.lists.blocks import MAX_NAME, Domain, Endpoint, Name, NameAt, Pair
from harness.live_link import ip
from harness.processes import Process
from tests.flows.traffic import quic_connection, tls_connection
from tests.flows.wire import merged, pcap
from tests.services.scanning.test_plain_dns import look_up

LONGEST = ("a" * 49 + ".") * 3 + "b" * 42 + ".example"
BLOCKS = [
    Endpoint("192.0.2.1", 853),
    Endpoint("2001:db8::1", 853),
    Pair("192.0.2.10", "192.0.2.1", 53),
    Pair("2001:db8::10", "2001:db8::1", 53),
    Name("doh.a.example"),
    Name("t.example"),
    NameAt("www.b.example", "192.0.2.2"),
    Domain("t.example"),
    Domain(LONGEST),
]


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def written(name, folder, blocks=BLOCKS):
    form = FORMATS[name]
    (path := folder / name).write_text(
        form.text([each for each in blocks if isinstance(each, form.kinds)], 9)
    )
    return path


def ran(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def gets_through(client, server, port, kind):
    family = socket.AF_INET6 if ":" in server else socket.AF_INET
    with closing(socket.socket(family, kind)) as listener, closing(socket.socket(family, kind)) as sender:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((server, port))
        if kind == socket.SOCK_STREAM:
            listener.listen()
        sender.bind((client, 0))
        sender.settimeout(30)
        try:
            sender.connect((server, port))
            return sender.send(b"a") == 1
        except (ConnectionRefusedError, PermissionError):
            return False


@needs("nft")
@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["TCP", "UDP"])
@pytest.mark.parametrize("prefix", ["192.0.2.", "2001:db8::"])
def test_nftables_refuses_what_is_blocked_until_an_export_without_it_is_loaded(
    prefix, kind, network, tmp_path
):
    server, other_server, client, other_client = addresses = [f"{prefix}{end}" for end in (1, 2, 10, 11)]
    ip(*(f"address add {address} dev lo" + " nodad" * (":" in address) for address in addresses))
    blocked = [(other_client, server, 853), (client, server, 53)]
    spared = [(client, server, 443), (client, other_server, 853), (other_client, server, 53)]
    ran("nft", "-c", "-f", written("nftables", tmp_path))
    ran("nft", "-f", written("nftables", tmp_path))
    assert [each for each in blocked + spared if gets_through(*each, kind)] == spared
    ran("nft", "-f", written("nftables", tmp_path, []))
    assert all(gets_through(*each, kind) for each in blocked)


@needs("suricata")
def test_suricata_loads_every_rule_and_matches_exactly_what_is_blocked(tmp_path):
    def tls(server, sni, port=443, build=tls_connection):
        return lambda client: build([80, -200], client=(client, 50000), server=(server, port), sni=sni)

    def plain(name, resolver="192.0.2.9"):
        return lambda client: look_up(name, client, resolver)

    blocked = [
        plain("www.example", "192.0.2.1"),
        *(tls("192.0.2.1", None, 853), tls("192.0.2.1", None, 853, quic_connection)),
        *(tls("192.0.2.9", "DoH.a.example"), tls("192.0.2.9", "doh.a.example", build=quic_connection)),
        *(tls("192.0.2.2", "www.b.example"), plain("t.example"), plain("aa.bb.T.example")),
    ]
    spared = [
        *(
            tls("192.0.2.1", "a.example"),
            tls("192.0.2.9", "www.b.example"),
            plain("www.example", "192.0.2.1"),
        ),
        *(tls("192.0.2.9", "nodoh.a.example"), tls("192.0.2.9", "doh.a.example.org")),
        *(plain("not.example"), plain("t.example.org")),
    ]
    clients = [f"192.0.2.{10 + number}" for number in range(len(blocked + spared))]
    capture = tmp_path / "in.pcap"
    capture.write_bytes(
        pcap(merged(*(make(each) for make, each in zip(blocked + spared, clients, strict=True))))
    )
    options = "-S", written("suricata", tmp_path), "-l", tmp_path, "--set", "unix-command.enabled=no"
    ran("suricata", *options, "--init-errors-fatal", "--runmode", "single", "-k", "none", "-r", capture)
    events = map(json.loads, (tmp_path / "eve.json").read_text().splitlines())
    assert {event["src_ip"] for event in events if "alert" in event} == set(clients[: len(blocked)])


def test_a_suricata_rule_keeps_its_number_when_others_come_and_go(tmp_path):
    one, every = (written("suricata", tmp_path, each).read_text() for each in (BLOCKS[4:5], BLOCKS))
    assert set(one.splitlines()) < set(every.splitlines())


@needs("named-checkzone")
@pytest.mark.parametrize("blocks", [BLOCKS, []], ids=["full", "empty"])
def test_bind_loads_the_zone_under_any_name(blocks, tmp_path):
    assert len(LONGEST) == MAX_NAME
    for origin in ("rpz.local", "z" * 40 + ".example"):
        assert "OK" in ran("named-checkzone", origin, written("rpz", tmp_path, blocks))


@needs("unbound")
def test_unbound_denies_exactly_the_names_in_the_zone(network, tmp_path):
    blocked, spared = ["doh.a.example", "t.example", "aa.bb.t.example"], ["a.example", "x.doh.a.example"]
    (tmp_path / "example").write_text("@ 60 SOA a. a. 1 1 1 1 1\n@ 60 NS a.\n* 60 A 192.0.2.1\n")
    (settings := tmp_path / "unbound.conf").write_text(
        f'server:\n username: ""\n chroot: ""\n pidfile: ""\n directory: "{tmp_path}"\n use-syslog: no\n'
        ' module-config: "respip iterator"\n verbosity: 1\n'
        'auth-zone:\n name: "example"\n zonefile: "example"\n for-downstream: no\n'
        f'rpz:\n name: "rpz.local"\n zonefile: "{written("rpz", tmp_path)}"\n'
    )
    with Process("unbound", "-d", "-c", settings) as unbound:
        unbound.until(lambda: "start of service" in unbound.log)
        codes = [
            dns.query.udp(dns.message.make_query(name, "A"), "127.0.0.1", timeout=30).rcode()
            for name in blocked + spared
        ]
    assert codes == [dns.rcode.NXDOMAIN] * len(blocked) + [dns.rcode.NOERROR] * len(spared)
