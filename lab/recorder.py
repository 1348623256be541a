"""Many scenarios at once, skipping those that a folder already holds."""

import gc
import os
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import msgspec

from dohwatch_common.errors import InputError
from lab.certificates import rsa_key
from lab.run import OUTCOME, fork, record_scenario
from lab.scenario import Outcome, Scenario

MOST_LATENESS_MS = 30.0
_START_GAP_SECONDS = 0.15  # runs that start together would fight for the CPU and distort each other's times


def read_outcome(folder: Path) -> Outcome | None:
    path = folder / OUTCOME
    return msgspec.json.decode(path.read_bytes(), type=Outcome) if path.exists() else None


def pending(scenarios: Iterable[Scenario], folder: Path, retry: bool) -> list[Scenario]:
    """Those with no outcome yet; with `retry`, also those of which no visit worked."""

    def is_done(scenario: Scenario) -> bool:
        outcome = read_outcome(folder / scenario.name)
        if outcome and outcome.scenario.visits[0].seed != scenario.visits[0].seed:
            raise InputError(f"{folder} was recorded with another seed: use a new folder")
        return outcome is not None and not (retry and all(outcome.failures))

    return [scenario for scenario in scenarios if not is_done(scenario)]


def record(
    scenarios: Iterable[Scenario], folder: Path, jobs: int, most_lateness_ms: float = MOST_LATENESS_MS
) -> Iterator[Scenario]:
    """Record each into a folder of its name, and yield it when it has ended."""
    rsa_key()
    gc.freeze()  # or each child's first collection would copy all of this process's memory
    running: dict[int, Scenario] = {}

    def ended() -> list[Scenario]:
        time.sleep(_START_GAP_SECONDS)
        return [running.pop(child) for child in list(running) if os.waitpid(child, os.WNOHANG)[0]]

    for scenario in scenarios:
        running[
            fork(partial(record_scenario, scenario, folder.resolve() / scenario.name, most_lateness_ms))
        ] = scenario
        yield from ended()
        while len(running) >= jobs:
            yield from ended()
    while running:
        yield from ended()
