"""One headless run of the locustfile, and what became of its requests."""

import json
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from dohwatch_flows.flow import Flow
from loadtest.processes import SCRIPTS, Process

USERS = 128
WARM_UP_S = 1.0
# Requests due this close to the end of a run are left out, so that those counted have time to be answered.
COOL_DOWN_S = 0.7


@dataclass(frozen=True)
class Replay:
    flows: list[Flow]
    rate: float
    flows_per_request: int
    deadline_ms: float
    seconds: int

    @property
    def counted(self) -> int:
        """How many requests are due between the warm-up and the cool-down."""
        return round((self.seconds - COOL_DOWN_S - WARM_UP_S) * self.rate)

    def run(self, url: str, core: int) -> dict[int, list[float]]:
        """The latencies of the counted requests, in ms, by HTTP status. Unanswered ones are missing."""
        with TemporaryDirectory() as folder:
            flows, samples = Path(folder, "flows.jsonl"), Path(folder, "samples.json")
            flows.write_bytes(msgspec.json.Encoder().encode_lines(self.flows))
            with Process(
                *(SCRIPTS / "locust", "-f", "loadtest/locustfile.py", "--headless", "--only-summary"),
                *("-H", url, "-u", USERS, "-r", USERS, "-t", self.seconds, "--rate", self.rate),
                *("--flows", flows, "--flows-per-request", self.flows_per_request),
                *("--deadline-ms", self.deadline_ms, "--samples", samples),
                core=core,
            ) as locust:
                locust.popen.wait(self.seconds + 60)
                if not samples.exists():
                    raise RuntimeError(locust.log)
            rows = json.loads(samples.read_text())
        first = round(WARM_UP_S * self.rate)
        latencies: dict[int, list[float]] = {200: []}
        for number, latency_ms, status in rows:
            if first <= number < first + self.counted:
                latencies.setdefault(status, []).append(latency_ms)
        return latencies
