import os
import subprocess

import pytest

from dohwatch.cli.demo import CAPTURE
from dohwatch.cli.scan import FOUND_STATUS
from harness.processes import SCRIPTS


@pytest.mark.parametrize("form", ["table", "jsonl"])
def test_a_reader_that_leaves_costs_neither_the_report_nor_the_status(tmp_path, form):
    reading, writing = os.pipe()
    os.close(reading)
    page = tmp_path / "report.html"
    options = ["--format", form, "--report", page, "--fail-on", "tunnel"]
    with os.fdopen(writing, "wb") as closed:
        done = subprocess.run([SCRIPTS / "dohwatch", "scan", CAPTURE, *options], stdout=closed)
    assert done.returncode == FOUND_STATUS
    assert "doh.resolver.example" in page.read_text(encoding="utf-8")
