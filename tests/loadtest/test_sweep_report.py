import msgspec
import pytest

from dohwatch_scheduler.decision import Policy
from loadtest.sweep_report import GAUGES, Point, Sweep, crossover, misses, report


def place(load=0, local_ms=10.0, edge_ms=10.0, **dpsa):
    gauges = dict(zip(GAUGES, (20_000, 4000, 4000, 0.001), strict=True))
    latency = {Policy.LOCAL: local_ms, Policy.EDGE: edge_ms}
    at = {p: Point(0, load, p, 1, 1, latency.get(p, 10.0), latency.get(p, 10.0), 0.5, gauges) for p in Policy}
    at[Policy.DPSA] = msgspec.structs.replace(at[Policy.DPSA], **dpsa)
    return at


def test_the_crossover_lies_between_the_points_around_it():
    assert crossover({0: place(local_ms=5), 40: place(local_ms=8), 80: place(local_ms=16)}) == pytest.approx(
        50
    )
    assert crossover({0: place(local_ms=5), 80: place(local_ms=9)}) is None
    assert crossover({0: place(local_ms=11), 80: place(local_ms=None)}) == 0


def test_each_target_can_be_missed():
    assert misses(place(p99_ms=12, answered=0.9)) == []
    assert misses(place(p99_ms=12.1, answered=0.89, met=0.99)) == ["throughput", "p99", "deadlines"]


def test_a_saved_sweep_is_drawn_and_tabled(tmp_path, capsys):
    points = [*place(0, local_ms=5).values(), *place(80, local_ms=15).values()]
    (tmp_path / "sweep.json").write_bytes(msgspec.json.encode(Sweep(1, "paper", 100, 8, 100, points)))
    report(tmp_path)
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert "Crossover at 0 ms: 40% CPU load" in capsys.readouterr().out
