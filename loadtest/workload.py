"""Real flows for load tests, cut to one window each so that a flow is the same work for every server."""

import subprocess
from importlib.resources import files
from pathlib import Path

import msgspec

from dohwatch_flows.flow import Flow
from dohwatch_models.features import MIN_JUDGED, WINDOW
from harness.processes import SCRIPTS


def real_flows(path: Path | None = None) -> list[Flow]:
    """From a JSONL file, or else from the shipped demo capture."""
    if path is None:
        command = [str(SCRIPTS / "dohwatch"), "flows", str(files("dohwatch") / "demo.pcap.gz")]
        lines = subprocess.run(command, check=True, capture_output=True).stdout
    else:
        lines = path.read_bytes()
    return [
        Flow(str(number), flow.transport, flow.sizes[:WINDOW], flow.times_ms and flow.times_ms[:WINDOW])
        for number, flow in enumerate(msgspec.json.Decoder(Flow).decode_lines(lines))
        if flow.sizes and len(flow.sizes) >= MIN_JUDGED
    ]
