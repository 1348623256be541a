"""`dohwatch evaluate`."""

import sys
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from dohwatch.cli import labelled
from dohwatch.cli.labelled import Architecture, Data, Epochs, Folds, LabelsFile, Seed, Simulated, Size
from dohwatch.cli.options import DEFAULT_MODEL, Model
from dohwatch.cli.output import long_progress, notice
from dohwatch.runtime.text import printable
from dohwatch_common.errors import InputError

if TYPE_CHECKING:
    from dohwatch.datasets.dataset import Dataset
    from dohwatch.evaluate.runs import Run
    from dohwatch_models.examples import Examples
    from dohwatch_models.features import Ints
    from dohwatch_models.sheet import Sheet


class HoldOut(StrEnum):
    SOURCE = "source"
    TOOL = "tool"
    SERVER_STACK = "server-stack"
    REAL_DNS = "real-dns"


class Kind(StrEnum):
    TCN = "tcn"
    LSTM = "lstm"
    SVM = "svm"
    XGBOOST = "xgboost"


def evaluate(
    data: Data,
    model: Model = DEFAULT_MODEL,
    labels: LabelsFile = None,
    hold_out: Annotated[
        HoldOut | None,
        Option(
            envvar="DOHWATCH_HOLD_OUT", help="In place of --model, train with each of these left out in turn."
        ),
    ] = None,
    learner: Annotated[
        list[Kind] | None, Option(show_default="tcn", help="What --hold-out trains. Repeat to compare.")
    ] = None,
    architecture: Architecture = Size.COMPACT,
    epochs: Epochs = labelled.DEFAULT_EPOCHS,
    folds: Folds = labelled.DEFAULT_FOLDS,
    simulated: Simulated = labelled.DEFAULT_SIMULATED,
    seed: Seed = 0,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Also write figures.json, confusion.png and curves.png here.")
    ] = None,
    as_json: Annotated[
        bool, Option("--json", envvar="DOHWATCH_JSON", help="Print the figures as JSON.")
    ] = False,
) -> None:
    """Measure a model, or a way of training one, on labelled traffic."""
    labelled.require(
        "evaluate", "sklearn", *["matplotlib"] * bool(out), *["torch", "xgboost"] * bool(hold_out)
    )
    from dohwatch.datasets.reading import read
    from dohwatch.evaluate import runs, shortcuts

    if learner and not hold_out:
        raise InputError("--learner needs --hold-out, which says what to leave out of its training")
    if out:
        out.mkdir(parents=True, exist_ok=True)
    dataset = read(data, labels, notice)
    if isinstance(dataset, list):
        if hold_out:
            raise InputError("--hold-out is for flows; `dohwatch papers` cross-validates DoHLyzer rows")
        _report(_of_columns(dataset, model), out, as_json)
        return
    found = dataset.examples
    for line in shortcuts.in_flows(found):
        notice(line)
    if not hold_out:
        _report(_of_bundle(dataset, model), out, as_json)
        return

    from dohwatch_models.training.learners import Learner
    from dohwatch_models.training.network import ARCHITECTURES

    fold, kinds = _folds(found, hold_out, folds), learner or [Kind.TCN]
    trainable = (found.from_lab | ~found.is_dns) | (hold_out is not HoldOut.REAL_DNS)
    if hold_out is HoldOut.TOOL:  # a tunnel by an unknown tool may be by the one left out
        trainable &= ~found.is_tunnel | ((found.tool != "") & (found.tool != "unknown"))
    steps = Learner.steps_for(found, epochs)
    with long_progress("Training", steps * len(set(fold.tolist())) * len(kinds), "training step") as advance:
        learn = Learner(ARCHITECTURES[architecture], steps, seed, advance, simulated)
        results = {
            kind.value: runs.held_out(dataset, fold, getattr(learn, kind), trainable) for kind in kinds
        }
    _report(results, out, as_json)


def _folds(examples: "Examples", hold_out: HoldOut, count: int) -> "Ints":
    from dohwatch_models.training import holdout

    if hold_out is HoldOut.TOOL:
        return holdout.by_tool(examples)
    if hold_out is HoldOut.SERVER_STACK:
        return holdout.by_server_stack(examples, count)
    if hold_out is HoldOut.REAL_DNS and not (examples.from_lab & examples.is_dns).any():
        raise InputError("--hold-out real-dns trains on the lab's DNS, and DATA holds none")
    return holdout.by_source(examples, count, notice)


def _of_bundle(dataset: "Dataset", name: str) -> "dict[str, Run]":
    from dohwatch.evaluate import runs
    from dohwatch_models.bundle import load, require_split

    model = require_split(load(name), "DATA holds flows, so `evaluate`")
    _warn_if_seen(set(dataset.examples.source), model.manifest.sources)
    return {model.name: runs.of_bundle(model, dataset)}


def _of_columns(sheets: "list[Sheet]", name: str) -> "dict[str, Run]":
    from dohwatch.evaluate import runs, shortcuts
    from dohwatch_models.bundle import load, require_columns

    model = require_columns(load(name))
    outcomes, values = runs.of_columns(model, sheets)
    for line in shortcuts.in_columns(values, model.columns, outcomes.label):
        notice(line)
    _warn_if_seen(set(outcomes.source), model.manifest.sources)
    return {model.name: (outcomes, None)}


def _warn_if_seen(sources: set[str], trained_on: list[str]) -> None:
    if seen := sources.intersection(trained_on):
        notice(
            f"the model was trained on {len(seen)} of these {len(sources)} sources, so its figures flatter it"
        )


def _report(results: "Mapping[str, Run]", out: Path | None, as_json: bool) -> None:
    """Real and lab flows are never counted together."""
    import msgspec

    from dohwatch.evaluate import text
    from dohwatch.evaluate.figures import figures

    parts = {
        f"{name}, {origin}": (whole[chosen], cropped and cropped[chosen])
        for name, (whole, cropped) in results.items()
        for origin, chosen in (("real", ~whole.from_lab), ("lab", whole.from_lab))
        if chosen.any()
    }
    counted = {title: figures(*run) for title, run in parts.items()}
    document = msgspec.json.format(msgspec.json.encode(counted)) + b"\n"
    if as_json:
        sys.stdout.buffer.write(document)
    else:
        for title, own in counted.items():
            print(*map(printable, text.describe(title, own)), sep="\n")
    if out:
        from dohwatch.evaluate import pictures

        (out / "figures.json").write_bytes(document)
        drawn = pictures.draw({title: whole for title, (whole, _) in parts.items()}, out)
        notice(f"wrote figures.json, {' and '.join(path.name for path in drawn)} in {out}")
