"""What commands print when the machine or the input is hostile."""

import json
import os
import subprocess

from harness.processes import SCRIPTS
from tests.services.command import run


def test_jsonl_escapes_controls_and_marks_of_direction_and_keeps_letters():
    id_ = "é\x1b\x7f\x9b\u202e\u2028\U000e0001"
    flow = json.dumps({"id": id_, "sizes": [80, -200]}).encode()
    line = run("classify", "-", "--format", "jsonl", stdin=flow).stdout.removesuffix("\n")
    assert (json.loads(line)["id"], line.isprintable(), "é" in line) == (id_, True, True)


def test_a_temporary_folder_without_room_is_named(tmp_path):
    """A model of columns reads twice, so a pipe is copied."""
    done = subprocess.run(
        ["prlimit", "--fsize=1000", SCRIPTS / "dohwatch", "scan", "-", "--model", "trees"],
        input=bytes(2000),
        env=os.environ | {"TMPDIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        check=False,
    )
    last = done.stderr.decode().splitlines()[-1]
    assert (done.returncode, last.startswith(f"dohwatch: {tmp_path}: cannot hold a temporary file")) == (
        1,
        True,
    )
