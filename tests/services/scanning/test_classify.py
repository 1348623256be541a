import csv
import gzip
import io
import json
from importlib.resources import files

import msgspec
import pytest

from dohwatch.inference.classifier import Classifier
from dohwatch.scanning.captures import Scan
from dohwatch_common.errors import InputError
from dohwatch_flows.dohlyzer.columns import STATISTICS, VOLUMES
from dohwatch_flows.flow import Flow
from dohwatch_models.bundle import load
from harness.processes import dohwatch
from tests.flows.traffic import START, quic_connection, tls_connection
from tests.flows.wire import merged, pcap
from tests.models.training.columns.rows import CLASSES, made_up, trained, write_rows
from tests.services.command import rows_of, run

DEMO = files("dohwatch") / "demo.pcap.gz"
DOWNLOAD = [500, *[-16406] * 11]
VERDICTS = ["other", "dns", "tunnel"]


def jsonl(*flows):
    return "".join(f"{json.dumps(flow)}\n" for flow in flows).encode()


def stats(label):
    return dict(zip(STATISTICS, made_up([label], seed=2)[0].tolist(), strict=True))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("trained"))


def test_each_flow_gets_a_result_in_order_and_a_number_if_it_has_no_id(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(jsonl({"id": "a", "sizes": DOWNLOAD}, {"sizes": [80]})))
    rows = rows_of(
        "classify", tmp_path / "a.gz", "-", stdin=jsonl({"sizes": DOWNLOAD}, {"id": 0, "sizes": [9]})
    )
    assert [(row["id"], row["verdict"]) for row in rows] == [
        ("a", "other"),
        (2, "undecided"),
        (3, "other"),
        (0, "undecided"),
    ]


def test_names_count_unless_turned_off(tmp_path):
    (tmp_path / "resolvers").write_text("ours.example\n")
    given = ("classify", "-", "--resolvers", tmp_path / "resolvers")
    flow = jsonl({"sizes": [80, -200], "SNI": "ours.example"})
    assert [(row["verdict"], row["basis"]) for row in rows_of(*given, stdin=flow)] == [("dns", "name")]
    assert [row["verdict"] for row in rows_of(*given, "--no-names", stdin=flow)] == ["undecided"]


def test_csv_rows_are_judged_by_a_trained_bundle(model, tmp_path):
    rows = rows_of("classify", write_rows(tmp_path / "a.csv", CLASSES * 4, seed=1), "--model", model)
    assert [(row["id"], row["verdict"]) for row in rows] == list(enumerate(VERDICTS * 4, 1))
    assert {row["protocol"] for row in rows} == {None, "doh"}


def test_csv_stats_and_an_agent_give_the_same_results():
    table, flows = (
        run("flows", DEMO, "--dohlyzer", "--format", kind).stdout.encode() for kind in ("csv", "jsonl")
    )
    expected = rows_of("classify", "-", stdin=table)
    assert len(expected) > 5 and {row["model"] for row in expected} == {"trees"}
    assert rows_of("classify", "-", stdin=flows) == expected
    with dohwatch("agent", "--port", 0) as agent:
        remote = rows_of("classify", "-", "--agent", agent.address, stdin=table)
    assert [{key: row[key] for key in expected[0]} for row in remote] == expected


def test_ids_stay_text_in_spreadsheets_and_terminals():
    flows = jsonl({"id": "=cmd()\x1b[2J", "sizes": [80]})
    (row,) = csv.DictReader(io.StringIO(run("classify", "-", "--format", "csv", stdin=flows).stdout))
    assert (row["id"], row["verdict"], row["p_tunnel"] != "None") == ("'=cmd()\\x1b[2J", "undecided", True)
    assert "=cmd()\\x1b[2J undecided" in run("classify", "-", stdin=flows).stdout


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"sizes": "many"}, "line 2: Expected `array"),
        ({"stats": {}}, "flow 2: a flow's `stats` lacks columns"),
    ],
)
def test_results_before_a_bad_flow_are_kept(bad, message):
    done = run("classify", "-", "--format", "jsonl", stdin=jsonl({"sizes": DOWNLOAD}, bad))
    assert (done.returncode, len(done.stdout.splitlines())) == (2, 1)
    assert f"standard input, {message}" in done.stderr


