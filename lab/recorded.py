"""What a folder of recorded runs holds, for the commands that export it."""

import gzip
from pathlib import Path

from dohwatch_common.errors import InputError
from lab.recorder import read_outcome
from lab.run import CAPTURE
from lab.scenario import Outcome


def outcomes_in(runs: Path) -> list[Outcome]:
    outcomes = [outcome for folder in sorted(runs.glob("*/")) if (outcome := read_outcome(folder))]
    if not outcomes:
        raise InputError(f"{runs} holds no recorded run")
    return outcomes


def captures_in(runs: Path, outcomes: list[Outcome]) -> list[tuple[Outcome, Path]]:
    """Of the runs in which a visit worked. A retry may have removed the others' captures."""
    return [(each, runs / each.scenario.name / CAPTURE) for each in outcomes if not all(each.failures)]


def replace_compressed(out: Path, content: bytes) -> None:
    unfinished = out.with_name(f"{out.name}.part")
    unfinished.write_bytes(gzip.compress(content, mtime=0))
    unfinished.replace(out)
