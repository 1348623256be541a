from dataclasses import replace
from math import log

import pytest

import dohwatch
from loadtest.everything.__main__ import main
from loadtest.everything.features import FEATURES, Feature
from loadtest.everything.inputs import MAKERS
from loadtest.scan import Cost

CURVES = {
    "flat": (False, lambda size: 158 + size / 1000),
    "linear": (False, lambda size: 5 + size),
    "n log n": (False, lambda size: 5 + size * log(size * 1000)),
    "linear, once it passes the start-up peak": (False, lambda size: max(700, 300 + 100 * size)),
    "a square": (True, lambda size: 700 + 4 * size**2),
    "a square under a linear cost": (True, lambda size: 5 + size + size**2 / 2),
    "to the power of 1.7": (True, lambda size: 5 + size**1.7),
}


@pytest.mark.parametrize("field", ["cpu_s", "peak_mib"])
@pytest.mark.parametrize("name", CURVES)
def test_growth_is_told_from_start_up(tmp_path, capsys, monkeypatch, name, field):
    fails, curve = CURVES[name]

    def make(path, count):
        return path.write_bytes(bytes(count))

    def run(path):
        return Cost(1, 1, 1)._replace(**{field: curve(path.stat().st_size / 100)})

    monkeypatch.setitem(MAKERS, "zeros", make)
    assert main([Feature(name, run, "zeros", 100)], tmp_path) == fails
    assert ("OUTGROWS" in capsys.readouterr().out) == fails


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("mixed", {"tcp", "quic", "doh.resolver.example"}),
        ("six wrappers", {"tcp", "quic", "doh.resolver.example"}),
        ("TZSP", {"tcp", "quic", "doh.resolver.example"}),
        ("two halves", {"tcp", "quic", "doh.resolver.example"}),
        ("lz4", {"tcp", "quic"}),
        ("gzip", {"tcp", "quic"}),
        ("zstd", {"tcp", "quic"}),
        ("QUIC only", {"quic", "img.news.example"}),
        ("tiny flows", {"cdn.quiet-harbor.example"}),
    ],
)
def test_the_inputs_are_metered_as_the_traffic_that_they_stand_for(tmp_path, shape, expected):
    packets = MAKERS[shape](tmp_path / "input", 2200)
    table = dohwatch.scan(tmp_path / "input", all=True)
    assert table.notices == []
    assert sum(kind.packets for kind in table.coverage.traffic) == packets
    assert sum(row.packets for row in table) > 0.98 * packets
    assert len({row.community_id for row in table}) == len(table) >= 24
    assert expected <= {each for row in table for each in (row.transport, row.sni)}


@pytest.mark.parametrize(("shape", "ends"), [("many clients", (600, 1, 1)), ("many servers", (1, 600, 600))])
def test_short_connections_are_findings_of_their_own(tmp_path, shape, ends):
    connections = MAKERS[shape](tmp_path / "input", 600)
    rows = list(dohwatch.scan(tmp_path / "input", all=True))
    counts = (len({getattr(row, field) for row in rows}) for field in ("client_ip", "server_ip", "sni"))
    assert (connections, *counts) == (600, *ends)
    assert {row.records for row in rows} == {16}
    assert sum(row.verdict == "dns" for row in rows) > 0.9 * connections


def test_plain_dns_holds_a_tunnel_for_every_tenth_client(tmp_path):
    MAKERS["plain DNS"](tmp_path / "input", 2000)
    assert [row.domain for row in dohwatch.scan(tmp_path / "input")] == ["tunnel0.net", "tunnel10.net"]


def test_a_row_is_timed(tmp_path, capsys):
    (feature,) = (each for each in FEATURES if "flows --format csv" in each.title)
    main([replace(feature, usual=2200)], tmp_path)
    *_, row = capsys.readouterr().out.splitlines()
    assert row.startswith("| `flows --format csv` | mixed | 2,200 |")
