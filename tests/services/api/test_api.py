import gzip
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pytest

import dohwatch
from dohwatch_models import bundle
from tests.services.command import rows_of, run

DEMO = Path(dohwatch.__file__).parent / "demo.pcap.gz"
MANUAL = Path(__file__).parents[3] / "docs/python.md"


def plain(table):
    return json.loads(msgspec.json.encode(list(table)))


@pytest.fixture(scope="module")
def flows():
    return dohwatch.flows(DEMO)


def test_each_function_gives_the_rows_of_its_command(flows, tmp_path):
    assert plain(dohwatch.scan(DEMO)) == rows_of("scan", DEMO)
    assert plain(dohwatch.scan([str(DEMO)], all=True, names=False)) == rows_of(
        "scan", DEMO, "--all", "--no-names"
    )
    assert plain(flows) == rows_of("flows", DEMO)
    assert plain(dohwatch.flows(DEMO, dohlyzer=True)) == rows_of("flows", DEMO, "--dohlyzer")
    (file := tmp_path / "flows.jsonl").write_text(run("flows", DEMO).stdout)
    assert plain(dohwatch.classify(file)) == plain(dohwatch.classify(flows)) == rows_of("classify", file)


@pytest.mark.parametrize("names", [True, False])
def test_frames_are_classified_as_their_tables_are(flows, names):
    expected = list(dohwatch.classify(flows, names=names))
    assert {row.verdict for row in expected} >= {"dns", "tunnel", "other"}
    assert ("port" in {row.basis for row in expected}) == names
    as_from_parquet = flows.to_pandas().assign(sizes=lambda frame: frame.sizes.map(np.array))
    for frame in (flows.to_pandas(), flows.to_polars(), as_from_parquet.rename(columns=str.upper)):
        assert list(dohwatch.classify(frame, names=names)) == expected


def test_dohlyzers_rows_are_classified_alike_from_a_file_a_frame_and_a_table():
    text = run("flows", DEMO, "--dohlyzer").stdout
    expected, table = rows_of("classify", "-", stdin=text.encode()), dohwatch.flows(DEMO, dohlyzer=True)
    for given in (table, table.to_polars(), pd.read_csv(io.StringIO(text))):
        assert plain(dohwatch.classify(given)) == expected


def test_gaps_in_a_frame_are_missing_values_and_the_callers_flows_stay_as_they_were():
    sizes = [61, -357]  # too few for the model to decide
    frame = pd.DataFrame([{"sizes": sizes, "server_port": 853}, {"sizes": sizes, "sni": "dns.google"}])
    assert [row.basis for row in dohwatch.classify(frame)] == ["port", "name"]
    flow = dohwatch.Flow(sizes=sizes, sni="dns.google")
    assert dohwatch.classify([flow], names=False)[0].basis == "model"
    assert flow.sni == "dns.google"
    assert dohwatch.classify([{"id": "a", "sizes": sizes}, flow]).to_polars()["id"].to_list() == ["a", "2"]


def test_columns_keep_their_types_without_rows_or_values(flows):
    for table in (dohwatch.scan(DEMO, all=True, names=False), flows):
        assert table[:0].to_polars().schema == table.to_polars().schema
        assert dict(table[:0].to_pandas().dtypes) == dict(table.to_pandas().dtypes)
        assert table.to_polars().to_dict(as_series=False) == table.to_dict()
    schema = dohwatch.scan(DEMO, names=False).to_polars().schema
    assert (schema["listed"], schema["target"], schema["alpn"]) == (pl.Boolean, pl.String, pl.List(pl.String))


def test_a_capture_that_is_cut_short_is_noticed(tmp_path, caplog):
    (cut := tmp_path / "cut.pcap").write_bytes(gzip.decompress(DEMO.read_bytes())[:-7])
    for table in (dohwatch.scan(cut), dohwatch.flows(cut), dohwatch.flows(cut, dohlyzer=True)):
        assert "cut short" in table.notices[0]
        assert "cut short" in repr(table)
    assert caplog.text.count("cut short") == 3


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: dohwatch.scan("missing.pcap"), "No such file"),
        (lambda: dohwatch.scan(DEMO.parent.glob("*.nothing")), "no capture"),
        (lambda: dohwatch.scan(DEMO, model="tiny"), "no model 'tiny'"),
        (lambda: dohwatch.classify([{"sizes": [61]}, {"sizes": [61, 0]}]), "flow 2: `sizes` holds a 0"),
        (lambda: dohwatch.classify([dohwatch.Flow(sizes=[1 << 40])]), "flow 1: Expected `int` <="),
        (lambda: dohwatch.scan(io.BytesIO(b"a\nb")), "expected a path, got BytesIO"),
        (lambda: dohwatch.scan(DEMO, resolvers=["a.example"]), "expected a path, got list"),
        (lambda: dohwatch.classify(DEMO), "is a capture: use `scan`"),
        (lambda: dohwatch.classify([[61, -357]]), "flow 1: expected a Flow or a dict"),
        (lambda: dohwatch.classify(pd.DataFrame({"size": [61]})), "no `sizes` column"),
        (lambda: dohwatch.classify({"sizes": [61]}, model="trees"), "flow 1: model 'trees' reads"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(dohwatch.InputError, match=re.escape(cause)):
        call()


def test_a_bundle_that_was_replaced_is_loaded_again(tmp_path):
    for name in ("compact", "paper"):
        shutil.copytree(bundle.locate(name), tmp_path, dirs_exist_ok=True)
        assert dohwatch.classify({"sizes": [61, -357]}, model=tmp_path)[0].model == name


def test_flows_that_pandas_read_from_a_file_are_classified():
    text = '{"id": "7.0", "sizes": [61, -357]}\n{"id": "7.1", "sizes": [61, -357]}'
    frame = pd.read_json(io.StringIO(text), lines=True)
    with pytest.raises(dohwatch.InputError, match="dtype"):
        dohwatch.classify(frame)
    frame = pd.read_json(io.StringIO(text), lines=True, dtype={"id": str})
    assert [row.id for row in dohwatch.classify(frame)] == ["7.0", "7.1"]


def test_a_path_may_start_at_home(flows, monkeypatch):
    monkeypatch.setenv("HOME", str(DEMO.parent))
    assert list(dohwatch.flows(f"~/{DEMO.name}")) == list(flows)


def test_rows_for_a_model_of_records_go_to_trees_with_a_notice(tmp_path):
    (rows := tmp_path / "rows.csv").write_text(run("flows", DEMO, "--dohlyzer").stdout)
    assert dohwatch.classify(rows).notices == []
    assert "so 'trees' judges" in dohwatch.classify(rows, model="paper").notices[0]


def test_a_printed_table_shows_the_main_fields_and_no_control_character():
    lines = repr(dohwatch.classify({"id": "\x1b[2J", "sizes": [61]})).splitlines()
    assert lines[1].split() == ["id", "verdict", "protocol", "reason"]
    assert lines[2].split()[:2] == ["\\x1b[2J", "undecided"]


def test_the_command_and_the_package_give_their_version():
    assert run("--version").stdout == f"dohwatch {dohwatch.__version__}\n"


def test_importing_loads_nothing_heavy():
    code = "import sys, dohwatch; print({'numpy', 'onnxruntime', 'pandas'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_manuals_examples_run(tmp_path, monkeypatch, capsys):
    shutil.copy(DEMO, tmp_path / "office.pcapng")
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)), {})
    assert "192.0.2.13" in capsys.readouterr().out
