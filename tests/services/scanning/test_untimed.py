"""Whatever takes flows copes with those whose timestamps are of no use, also beside timed ones."""

import csv
import io

import pytest

import dohwatch
from dohwatch.client import Client
from dohwatch.detect.sample import records_of
from tests.flows.distortions import coarse, frames_of
from tests.flows.traffic import START, tls_connection
from tests.flows.wire import pcap
from tests.services.command import rows_of, run

SIZES = [92, -303, 61, -612] * 4


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    """An untimed connection, and then a timed one."""
    times_ms = [1.7 * at for at in range(len(SIZES))]
    untimed, timed = (
        frames_of(pcap(tls_connection(SIZES, times_ms, client=("10.0.0.1", port), start=start)))
        for port, start in ((50000, START), (50001, START + 9))
    )
    path = tmp_path_factory.mktemp("untimed") / "mixed.pcap"
    path.write_bytes(pcap(coarse(untimed, 10**6) + timed))
    return path


def test_jsonl_has_null_and_classify_takes_it(capture):
    printed = run("flows", capture).stdout
    assert ['"times_ms":null' in line for line in printed.splitlines()] == [True, False]
    classified = rows_of("classify", "-", stdin=printed.encode())
    assert [row["p_dns"] for row in classified] == [row.p_dns for row in dohwatch.scan(capture, all=True)]


def test_csv_has_an_empty_cell_and_the_usual_list(capture):
    untimed, timed = csv.DictReader(io.StringIO(run("flows", capture, "--format", "csv").stdout))
    assert untimed["times_ms"] == ""
    assert len([float(time) for time in timed["times_ms"].split("|")]) == len(SIZES)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames_have_a_gap_and_classify_takes_them(capture, library):
    pytest.importorskip(library)
    flows = dohwatch.flows(capture)
    frame = getattr(flows, f"to_{library}")()
    assert [times is None for times in frame["times_ms"].to_list()] == [True, False]
    assert list(dohwatch.classify(frame)) == list(dohwatch.classify(flows))


def test_an_agent_judges_and_samples_it(url, capture):
    with Client(url) as agent:
        untimed, _ = agent.scan(capture, all=True, samples=True).results
    assert records_of(untimed.sample) == (SIZES, [0] * len(SIZES))
