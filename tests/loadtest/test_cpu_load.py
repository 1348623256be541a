import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.processes import HOGS, ROOT, cpu_load, wait_for

CORE = min(os.sched_getaffinity(0))
needs_stress_ng = pytest.mark.skipif(not shutil.which("stress-ng"), reason="needs stress-ng")


def hogs(state):
    """The stress-ng processes that this thread started, and whose state is one of these letters."""
    children = Path("/proc/thread-self/children").read_text().split()
    stats = [Path(f"/proc/{pid}/stat").read_text().split() for pid in children]
    return [int(stat[0]) for stat in stats if stat[1] == "(stress-ng)" and stat[2] in state]


@pytest.mark.parametrize("command", [["loadtest.stress"], ["loadtest.sweep", "--out", "unused"]])
def test_a_benchmark_under_load_refuses_to_run_without_stress_ng(command, tmp_path):
    environment = os.environ | {"PATH": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-m", *command], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode != 0
    assert "apt install stress-ng" in done.stderr
    assert "Traceback" not in done.stderr


@needs_stress_ng
def test_the_hogs_run_on_their_core_until_the_measurement_ends():
    with cpu_load(CORE, 1):
        wait_for(lambda: len(hogs("RS")) == HOGS, "the hogs to start")
        assert all(os.sched_getaffinity(pid) == {CORE} for pid in hogs("RSD"))
    assert not hogs("RSDZ")


@needs_stress_ng
def test_a_measurement_fails_if_its_load_was_missing():
    with pytest.raises(RuntimeError, match="ended before the measurement"), cpu_load(CORE, 101):
        wait_for(lambda: len(hogs("Z")) == HOGS, "stress-ng to refuse a load over 100%")
