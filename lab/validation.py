"""Writes the flows on which the gate tries each new bundle: `python -m lab.validation RUNS`.

RUNS is a recording of lab/validation.toml.
"""

import sys
from pathlib import Path

import msgspec

from dohwatch.evaluate.gate import VALIDATION_FLOWS
from lab.export import rows_of
from lab.recorded import captures_in, outcomes_in, replace_compressed

KEPT = ("label", "protocol", "tool", "transport", "sizes", "times_ms")


def main(runs: Path) -> None:
    """Each run becomes a host of one capture, which one detector can then judge."""
    flows = [
        {"source": "lab/validation", "host": host, "server": host}
        | {name: value for name in KEPT if (value := getattr(row, name))}
        for host, run in enumerate(captures_in(runs, outcomes_in(runs)))
        for row in rows_of(*run)
        if not row.slice
    ]
    replace_compressed(VALIDATION_FLOWS, msgspec.json.Encoder().encode_lines(flows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
