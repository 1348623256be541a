import json

import pytest

from dohwatch.lists.resolvers import read_resolvers
from dohwatch.probe.servers import Proof, Server
from dohwatch_flows.addresses import packed
from tests.services.command import run
from tests.services.probe.servers import LOOPBACK, web_server


def probe(*arguments, rows=()):
    return run("probe", *arguments, stdin="\n".join(map(json.dumps, rows)).encode())


def row(port, sni, verdict="undecided"):
    return {"verdict": verdict, "server_ip": LOOPBACK, "server_port": port, "sni": sni, "alpn": ["h2"]}


@pytest.fixture
def as_list(tmp_path):
    def read(text):
        (tmp_path / "proven").write_text(text)
        resolvers = read_resolvers(tmp_path / "proven")
        return lambda name, address, port: resolvers.evidence(name, (), port, False, packed(address)).listed

    return read


def test_a_scans_output_becomes_a_list_of_what_was_proven(identity, unbound, as_list):
    doh, dot = unbound
    with web_server(identity, lambda *_: (200, {}, [b"Welcome"])) as site:
        rows = row(doh, "bank.example"), row(site.server_port, "shop.example")
        done = probe(
            "--from", "-", "--timeout", "30", rows=[*rows, row(dot, "a.example") | {"alpn": ["dot"]}]
        )
    assert done.returncode == 0, done.stderr
    listed = as_list(done.stdout)
    assert listed("bank.example", LOOPBACK, doh)
    assert listed("a.example", LOOPBACK, dot)
    assert not listed("bank.example", "192.0.2.1", doh)  # the client may have forged the name
    assert not listed("shop.example", LOOPBACK, site.server_port)
    assert "2 of 3 answered" in done.stderr
    assert "silence proves nothing" in done.stderr


def test_a_tunnels_server_is_sent_nothing_and_the_empty_list_is_valid(resolver, as_list):
    done = probe("--from", "-", rows=[row(resolver.server_port, "t.example", "tunnel")])
    assert (done.returncode, resolver.names) == (0, [])
    assert "--tunnels asks it" in done.stderr
    assert not as_list(done.stdout)("t.example", LOOPBACK, resolver.server_port)


def test_one_bad_server_stops_the_command_before_anything_is_sent(resolver):
    done = probe(f"{LOOPBACK}:{resolver.server_port}", "192.0.2.0/24")
    assert (done.returncode, done.stdout, resolver.names) == (2, "", [])


def test_a_name_that_was_looked_up_counts_at_any_address_but_not_for_subdomains(as_list):
    listed = as_list(Proof(Server("a.example", 443), "192.0.2.1", "DoH", "NXDOMAIN").list_line())
    assert listed("a.example", "192.0.2.2", 443)
    assert not listed("www.a.example", "192.0.2.1", 443)


def test_a_files_name_is_not_looked_up_as_a_server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scan.invalid").touch()
    done = run("probe", "scan.invalid")
    assert (done.returncode, done.stdout, "--from" in done.stderr) == (2, "", True)
