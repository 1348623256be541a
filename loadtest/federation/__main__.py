"""Experiments on federated training. Each prints a table."""

import re
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

from loadtest.federation import corrections, rows, stack, tiers
from loadtest.usage import explaining


def main() -> None:
    parser = ArgumentParser("python -m loadtest.federation", description=__doc__)
    parser.add_argument("experiment", choices=("budgets", "corrections", "faults", "stack", "tiers"))
    parser.add_argument("--rows", type=Path, nargs="+", help="for budgets and faults: labelled DoHLyzer CSV")
    parser.add_argument("--repeats", type=int, default=3, help="the noise is never the same twice")
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the lines with such a name")
    parser.add_argument("--model", default="compact", help="for corrections: the bundle to start from")
    parser.add_argument("--stack", default="go", help="the lab's client that the starting bundle never sees")
    parser.add_argument("--mbit", type=float, default=10, help="of each site's link to the cloud")
    given = parser.parse_args()
    if given.repeats < 1 or not given.mbit > 0:
        parser.error("--repeats and --mbit must be above 0")
    try:
        only = re.compile(given.only)
    except re.error as error:
        parser.error(f"--only is no regular expression: {error}")
    with explaining(parser), TemporaryDirectory() as folder:
        if given.experiment == "stack":
            stack.run(given.stack, Path(folder), given.repeats, only)
        elif given.experiment == "corrections":
            corrections.run(given.model, Path(folder), given.repeats, only)
        elif given.experiment == "tiers":
            tiers.run(Path(folder), given.mbit)
        elif given.rows is None:
            parser.error(f"{given.experiment} needs --rows")
        else:
            (rows.budgets if given.experiment == "budgets" else rows.faults)(
                given.rows, Path(folder), given.repeats, only
            )


if __name__ == "__main__":
    main()