def test_missing_columns_are_named_before_anything_is_written(tmp_path):
    done = run("classify", write_rows(tmp_path / "a.csv", CLASSES, VOLUMES))
    assert (done.returncode, done.stdout) == (2, "")
    assert "lacks columns that model 'trees' reads: PacketLengthStandardDeviation" in done.stderr


def test_an_empty_file_is_said_to_be_empty():
    done = run("classify", "-", "--format", "jsonl")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "dohwatch: standard input holds no rows\n")


def test_a_split_model_hands_stats_to_trees_and_keeps_the_order():
    compact, trees = Classifier(load()), Classifier(load("trees"))
    sized, counted = Flow("a", sizes=DOWNLOAD), Flow("b", stats=stats("Benign"))
    assert compact.classify([counted, sized]) == [*trees.classify([counted]), *compact.classify([sized])]
    with pytest.raises(InputError, match="has only `sizes`"):
        trees.classify([counted, sized])


def test_a_row_without_values_is_undecided_and_a_name_still_counts(model):
    empty = dict.fromkeys(STATISTICS)
    nothing, named = Classifier(load(model)).classify(
        [Flow(stats=empty), Flow(stats=empty, sni="dns.google")]
    )
    assert (nothing.verdict, nothing.p_dns, named.verdict) == ("undecided", None, "dns")


@pytest.mark.parametrize(
    ("labels", "verdicts", "unknown"),
    [(CLASSES[1:], VERDICTS[1:], "p_dns"), (CLASSES[:2], VERDICTS[:2], "p_tunnel")],
)
def test_a_model_of_one_stage_gives_no_probability_for_the_other(tmp_path, labels, verdicts, unknown):
    results = Classifier(load(trained(tmp_path, labels * 60))).classify(
        [Flow(stats=stats(each)) for each in labels]
    )
    assert [(result.verdict, getattr(result, unknown)) for result in results] == [(v, None) for v in verdicts]


def test_scanning_with_trees_scores_each_connection_by_its_own_rows():
    def capture(*connections):
        return pcap(merged(*connections))

    # The third uses the first one's ports again, long after it.
    connections = [
        tls_connection([90, -200] * 20),
        tls_connection(DOWNLOAD, client=("10.0.0.2", 40000)),
        tls_connection([300, -900] * 9, start=START + 1000),
    ]
    unmetered = [
        tls_connection(DOWNLOAD, server=("192.0.2.9", 8443)),
        quic_connection([1200, -1200] * 9, client=("10.0.0.3", 40000)),
    ]
    report = (
        Scan(load("trees"), all_rows=True).read_file(io.BytesIO(capture(*connections, *unmetered))).report()
    )
    scanned = sorted(row.p_dns for row in report.results if row.p_dns is not None)
    tables = [
        run("flows", "-", "--dohlyzer", stdin=capture(each)).stdout.splitlines() for each in connections
    ]
    alone = rows_of("classify", "-", stdin="\n".join(line for table in tables for line in table).encode())
    assert scanned == pytest.approx(sorted(row["p_dns"] for row in alone), abs=1e-5)
    assert sum("not TCP on port 443" in row.reason for row in report.results) == 2
    assert any(line.endswith("columns reads: 2") for line in report.coverage.notices)


def test_scanning_with_trees_takes_a_pipe():
    report = Scan(load("trees"), all_rows=True).read([DEMO]).report()
    piped = rows_of("scan", "-", "--all", "--model", "trees", stdin=DEMO.read_bytes())
    assert piped == json.loads(msgspec.json.encode(report.results))
    assert any(row["p_dns"] for row in piped)
