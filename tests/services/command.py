"""Runs the `dohwatch` command as users do."""

import json
import subprocess

from harness.processes import SCRIPTS


def run(*arguments, stdin=b""):
    done = subprocess.run(
        [SCRIPTS / "dohwatch", *map(str, arguments)], input=stdin, capture_output=True, check=False
    )
    return subprocess.CompletedProcess(done.args, done.returncode, done.stdout.decode(), done.stderr.decode())


def rows_of(*arguments, stdin=b""):
    done = run(*arguments, "--format", "jsonl", stdin=stdin)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]
