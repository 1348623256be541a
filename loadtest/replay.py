"""Drives the locustfile through locust's web API, a turn at a time, and says what became of the requests."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import msgspec

from dohwatch_flows.flow import Flow
from harness.processes import SCRIPTS, Process, free_port, wait_for

FLOWS_IN_FLIGHT = 1024  # at full speed
WARM_UP_S = 0.5
COOL_DOWN_S = 0.7  # after the last request is due. Any that is not answered by then never is


class Turn(msgspec.Struct):
    """Of the requests due after the warm-up."""

    due: int
    answered_ms: list[float]
    refused_ms: list[float]  # with 429
    offloaded: int
    per_second: float = (
        0.0  # answers with 200 that came between the warm-up and the end, whenever they were due
    )


@dataclass(frozen=True)
class Replay:
    flows: list[Flow]
    rate: float  # with 0, each user sends its next request as soon as it has an answer
    flows_per_request: int
    deadline_ms: float  # 0 is none
    seconds: float  # a turn
    users: int = 128

    @contextmanager
    def locust(self, core: int) -> Iterator[Callable[[str], Turn]]:
        """Yields a function that runs one turn against a URL. Starting locust for each would take longer."""
        port = free_port()
        with (
            TemporaryDirectory() as folder,
            httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as control,
        ):
            flows, samples = Path(folder, "flows.jsonl"), Path(folder, "samples.json")
            flows.write_bytes(msgspec.json.Encoder().encode_lines(self.flows))

            def turn(url: str) -> Turn:
                samples.unlink(missing_ok=True)
                swarm = {"host": url, "user_count": self.users, "spawn_rate": self.users}
                control.post("/swarm", data=swarm).raise_for_status()
                time.sleep(self.seconds)
                with suppress(TimeoutError):
                    wait_for(samples.exists, "the last answer", COOL_DOWN_S)
                control.post("/stop").raise_for_status()
                return _counted(samples, self.seconds, self.rate)

            with Process(
                *(SCRIPTS / "locust", "-f", "loadtest/locustfile.py"),
                *("--web-host", "127.0.0.1", "--web-port", port, "--samples", samples),
                *("--flows", flows, "--flows-per-request", self.flows_per_request),
                *("--rate", self.rate, "--seconds", self.seconds, "--deadline-ms", self.deadline_ms),
                core=core,
            ) as locust:
                locust.until(lambda: _answers(control))
                yield turn


def full_speed(flows: list[Flow], flows_per_request: int, seconds: float) -> Replay:
    """Finds the most that an agent can serve."""
    return Replay(flows, 0, flows_per_request, 0, seconds, users=max(FLOWS_IN_FLIGHT // flows_per_request, 1))


def _answers(control: httpx.Client) -> bool:
    with suppress(httpx.ConnectError):
        return control.get("/exceptions").is_success
    return False


def _counted(path: Path, seconds: float, rate: float) -> Turn:
    samples, counted_s = msgspec.json.decode(path.read_bytes()), seconds - WARM_UP_S
    turn, ended = Turn(0, [], [], 0), 0
    for due_s, latency_ms, status, offloaded in samples:
        turn.per_second += (status == 200 and WARM_UP_S <= due_s + latency_ms / 1000 < seconds) / counted_s
        if due_s >= WARM_UP_S:
            ended += 1
            if status in (200, 429):
                (turn.answered_ms if status == 200 else turn.refused_ms).append(round(latency_ms, 3))
                turn.offloaded += offloaded
    turn.due = max(round(counted_s * rate), ended)  # a timetable also knows of those that were never sent
    return turn
