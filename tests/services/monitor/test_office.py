"""Real software, watched live and recorded at once."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from dohwatch.monitor.store import StateFile
from harness.processes import ROOT
from lab.recorder import read_outcome
from lab.run import LOG
from tests.services.monitor.following import Follower, findings, findings_of_scan, scanned
from tests.services.monitor.office import ALERTS, NAME, RECORDING

PROGRAMS = ("chromium", "dnsdist", "dnss", "iodine", "iodined", "ip", "nginx", "tcpdump")
MISSING = [name for name in PROGRAMS if not shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")]


@pytest.mark.skipif(os.geteuid() != 0 or not os.access("/dev/net/tun", os.W_OK), reason="needs root and TUN")
@pytest.mark.skipif(bool(MISSING), reason=f"needs {', '.join(MISSING)}; lab/install.sh installs them")
def test_the_agent_reports_what_a_scan_of_the_recording_reports(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "tests.services.monitor.office", tmp_path], cwd=ROOT, check=True, timeout=400
    )
    outcome = read_outcome(tmp_path / NAME)
    assert outcome and not any(outcome.failures), (tmp_path / NAME / LOG).read_text()[-3000:]

    rows = scanned(tmp_path / RECORDING)
    stored = StateFile(tmp_path).load(Follower().tracker.detector.pool)
    assert findings(tracked.finding for tracked in stored) == findings_of_scan(rows)
    expected = {("cdn.quiet-harbor.example", "dns"), ("doh.resolver.example", "tunnel")}
    assert {(row.sni, row.verdict) for row in rows} >= expected
    assert "www.news.example" not in {row.sni for row in rows}
    alerts = map(json.loads, (tmp_path / ALERTS).read_text().splitlines())
    assert {(alert["sni"], alert["verdict"]) for alert in alerts} >= expected
