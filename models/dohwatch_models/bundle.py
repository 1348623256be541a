"""Finds and opens model bundles."""

from pathlib import Path

from dohwatch_common.errors import InputError
from dohwatch_models import manifest
from dohwatch_models.columns import ColumnsModel
from dohwatch_models.split import SplitModel

SHIPPED = Path(__file__).parent / "bundles"
DEFAULT = "compact"
DEFAULT_FOR_COLUMNS = "trees"

Model = SplitModel | ColumnsModel


def locate(model: str | Path) -> Path:
    """The folder of a shipped bundle's name, or of a path."""
    shipped = sorted(folder.name for folder in SHIPPED.iterdir())
    if model in shipped:
        if (Path(model) / manifest.FILE).is_file() and not (SHIPPED / model).samefile(model):
            raise InputError(
                f"{model} is both a shipped model and a folder here: give ./{model} or {SHIPPED / model}"
            )
        return SHIPPED / model
    if not Path(model).is_dir():
        raise InputError(f"no model {str(model)!r}: give {', '.join(shipped)} or a bundle's folder")
    return Path(model)


def load(model: str | Path = DEFAULT) -> Model:
    found, contents = manifest.read(locate(model))
    return (ColumnsModel if found.kind == "columns" else SplitModel)(found, contents)


def require_split(model: Model, user: str) -> SplitModel:
    """For a `user`, such as "an edge", that has no use for a model of DoHLyzer's columns."""
    if model.split is None:
        raise InputError(
            f"{user} needs a split model that reads records, such as compact or paper; "
            f"{model.name!r} reads DoHLyzer's columns"
        )
    return model.split


def require_columns(model: Model) -> ColumnsModel:
    """What judges DoHLyzer's columns: the model itself if it can, and else the shipped `trees`."""
    return model.of_columns or ColumnsModel(*manifest.read(SHIPPED / DEFAULT_FOR_COLUMNS))
