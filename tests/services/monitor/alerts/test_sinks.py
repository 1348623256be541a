import os

import pytest

from dohwatch.monitor.alerts.records import json_line
from dohwatch.monitor.alerts.sinks import Appender
from dohwatch_common.errors import InputError
from harness.processes import wait_for
from tests.services.monitor.alerts.samples import alert, settled


def test_a_file_can_be_rotated_and_its_folder_can_go_missing(delivering, tmp_path, caplog):
    path = tmp_path / "log" / "alerts"
    path.parent.mkdir()
    delivery = delivering(alerts=path)
    delivery.send([alert(client=1)])
    settled(delivery)
    path.parent.rename(tmp_path / "old")
    delivery.send([alert(client=2)])
    wait_for(lambda: "cannot write" in caplog.text, "a warning", 30)
    path.parent.mkdir()
    settled(delivery)
    assert (tmp_path / "old/alerts").read_bytes() == json_line(alert(client=1))
    assert (path.read_bytes(), path.stat().st_mode & 0o007) == (json_line(alert(client=2)), 0)


def test_a_pipe_waits_for_its_reader_and_an_unwritable_place_is_refused(delivering, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    delivering(alerts=tmp_path / "pipe").send([alert()])
    assert (tmp_path / "pipe").read_bytes() == json_line(alert())
    with pytest.raises(InputError, match="cannot write alerts"):
        Appender(tmp_path / "missing" / "alerts")


def test_a_line_that_an_earlier_run_cut_short_does_not_spoil_the_next(tmp_path):
    (tmp_path / "alerts").write_bytes(b'{"cut')
    for _ in range(2):
        append = Appender(tmp_path / "alerts")
        append(b"{}\n")
        append(b"{}\n")
    assert (tmp_path / "alerts").read_bytes().split(b"\n") == [b'{"cut', *[b"{}"] * 4, b""]
