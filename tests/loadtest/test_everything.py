import pytest

import dohwatch
from loadtest.everything.__main__ import NOISE_S, main, outgrows
from loadtest.everything.inputs import MAKERS


def test_growth_is_told_from_start_up_and_from_noise():
    sizes = 0, 100, 1000
    assert not outgrows(sizes, (0.3, 1.3, 11.0), NOISE_S)
    assert not outgrows(sizes, (0.4, 0.35, 1.0), NOISE_S)
    assert outgrows(
        sizes, (5.0, 5.5, 36.0), NOISE_S
    )  # as the size to the power of 1.8, but only 6.5 times in all


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("mixed", {"tcp", "quic", "doh.resolver.example"}),
        ("six wrappers", {"tcp", "quic", "doh.resolver.example"}),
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


def test_a_row_is_timed_at_three_sizes(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("loadtest.everything.__main__.SCALE", 2)
    main(["flows --format csv"], tmp_path)
    *_, row = capsys.readouterr().out.splitlines()
    assert row.startswith("| `flows --format csv` | mixed | 200,000 |")
    assert len(list(tmp_path.iterdir())) == 3
