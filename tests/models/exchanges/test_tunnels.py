import gzip
from collections import defaultdict
from pathlib import Path
from random import Random

import msgspec
import numpy as np
import pytest

from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.flow import Flow
from dohwatch_flows.meter import Meter
from dohwatch_flows.rows import flow_rows
from dohwatch_models.assessment import are_unusual
from dohwatch_models.examples import Example
from dohwatch_models.exchanges import (
    Ground,
    count_exchanges,
    describe_tunnel,
    measure_tunnel,
    signs_of,
)
from tests.models.exchanges import traffic
from tests.models.exchanges.traffic import BARE, FLAGGED, FRAMINGS, ORDINARY, UNSURE, Lookup

LAB_FLOWS = Path(__file__).parents[3] / "lab" / "flows.jsonl.gz"


def measured(framing, lookups, margin, **options):
    return measure_tunnel(*traffic.tally(framing, lookups, margin, **options))


def block_list(count, zone=16):
    random = Random(0)
    return [
        Lookup(0.05 + random.expovariate(2), zone + random.randint(11, 16), random.choice((64, 64, 64, 16)))
        for _ in range(count)
    ]


@pytest.mark.parametrize("framing", FRAMINGS)
def test_slow_exfiltration_is_found_at_every_long_length_without_the_models_help(framing):
    lengths = range(135, 246)  # beyond, an answer with HTTP/1.1's headers is as large as a padded one
    missed = [
        name for name in lengths if not measured(framing, traffic.exfiltration(30, name), UNSURE).is_tunnel
    ]
    assert missed == []


@pytest.mark.parametrize("framing", ["dot", "h1-post", "h1-get", "h2-together"])
def test_one_name_a_connection_adds_up(framing):
    lengths = range(160, 246)
    tunnels = {name: measured(framing, traffic.exfiltration(30, name), UNSURE, each=1) for name in lengths}
    assert [name for name, tunnel in tunnels.items() if not tunnel.is_tunnel] == []


@pytest.mark.parametrize("framing", FRAMINGS)
def test_long_names_are_found_among_ordinary_look_ups(framing):
    lengths = range(115, 251, 3)
    missed = [name for name in lengths if not measured(framing, traffic.mixed(20, name), ORDINARY).is_tunnel]
    assert missed == []


@pytest.mark.parametrize("framing", BARE)
def test_long_names_are_found_behind_a_padding_stub(framing):
    assert measured(framing, traffic.mixed(20), ORDINARY, padded=True).grounds == (Ground.LONG_NAMES,)


def test_a_busy_forwarder_hides_a_few_long_names_but_not_many():
    assert not measured("dot", traffic.mixed(15, ordinary=100), ORDINARY).is_tunnel
    assert measured("dot", traffic.mixed(60, ordinary=100), ORDINARY).is_tunnel


def test_a_few_long_names_are_no_tunnel_whatever_the_model_says():
    assert not measured("dot", traffic.exfiltration(6), 8.0).is_tunnel


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("framing", FRAMINGS)
def test_browsing_is_no_tunnel(framing, padded):
    assert not measured(framing, traffic.browsing(200), UNSURE, padded=padded).is_tunnel
    assert not measured(framing, traffic.browsing(60), UNSURE, padded=padded, each=1).is_tunnel


@pytest.mark.parametrize("zone", [16, 46, 68])  # the last makes names as long as an IPv6 block list's
@pytest.mark.parametrize("framing", BARE)
def test_block_lists_are_no_tunnel_even_if_the_model_is_sure(framing, zone):
    assert not measured(framing, block_list(200, zone), 5.0).is_tunnel


@pytest.mark.parametrize(("framing", "period"), [("dot", 1.0), ("h2-apart", 2.0), ("h2-together", 5.0)])
def test_a_health_check_is_no_tunnel_even_if_the_model_says_so(framing, period):
    assert not measured(framing, [Lookup(period, 18)] * 200, FLAGGED).is_tunnel


@pytest.mark.parametrize("framing", FRAMINGS)
def test_steady_polling_counts_without_volume_if_the_model_agrees(framing):
    polls = [Lookup(1.0, 55, added) for added in (50, 62, 75)] * 15
    assert Ground.POLLING in measured(framing, polls, FLAGGED).grounds
    assert not measured(framing, polls, UNSURE).is_tunnel
    assert not measured(framing, polls[:6], FLAGGED).is_tunnel


def test_a_download_is_measured_in_its_answers():
    tunnel = measured("dot", [Lookup(0.05, 25)] * 10 + [Lookup(0.05, 25, 916)] * 40, FLAGGED)
    assert tunnel.grounds == (Ground.LARGE_ANSWERS,)
    assert describe_tunnel(tunnel) == [
        "40 answers in 2 seconds were much larger than the others: roughly 36 kB received"
    ]


