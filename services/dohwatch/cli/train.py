"""`dohwatch train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from dohwatch.cli import labelled
from dohwatch.cli.adapt import adapt
from dohwatch.cli.labelled import Architecture, Epochs, Folds, LabelsFile, Seed, Simulated, Size
from dohwatch.cli.output import long_progress, notice
from dohwatch_common.errors import InputError

if TYPE_CHECKING:
    from dohwatch_models.examples import Examples
    from dohwatch_models.manifest import Architecture as Shape

_LITTLE = 0.2


def train(
    data: Annotated[
        list[str] | None,
        Argument(
            metavar="DATA",
            help="Labelled flows as JSONL, captures with --labels, or labelled DoHLyzer CSV. "
            "With --from it may be left out, for the agent's corrections.",
        ),
    ] = None,
    *,
    out: Annotated[Path, Option(envvar="DOHWATCH_OUT", metavar="DIR", help="Where to write the bundle.")],
    labels: LabelsFile = None,
    start: Annotated[
        str | None,
        Option(
            "--from", metavar="MODEL", help="Adapt this bundle, and keep what it knows. It takes seconds."
        ),
    ] = None,
    state: Annotated[
        Path | None,
        Option(
            envvar="DOHWATCH_STATE",
            metavar="DIR",
            show_default="~/.local/state/dohwatch, unless DATA is given",
            help="With --from: the agent whose marks and labels to learn.",
        ),
    ] = None,
    architecture: Architecture = Size.COMPACT,
    k: Annotated[int, Option("--k", envvar="DOHWATCH_K", min=1, help="Blocks that run on the agent.")] = 1,
    epochs: Epochs = labelled.DEFAULT_EPOCHS,
    folds: Folds = labelled.DEFAULT_FOLDS,
    false_alarms: Annotated[
        float | None,
        Option(
            envvar="DOHWATCH_FALSE_ALARMS",
            show_default="0.001; for CSV, a threshold of 0.5",
            help="Share of other flows that may be called DNS.",
        ),
    ] = None,
    learner: Annotated[
        str | None,
        Option(
            envvar="DOHWATCH_LEARNER",
            show_default="double-stage",
            help="For CSV: double-stage, forest, adaboost, svm, xgboost, tcn or lstm.",
        ),
    ] = None,
    simulated: Simulated = labelled.DEFAULT_SIMULATED,
    pretrain: Annotated[
        int,
        Option(
            envvar="DOHWATCH_PRETRAIN",
            min=0,
            max=100_000,
            help="Epochs on simulated flows alone, which all folds share. It suits `paper`.",
        ),
    ] = 0,
    seed: Seed = 0,
    fold_bundles: Annotated[
        Path | None,
        Option(envvar="DOHWATCH_FOLD_BUNDLES", metavar="DIR", help="Also write each fold's own model here."),
    ] = None,
) -> None:
    """Train a model on labelled traffic, and write it as a bundle."""
    for_flows = {
        "--k": k != 1,
        "--architecture": architecture is not Size.COMPACT,
        "--epochs": epochs != labelled.DEFAULT_EPOCHS,
        "--folds": folds != labelled.DEFAULT_FOLDS,
        "--simulated": simulated != labelled.DEFAULT_SIMULATED,
        "--pretrain": pretrain != 0,
        "--fold-bundles": fold_bundles is not None,
    }
    if start is not None:
        for_new = for_flows | {"--false-alarms": false_alarms is not None, "--learner": learner is not None}
        for option in (option for option, given in for_new.items() if given):
            notice(f"{option} has no effect with --from")
        adapt(start, data or [], labels, state, out, seed)
        return
    if not data:
        raise InputError("give DATA to train a new model on, or --from MODEL to adapt one")
    labelled.require("train", "torch", "sklearn", "xgboost")
    from dohwatch.datasets.reading import read
    from dohwatch_models import manifest

    if false_alarms is not None and not 0 < false_alarms < 1:
        raise InputError("--false-alarms is a share between 0 and 1, such as 0.001")
    manifest.check_target(out)
    found = read(data, labels, notice)
    if isinstance(found, list):
        from dohwatch_models.training.columns.train import DEFAULT_LEARNER, train_columns

        for option in (option for option, given in for_flows.items() if given):
            notice(f"{option} has no effect on a model of DoHLyzer's columns")
        chosen = learner or DEFAULT_LEARNER
        train_columns(found, out, learner=chosen, seed=seed, false_alarm_rate=false_alarms, notice=notice)
    elif learner not in (None, "tcn"):
        raise InputError("a bundle for flows is always a TCN; `evaluate --hold-out` compares other learners")
    else:
        shape = _shape(architecture, k)
        _train_tcn(
            found.examples, out, shape, epochs, folds, false_alarms, simulated, pretrain, seed, fold_bundles
        )
    notice(f"wrote the bundle; use it with --model {out.absolute()}")


def _shape(architecture: Size, k: int) -> "Shape":
    from msgspec.structs import replace

    from dohwatch_models.training.network import ARCHITECTURES

    shape = ARCHITECTURES[architecture]
    if k > len(shape.dilations):
        raise InputError(f"--k is {k}, but {architecture} has {len(shape.dilations)} blocks")
    return replace(shape, k=k)


def _train_tcn(
    examples: "Examples",
    out: Path,
    shape: "Shape",
    epochs: int,
    folds: int,
    false_alarms: float | None,
    simulated: float,
    pretrain: int,
    seed: int,
    fold_bundles: Path | None,
) -> None:
    from dohwatch.evaluate.outcomes import shares_called
    from dohwatch_models.training.calibration import Rates
    from dohwatch_models.training.holdout import by_source
    from dohwatch_models.training.learners import Learner
    from dohwatch_models.training.train import train

    if not examples.is_tunnel.any():
        notice("no flow is labelled `tunnel`, so this model will never report one")
    fold = by_source(examples, folds, notice)
    steps, models = Learner.steps_for(examples, epochs), len(set(fold.tolist())) + 1
    notice(f"training {models} models of {steps:,} steps on {len(examples):,} flows; the last one is kept")
    rates = Rates() if false_alarms is None else Rates(dns=false_alarms)
    pretraining = Learner.steps_for(examples, pretrain) if pretrain else 0
    with long_progress("Training", pretraining + models * steps, "training step") as advance:
        learner = Learner(shape, steps, seed, advance, simulated, pretraining)
        written = train(examples, out, learner, fold, rates, shares_called, fold_bundles)
    held_out = written.training["held_out"]
    for case, share in held_out.items():
        notice(f"held out, {case}: {share:.2%}")
    if all(share < _LITTLE for case, share in held_out.items() if case.startswith("dns called dns")):
        notice("it finds little DNS on sources left out: add data, or raise --epochs or --false-alarms")
