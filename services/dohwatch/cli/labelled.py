"""What `train` and `evaluate` share: their data, their training options and their extra libraries."""

from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from dohwatch_common.errors import InputError

DEFAULT_EPOCHS, DEFAULT_FOLDS, DEFAULT_SIMULATED = 60, 3, 0.6


class Size(StrEnum):
    COMPACT = "compact"
    PAPER = "paper"


def _share(value: float) -> float:
    if not 0 <= value < 1:
        raise BadParameter("must be at least 0, and less than 1")
    return value


Data = Annotated[
    list[str],
    Argument(
        metavar="DATA", help="Labelled flows as JSONL, captures with --labels, or labelled DoHLyzer CSV."
    ),
]
LabelsFile = Annotated[
    Path | None,
    Option("--labels", envvar="DOHWATCH_LABELS", metavar="FILE", help="CSV that labels the captures."),
]
Architecture = Annotated[Size, Option(envvar="DOHWATCH_ARCHITECTURE", help="Which TCN to train.")]
Epochs = Annotated[
    int, Option(envvar="DOHWATCH_EPOCHS", min=1, max=100_000, help="Windows drawn for each flow, on average.")
]
Folds = Annotated[
    int,
    Option(
        envvar="DOHWATCH_FOLDS", min=0, max=1000, help="Groups of sources to leave out in turn; 0 for each."
    ),
]
Simulated = Annotated[
    float,
    Option(
        envvar="DOHWATCH_SIMULATED",
        callback=_share,
        help="Share of training that is on simulated flows; 0 to learn from DATA alone.",
    ),
]
Seed = Annotated[int, Option(envvar="DOHWATCH_SEED", min=0, max=2**32 - 1, help="Seeds the random draws.")]


def require(command: str, *modules: str, extra: str = "train") -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(f"{command} needs {', '.join(missing)}: install dohwatch with its `{extra}` extra")
