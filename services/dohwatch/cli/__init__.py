"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import sys

from dohwatch.runtime import platforms

if not platforms.SUPPORTED:  # before any import that would fail there
    print(f"dohwatch: {platforms.REFUSAL}", file=sys.stderr)
    sys.exit(2)
