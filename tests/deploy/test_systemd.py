import json
import shutil
import subprocess

import pytest

from harness.processes import ROOT

UNIT = ROOT / "deploy/systemd/dohwatch.service"

pytestmark = pytest.mark.skipif(
    not shutil.which("systemd-analyze"), reason="needs systemd-analyze, from Debian's systemd"
)


def analyze(*arguments):
    return subprocess.run(["systemd-analyze", *arguments, UNIT], capture_output=True, text=True, check=False)


def test_systemd_finds_no_fault_in_the_unit():
    done = analyze("verify")
    # For an unknown key or a bad value it prints a line, and still exits with 0.
    assert (done.returncode, UNIT.name in done.stdout + done.stderr) == (0, False), done.stderr


def test_the_unit_is_hardened_and_has_only_the_capability_to_capture():
    done = analyze("security", "--offline=true", "--threshold=25", "--json=short")
    assert done.returncode == 0, done.stdout
    granted = [each["name"] for each in json.loads(done.stdout) if each["set"] is False]
    assert [name for name in granted if name.startswith("CapabilityBoundingSet")] == [
        "CapabilityBoundingSet=~CAP_NET_(BIND_SERVICE|BROADCAST|RAW)"
    ]
    assert [line for line in UNIT.read_text().splitlines() if line.startswith(("Ambient", "Capability"))] == [
        "AmbientCapabilities=CAP_NET_RAW",
        "CapabilityBoundingSet=CAP_NET_RAW",
    ]
