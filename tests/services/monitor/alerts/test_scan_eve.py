import json
from datetime import datetime
from importlib.resources import files
from pathlib import Path

import pytest

from dohwatch.detect import finding
from dohwatch.monitor.alerts.scan_eve import EveFile
from dohwatch_common.errors import InputError
from tests.services.command import rows_of
from tests.services.monitor.alerts.samples import row


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_scan_writes_a_record_for_each_finding_at_the_captures_time(tmp_path):
    rows = rows_of("scan", files("dohwatch") / "demo.pcap.gz", "--all", "--eve", tmp_path / "eve.json")
    found = {each["community_id"]: each for each in rows if each["verdict"] in ("dns", "tunnel")}
    written = records(tmp_path / "eve.json")
    assert sorted((each["src_ip"], each["dest_ip"], each["dest_port"]) for each in written) == sorted(
        {(each["client_ip"], each["server_ip"], each["server_port"]) for each in found.values()}
    )
    assert [each["src_ip"] for each in written if each["alert"]["signature_id"] == 1853001] == ["192.0.2.13"]
    for record in written:
        start, end = (
            datetime.fromisoformat(t).timestamp() for t in (record["flow"]["start"], record["timestamp"])
        )
        assert start == pytest.approx(found[record["community_id"]]["ts"], abs=1e-5)
        assert start <= end <= max(each["last_ts"] for each in rows) + 1e-5


def test_allowed_rows_are_skipped_any_clock_is_taken_and_what_does_not_fit_is_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(finding, "MAX_GROUPS", 2)
    eve = EveFile(tmp_path / "eve.json")
    rows = [row(client=1, allowed=True), row(client=2, at=1e13), row(client=3, at=-5.0), row(client=4)]
    assert (list(eve.noting(rows)), eve.write()) == (rows, 1)
    assert [(each["src_ip"], each["timestamp"][:4]) for each in records(tmp_path / "eve.json")] == [
        ("10.0.0.3", "1970"),
        ("10.0.0.2", "9999"),
    ]


def test_a_place_that_cannot_take_the_records_is_an_error(tmp_path):
    for path in (Path("-"), tmp_path / "missing" / "eve.json"):
        with pytest.raises(InputError):
            EveFile(path)
    eve = EveFile(Path("/dev/full"))
    list(eve.noting([row()]))
    with pytest.raises(OSError, match="No space left"):
        eve.write()
