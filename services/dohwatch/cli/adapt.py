"""`dohwatch train --from`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from dohwatch.cli import labelled
from dohwatch.cli.output import notice
from dohwatch.runtime.text import aligned
from dohwatch_common.errors import InputError

if TYPE_CHECKING:
    from dohwatch.datasets.dataset import Dataset

# How the commands that take a correction end what they say.
AFTER_TRAINING = "Verdicts change only once `dohwatch train --from MODEL` or a federation has learned it."


def adapt(start: str, data: list[str], labels: Path | None, state: Path | None, out: Path, seed: int) -> None:
    labelled.require("train --from", "xgboost", "sklearn", extra="adapt")
    from dohwatch.adapting.comparison import comparison
    from dohwatch.evaluate.gate import objection_to_release
    from dohwatch_models import bundle, manifest
    from dohwatch_models.training import adapting

    before = bundle.require_split(bundle.load(folder := bundle.locate(start)), "train --from")
    manifest.check_target(out)
    if out.exists() and out.samefile(folder):
        raise InputError(f"--out {out} is the bundle to start from; name another folder")
    dataset = _corrections(data, labels, state)
    count = len(dataset.examples)
    notice(f"adapting {before.name} to {count:,} flow{'s' * (count != 1)}")
    if not adapting.adapt(folder, dataset.examples, out, seed):
        raise InputError(
            f"{before.name} already scores these flows as they are labelled, so nothing was written"
        )
    after = bundle.require_split(bundle.load(out), "train --from")
    print(*aligned(list(comparison(dataset, before, after))), sep="\n", flush=True)
    if objection := objection_to_release(after, before):
        notice(f"wrote the bundle, but the gate would refuse it: {objection}")
    else:
        named = out.absolute() if (bundle.SHIPPED / out).exists() else out
        publish = ["dohwatch", "rollout", "publish", str(named), *(["--state", str(state)] if state else [])]
        notice(f"wrote the bundle; put it in force with: {shlex.join(publish)}")


def _corrections(data: list[str], labels: Path | None, state: Path | None) -> "Dataset":
    """The agent's are read if there is no DATA, or if its folder is named."""
    from dohwatch.adapting.state import read_state
    from dohwatch.datasets.dataset import Dataset
    from dohwatch.datasets.reading import read_dataset
    from dohwatch.runtime.state import existing_folder

    if labels and not data:
        raise InputError("--labels is for captures, and no DATA is given")
    captures = read_dataset(data, labels, notice).captures if data else []
    if state or not data:
        captures += read_state(state := existing_folder(state)).captures
    if not captures:
        raise InputError(
            f"{state} holds no correction to learn from: use `dohwatch findings mark ID false`, or give "
            "labelled DATA. Marks on plain DNS, and false marks on known resolvers, teach nothing"
        )
    return Dataset.of(captures)
