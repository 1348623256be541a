"""`dohwatch papers`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from dohwatch.cli.labelled import Seed, require
from dohwatch.cli.output import notice

if TYPE_CHECKING:
    from dohwatch_models.training.columns.papers import PaperTable


def papers(
    data: Annotated[
        list[str], Argument(metavar="DATA...", help="DoHLyzer or CIRA CSV files with a label column.")
    ],
    seed: Seed = 0,
) -> None:
    """Make the two papers' tables from labelled rows, and test them against a change of link header."""
    require("papers", "torch", "sklearn", "xgboost")
    from dohwatch.datasets.sheets import read_sheets
    from dohwatch_models.training.columns.papers import tables

    notice("training every learner of both papers, which takes a minute or two")
    for table in tables(read_sheets(data), seed):
        print(*_markdown(table), "", sep="\n", flush=True)


def _markdown(table: "PaperTable") -> list[str]:
    widths = [max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)]
    rule = ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])]
    lines = (
        "| " + " | ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) + " |"
        for name, *cells in (table.header, rule, *table.rows)
    )
    return [f"## {table.title}", "", *lines, "", *table.notes]