def test_equal_padded_queries_with_a_few_large_answers_are_no_tunnel():
    random = Random(0)
    flow = Flow(sizes=[size for _ in range(100) for size in (152, random.choice([-120] * 8 + [-400, -700]))])
    (tally,) = traffic.rows("dot", [flow], FLAGGED)
    assert not measure_tunnel(tally).is_tunnel


def test_requests_too_large_for_dns_speak_against_a_tunnel():
    polls = [Flow(sizes=[480, -1210] * 7)] * 7
    for uploads, is_tunnel in ((0, True), (10, False)):
        tally = traffic.rows("h1-get", polls + [Flow(sizes=[6800, -700])] * uploads, FLAGGED).sum(0)
        assert measure_tunnel(tally).is_tunnel == is_tunnel


def test_sentences_give_figures_and_say_when_they_are_bounds():
    lookups = traffic.exfiltration(81, 185)
    assert describe_tunnel(measured("dot", lookups, UNSURE)) == [
        "81 queries in 4 minutes had names of about 190 characters: roughly 8.7 kB sent"
    ]
    (bound,) = describe_tunnel(measured("h2-together", lookups, UNSURE, each=1))
    assert bound.startswith("81 queries in 4 minutes had room for names of up to 170 characters")
    assert describe_tunnel(measured("dot", traffic.browsing(81), UNSURE)) == []


def took_part(framing, connections):
    rows = np.concatenate([traffic.rows(framing, [flow], margin) for flow, margin in connections])
    tally = rows.sum(0)
    assert are_unusual(tally[None])
    return [measure_tunnel(tally).includes(signs) for signs in signs_of(rows)]


def test_a_tunnels_short_polls_take_part_but_browsing_and_silence_do_not():
    tunnel = traffic.connection("dot", traffic.exfiltration(60)), FLAGGED
    poll = traffic.connection("dot", [Lookup(0, 25)]), UNSURE
    browser = traffic.connection("dot", traffic.browsing(30)), ORDINARY
    silent = traffic.connection("dot", []), UNSURE
    assert took_part("dot", [tunnel, poll, browser, silent]) == [True, True, False, False]
    # Where most queries are ordinary, so is one that shows nothing.
    assert took_part("dot", [tunnel, poll, *[browser] * 6])[:3] == [True, False, False]


def false_tunnels(path):
    """Of the sessions of ordinary DNS in a file of flows, by their sizes alone."""
    with gzip.open(path) as file:
        flows = [
            flow for flow in msgspec.json.Decoder(Example).decode_lines(file.read()) if flow.label == "dns"
        ]
    http = np.array([flow.protocol == "doh" for flow in flows])
    tallies = defaultdict(int)
    for flow, row in zip(
        flows, count_exchanges(FlowBatch.of(flows), http, np.full(len(flows), -5.0)), strict=True
    ):
        tallies[flow.source, flow.capture, flow.id if flow.server is None else flow.server] += row
    assert len(tallies) > 400
    return sum(measure_tunnel(tally).is_tunnel for tally in tallies.values()) / len(tallies)


def test_the_labs_look_ups_show_no_long_names():
    assert false_tunnels(LAB_FLOWS) <= 0.002


@pytest.mark.parametrize("name", ["flows.jsonl.gz", "flows-untimed.jsonl.gz"])
def test_real_look_ups_show_no_long_names(shared, name):
    assert false_tunnels(shared / "data" / name) == 0


def test_sizes_alone_find_the_tunnels_of_real_software(shared):
    tallies = defaultdict(int)
    for slices in Meter().read_all([shared / "cases" / "office.pcap.xz"]):
        rows = count_exchanges(slices.flows, slices.facts["server_port"] != 853, np.full(len(slices), UNSURE))
        for flow, row in zip(flow_rows(slices), rows, strict=True):
            tallies[int(flow.client_ip.rpartition(".")[2])] += row
    resolving = [*range(13, 20), 31, 32, 34, 35]
    assert [host for host in resolving if measure_tunnel(tallies[host], 240).is_tunnel] == list(range(13, 20))


def test_flows_without_timestamps_give_their_own_length():
    (tally,) = traffic.rows("dot", [traffic.connection("dot", [Lookup(2.0, 200)] * 21)], UNSURE)
    assert measure_tunnel(tally).seconds == 40


@pytest.mark.parametrize("framing", FRAMINGS)
def test_any_mix_of_exchanges_can_be_measured_and_a_tunnel_always_says_why(framing):
    random, found = Random(0), 0
    for _ in range(200):
        names, added = random.sample(range(9, 900), 2), random.sample(range(-30, 900), 2)
        lookups = [
            Lookup(random.expovariate(1), random.choice([20, 190, *names]), random.choice([16, *added]))
            for _ in range(random.randint(1, 60))
        ]
        margin = random.choice([ORDINARY, UNSURE, FLAGGED])
        measured = measure_tunnel(*traffic.tally(framing, lookups, margin, each=random.choice([1, 50])))
        assert bool(describe_tunnel(measured)) == measured.is_tunnel
        found += measured.is_tunnel
    assert 0 < found < 200
