import json

import numpy as np
import pytest

from dohwatch.datasets.reading import read_dataset
from dohwatch.evaluate.figures import figures, per_host, share
from dohwatch.evaluate.outcomes import judged
from dohwatch.evaluate.scored import scored_captures
from dohwatch_models.card import ModelCard
from dohwatch_models.manifest import Thresholds
from tests.services.monitor.following import DNS, TUNNEL, WEB, by_size


@pytest.fixture
def counted(tmp_path):
    """The figures of flows given as (label, what they look like, other fields)."""

    def count(*cases):
        lines = [json.dumps({"label": label, "sizes": sizes, **fields}) for label, sizes, fields in cases]
        (tmp_path / "flows.jsonl").write_text("\n".join(lines))
        card = ModelCard("", Thresholds())
        outcomes = judged(scored_captures(read_dataset([tmp_path / "flows.jsonl"]), by_size, card), card)
        return figures(outcomes, outcomes)

    return count


def fraction(found):
    return found.hits, found.of


def test_figures_are_means_over_sources_of_flows_long_enough(counted):
    found = counted(
        *[("dns", DNS * 9, {"source": "a"})] * 3,
        ("dns", WEB * 9, {"source": "b"}),
        ("dns", DNS, {"source": "b"}),
        *[("other", WEB * 9, {"source": "c"})] * 3,
        ("other", DNS * 9, {"source": "c"}),
    )
    rates = found.rates["flow by flow"]
    assert (rates.mean_recall, rates.recall.rate, rates.false_alarms.rate) == (0.5, 0.75, 0.25)
    assert found.mean_recall_at["1.0%"] == 0
    assert (found.false_findings, found.hosts) == (1, 1)
    assert list(found.pairs) == ["without names"]


def test_flows_that_show_their_server_are_also_counted_with_names(counted):
    shown = [{"sni": "dns.google"}, {"sni": "www.example", "server_ip": "hidden"}, {"server_port": 853}, {}]
    found = counted(*(("dns", DNS * 2, server) for server in shown))
    assert fraction(found.pairs["without names"].found) == (0, 4)  # undecided is a miss
    assert fraction(found.pairs["with names"].found) == (2, 4)
    found = counted(*(("dns", DNS * 9, server) for server in shown))
    assert fraction(found.rates["pooled, with names"].recall) == (3, 3)


def test_a_pair_counts_once_however_many_connections_it_has(counted):
    # Requests of one size would fit an API as well, and stay undecided.
    long_names = [size for less in range(0, 60, 3) for size in (TUNNEL[0] - less, TUNNEL[1] + less)]
    pairs = counted(
        *[("dns", DNS * 9, {"host": 1, "server": "resolver"})] * 5,
        ("dns", WEB * 9, {"host": 1, "server": "resolver"}),
        ("dns", WEB * 9, {"host": 2, "server": "resolver"}),
        ("dns", [39, -39] * 9, {"host": 3, "server": "idle"}),
        ("dns", long_names, {"host": 3, "server": "long names"}),
        ("tunnel", long_names, {"host": 3, "server": "tunnel"}),
        *[("other", long_names, {"host": 1, "server": "api"})] * 4,
        *(("other", WEB * 9, {"host": host, "server": site}) for host in (1, 2) for site in "ab"),
    ).pairs["without names"]
    assert fraction(pairs.found) == (3, 4)
    assert fraction(pairs.tunnels_found) == (1, 1)
    assert fraction(pairs.false_findings) == fraction(pairs.false_tunnels_among_other) == (1, 5)
    assert fraction(pairs.false_tunnels_among_dns) == (1, 4)
    assert pairs.false_findings_per_host.rate == 0.5


def test_slices_are_judged_as_one_connection(counted):
    slices = [("tunnel", sizes * 128, {"id": f"7.{at}"}) for at, sizes in enumerate([DNS, DNS, TUNNEL])]
    assert counted(*slices).confusion == {"tunnel": {"tunnel": 1}}
    assert counted(*slices, *slices).flows == 2


def test_the_intervals_are_score_intervals():
    found = share(np.arange(100) < 10)
    assert (found.low, found.high) == pytest.approx((0.0552, 0.1744), abs=1e-4)
    assert (per_host(0, 10).low, per_host(0, 10).high) == pytest.approx((0, 0.384), abs=1e-3)
    assert (per_host(5, 1).low, per_host(5, 1).high) == pytest.approx((2.136, 11.706), abs=1e-3)
