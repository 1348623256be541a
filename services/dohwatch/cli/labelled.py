"""What `train` and `evaluate` share: their data, their training options and their extra libraries."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from dohwatch.cli.output import notice
from dohwatch_common.errors import InputError

if TYPE_CHECKING:
    from dohwatch_common.text.lines import Text
    from dohwatch_models.examples import Examples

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
Seed = Annotated[int, Option(envvar="DOHWATCH_SEED", min=0, max=2**32 - 1)]


def require(command: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(f"{command} needs {', '.join(missing)}: install dohwatch with its `train` extra")


@contextmanager
def opened(data: list[str], labels: Path | None) -> "Iterator[Examples | list[Text]]":
    """The flows in `data`, or its open files if they are DoHLyzer CSV."""
    from dohwatch_common.text.jsonl import holds_json
    from dohwatch_common.text.lines import open_text
    from dohwatch_models.examples import Examples
    from dohwatch_models.labelled import Labels, from_captures, from_jsonl, is_capture

    captures = [source for source in data if is_capture(source)]
    if captures and labels is None:
        raise InputError(
            f"{captures[0]} is a capture or a folder of them; give their labels with --labels FILE"
        )
    with ExitStack() as files:
        texts = [files.enter_context(open_text(source)) for source in data if source not in captures]
        if labels and not captures:
            raise InputError("--labels is for captures, and DATA holds none")
        if tables := [text for text in texts if not holds_json(text)]:
            if len(tables) < len(data):
                raise InputError(f"{tables[0].name} is not JSONL; DoHLyzer CSV cannot be mixed with flows")
            yield tables
            return
        rows = [example for text in texts for example in from_jsonl(text)]
    if labels:
        rows += from_captures(captures, Labels(labels), notice)
    if not rows:
        raise InputError("DATA holds no labelled flow")
    yield Examples.of(rows)
